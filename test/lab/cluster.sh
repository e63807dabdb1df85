#!/usr/bin/env bash
# A real multi-node Kubernetes cluster on one Linux machine, without VMs or an
# image registry. The control plane and each node get their own network, mount,
# pid, uts and ipc namespaces. There is no route out and no cgroup is created.
#
#   cluster.sh up [NODES]       start afresh with node1..nodeN (default 2; 0 = control plane only)
#   cluster.sh down             stop, and remove everything but $LAB_DIR/log
#   cluster.sh kubectl ARGS     kubectl as cluster admin
#   cluster.sh exec NODE CMD    run CMD on NODE, or on "control"
#   cluster.sh load IMAGE.tar   import an image archive on every running node
#   cluster.sh loops            list the loop devices of the lab's files
#   cluster.sh kill-node NODE   cut the power: processes and mounts go, disks stay
#   cluster.sh start-node NODE  boot a killed node, or add a new one
#   cluster.sh daemon NODE CMD  start CMD in the background, with its id in /run/CMD.pid
#   cluster.sh end-daemon NODE CMD
#   cluster.sh restart-kcm      start kube-controller-manager again, with today's KCM_FLAGS
#   cluster.sh restart-kubelet NODE  the same for a kubelet, with KUBELET_FLAGS; its pods run on
#   cluster.sh start-kubelet NODE    start a kubelet that end-daemon has stopped
#
# LAB_DIR    state directory (required; not under /run, /var/lib or /var/log)
# APISERVER_FLAGS  extra kube-apiserver flags
# KCM_FLAGS  extra kube-controller-manager flags
# KUBELET_FLAGS  extra kubelet flags
# CNI_DIR    directory of the bridge, host-local and loopback plugins
#
# $LAB_DIR/shared       the same path everywhere; stands in for network storage
# $LAB_DIR/NODE/flex    NODE's (or control's) Flex plugin directory
# $LAB_DIR/log          one log per daemon
#
# Needs root and, on PATH: etcd, kube-apiserver, kube-controller-manager,
# kube-scheduler, kubelet, kubectl, containerd, ctr, runc, a static busybox,
# openssl, ip and util-linux. Images: localhost/busybox:lab, localhost/pause:lab.
set -euo pipefail

die() {
	echo "cluster.sh: $*" >&2
	exit 1
}

usage() {
	sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2
	exit 2
}

(($#)) || usage
((EUID == 0)) || die "must run as root"
[[ -n ${LAB_DIR:-} ]] || die "set LAB_DIR to a state directory"
LAB_DIR=$(realpath -m "$LAB_DIR")
case $LAB_DIR/ in
// | /run/* | /var/lib/* | /var/log/*) die "LAB_DIR cannot be $LAB_DIR: nodes mount over it" ;;
esac
export LAB_DIR

readonly SELF=${BASH_SOURCE[0]}
readonly PKI=$LAB_DIR/pki
readonly MARKER=$LAB_DIR/.cluster-lab
readonly CNI_DIR=${CNI_DIR:-/usr/lib/cni}
readonly FLEX_DIR=/usr/libexec/kubernetes/kubelet-plugins/volume/exec
readonly NODE_NET=10.200.0 # control is .1, nodeN is .(10+N)
readonly POD_NET=10.244    # nodeN's pods are in 10.244.N.0/24
readonly SERVICE_NET=10.96.0

# await SECONDS WHAT CMD...: retry CMD until it succeeds.
await() {
	local deadline=$((SECONDS + $1)) what=$2
	shift 2
	until "$@" &>/dev/null; do
		((SECONDS < deadline)) || die "timed out waiting for $what; see $LAB_DIR/log"
		sleep 0.2
	done
}

# --- Machines: "control" and "nodeN", each a set of namespaces with an init ---

# Prints the pid of a machine's init. The start time guards against pid reuse.
pid_of() {
	local pid started stat
	{ read -r pid started <"$LAB_DIR/$1/pid" && read -ra stat <"/proc/$pid/stat"; } 2>/dev/null &&
		[[ ${stat[21]} == "$started" && ${stat[2]} != Z ]] && echo "$pid"
}

running() { pid_of "$1" >/dev/null; }
stopped() { ! running "$1"; }

nodes() {
	local dir
	for dir in "$LAB_DIR"/node[1-9]*/; do
		if [[ -d $dir ]]; then basename "$dir"; fi
	done
}

# on MACHINE CMD...
on() {
	local pid
	pid=$(pid_of "$1") || die "$1 is not running"
	shift
	# --wdns resolves the directory inside the machine, so its mounts apply.
	# Proxies are unreachable in there, and Go clients would try to use them.
	nsenter --target "$pid" --net --mount --pid --uts --ipc --wdns="${WORKDIR:-/}" \
		env -u http_proxy -u https_proxy -u all_proxy -u HTTP_PROXY -u HTTPS_PROXY -u ALL_PROXY \
		KUBECONFIG="$PKI/admin.conf" KUBECACHEDIR=/run/kubectl "$@"
}

# daemon MACHINE CMD...: start CMD as a child of the machine's init.
daemon() {
	local machine=$1
	shift
	# shellcheck disable=SC2016 # the inner shell expands these
	on "$machine" env -i PATH="$PATH" setsid --fork sh -c 'echo $$ >"/run/$1.pid"; exec "$@"' sh "$@" \
		</dev/null &>>"$LAB_DIR/log/$machine-$1.log"
}

# end_daemon MACHINE NAME
end_daemon() {
	local pid
	pid=$(on "$1" cat "/run/$2.pid")
	on "$1" sh -c "kill $pid"
	await 60 "$2 to stop" on "$1" test ! -d "/proc/$pid"
}

# Pid 1 of a machine. Every mount below is private to its new namespace.
machine_init() {
	local name=$1 dir=$LAB_DIR/$1 stat target setting
	[[ $$ == 1 ]] || die "_init is internal"
	read -ra stat </proc/self/stat # still the host's /proc, hence the host's pid
	mount -t proc proc /proc
	echo "$name" >/proc/sys/kernel/hostname

	# Our copies of the host's loop mounts would keep those devices busy.
	findmnt -rn -O rw -o SOURCE,TARGET | awk '/^\/dev\/loop/ { print $2 }' | while read -r target; do
		[[ $LAB_DIR/ == "$target"/* ]] || umount --lazy "$target" || true
	done

	mkdir -p "$dir"/{lib/kubelet,log,flex}
	mount --rbind /tmp /tmp # these two stay writable when / turns read-only
	mount --bind "$LAB_DIR" "$LAB_DIR"
	mount --bind "$dir/lib" /var/lib
	mount --bind "$dir/log" /var/log
	mount -t tmpfs -o mode=755 tmpfs /run
	# The overlay makes room for the stock Flex path without touching the host.
	mkdir -p /run/libexec/{upper,work}
	mount -t overlay -o lowerdir=/usr/libexec,upperdir=/run/libexec/upper,workdir=/run/libexec/work \
		overlay /usr/libexec
	mkdir -p "$FLEX_DIR"
	mount --bind "$dir/flex" "$FLEX_DIR"

	# Kubelet sets machine-wide sysctls such as kernel.panic. Only net.*, which
	# belongs to our namespace and which the CNI plugins need, stays writable.
	mount --bind /proc/sys /proc/sys
	mount --bind /proc/sys/net /proc/sys/net
	# It exits if it cannot set them, so show it plain files with the values it wants.
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		target=$(mktemp /run/sysctl.XXXXXX)
		echo "${setting#*=}" >"$target"
		mount --bind "$target" "/proc/sys/${setting%=*}"
	done
	# With "bind", only our view turns read-only, not the filesystem itself.
	for target in / /proc/sys $(findmnt -Rrn -o TARGET /sys); do
		mount -o remount,bind,ro "$target"
	done
	# Bidirectional mounts need this. The peer groups are new: none reaches the host.
	mount --make-rshared /

	ip link set lo up
	echo 1 >/proc/sys/net/ipv4/ip_forward
	echo "${stat[0]} ${stat[21]}" >"$dir/pid"
	exec bash -c 'sleep infinity & wait' # bash reaps orphans, sleep would not
}

boot() {
	mkdir -p "$LAB_DIR/$1"
	setsid --fork unshare --net --mount --pid --uts --ipc --fork --propagation private \
		bash "$SELF" _init "$1" </dev/null &>>"$LAB_DIR/log/$1-init.log"
	await 20 "$1 to boot" running "$1"
}

# When init dies, the kernel ends its pid namespace and the mounts go with it.
halt() {
	local pid
	pid=$(pid_of "$1") || return 0
	kill -KILL "$pid"
	await 60 "$1 to stop" stopped "$1"
}

# --- Certificates and images ---

# identity NAME SUBJECT [SANS]: a key, a certificate and a kubeconfig.
identity() {
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
		-CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -keyout "$PKI/$1.key" -out "$PKI/$1.crt" \
		-subj "$2" -addext basicConstraints=CA:FALSE -addext "subjectAltName=${3:-DNS:$1}" \
		2>>"$LAB_DIR/log/openssl.log"
	cat >"$PKI/$1.conf" <<-END
		apiVersion: v1
		kind: Config
		clusters: [{name: lab, cluster: {server: "https://$NODE_NET.1", certificate-authority: ca.crt}}]
		users: [{name: lab, user: {client-certificate: $1.crt, client-key: $1.key}}]
		contexts: [{name: lab, context: {cluster: lab, user: lab}}]
		current-context: lab
	END
}

make_pki() {
	mkdir -m 700 "$PKI"
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
		-keyout "$PKI/ca.key" -out "$PKI/ca.crt" -subj /CN=lab-ca 2>>"$LAB_DIR/log/openssl.log"
	openssl ecparam -name prime256v1 -genkey -noout -out "$PKI/sa.key"
	identity admin /O=system:masters/CN=admin
	identity apiserver /CN=kube-apiserver "IP:$NODE_NET.1,IP:$SERVICE_NET.1,DNS:kubernetes.default.svc"
	identity kcm /CN=system:kube-controller-manager
	identity scheduler /CN=system:kube-scheduler
}

# Writes the busybox and pause images as one "docker save" archive.
make_images() {
	local dir=$LAB_DIR/images applet layer arch
	mkdir -p "$dir"/root/{bin,etc,tmp}
	chmod 1777 "$dir/root/tmp"
	cp "$(command -v busybox)" "$dir/root/bin/busybox"
	chroot "$dir/root" /bin/busybox true || die "busybox must be statically linked"
	for applet in $(busybox --list); do
		[[ $applet == busybox ]] || ln -s busybox "$dir/root/bin/$applet"
	done
	tar -C "$dir/root" -cf "$dir/layer.tar" .
	read -r layer _ < <(sha256sum "$dir/layer.tar")
	arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
	local config='{"os":"linux","architecture":"%s","config":{"Env":["PATH=/bin"],"Cmd":[%s]},
		"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}'
	# shellcheck disable=SC2059 # the format is the constant above
	{
		printf "$config" "$arch" '"sh"' "$layer" >"$dir/busybox.json"
		printf "$config" "$arch" '"sleep","2147483647"' "$layer" >"$dir/pause.json"
	}
	cat >"$dir/manifest.json" <<-END
		[{"Config": "busybox.json", "RepoTags": ["localhost/busybox:lab"], "Layers": ["layer.tar"]},
		 {"Config": "pause.json", "RepoTags": ["localhost/pause:lab"], "Layers": ["layer.tar"]}]
	END
	tar -C "$dir" -cf "$dir/base.tar" manifest.json busybox.json pause.json layer.tar
}

import_image() { on "$1" ctr --namespace k8s.io images import - <"$2"; }

# --- Control plane ---

kube() { on control kubectl "$@"; }

start_control() {
	local extra
	read -ra extra <<<"${APISERVER_FLAGS:-}"
	boot control
	# The API server listens on the "kubernetes" Service's own address and port,
	# so in-cluster clients work without kube-proxy. No other Service does.
	# A fixed MAC, or the bridge would change its own as nodes come and go.
	on control ip -batch - <<-END
		link add lab0 address 02:00:00:00:00:01 type bridge
		addr add $NODE_NET.1/24 dev lab0
		addr add $SERVICE_NET.1/32 dev lab0
		link set lab0 up
	END

	# The data is disposable, so it lives on tmpfs, where fsync is free. The API
	# server does not ask an old etcd for progress reports, and without them a
	# watch with no resourceVersion fails with "Too large resource version".
	daemon control etcd --data-dir /run/etcd --experimental-watch-progress-notify-interval=1s
	# The kubelet client is admin for "exec" and "logs"; node names have no DNS.
	daemon control kube-apiserver \
		--etcd-servers=http://127.0.0.1:2379 \
		--advertise-address="$NODE_NET.1" --secure-port=443 \
		--service-cluster-ip-range="$SERVICE_NET.0/24" \
		--tls-cert-file="$PKI/apiserver.crt" --tls-private-key-file="$PKI/apiserver.key" \
		--client-ca-file="$PKI/ca.crt" \
		--authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
		--allow-privileged \
		--service-account-issuer=https://kubernetes.default.svc \
		--service-account-key-file="$PKI/sa.key" --service-account-signing-key-file="$PKI/sa.key" \
		--kubelet-client-certificate="$PKI/admin.crt" --kubelet-client-key="$PKI/admin.key" \
		--kubelet-certificate-authority="$PKI/ca.crt" --kubelet-preferred-address-types=InternalIP \
		"${extra[@]}"
	await 120 "the API server" kube get --raw /readyz

	start_kcm
	daemon control kube-scheduler \
		--kubeconfig="$PKI/scheduler.conf" --leader-elect=false --secure-port=0
}

start_kcm() {
	local extra
	read -ra extra <<<"${KCM_FLAGS:-}"
	# Per-controller credentials, so each runs under its stock RBAC role.
	daemon control kube-controller-manager \
		--kubeconfig="$PKI/kcm.conf" --leader-elect=false --secure-port=0 --v=2 \
		--use-service-account-credentials \
		--service-account-private-key-file="$PKI/sa.key" --root-ca-file="$PKI/ca.crt" \
		"${extra[@]}"
}

# --- Nodes ---

configure_node() {
	local name=$1 index=$2 address=$3 dir=$LAB_DIR/$1
	identity "$name" "/O=system:nodes/CN=system:node:$name" "IP:$address"
	mkdir -p "$dir/cni"

	cat >"$dir/cni/lab.conflist" <<-END
		{"cniVersion": "0.4.0", "name": "lab", "plugins": [{
		  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
		  "ipam": {"type": "host-local", "subnet": "$POD_NET.$index.0/24", "dataDir": "/run/cni-ipam"}}]}
	END

	# --rootless makes runc carry on when the cgroup tree is read-only.
	cat >"$dir/runc" <<-'END'
		#!/bin/sh
		exec runc --rootless=true "$@"
	END
	chmod +x "$dir/runc"

	cat >"$dir/containerd.toml" <<-END
		version = 2
		# This plugin only creates /opt/containerd.
		disabled_plugins = ["io.containerd.internal.v1.opt"]
		[plugins."io.containerd.grpc.v1.cri"]
		  sandbox_image = "localhost/pause:lab"
		  disable_cgroup = true
		  disable_apparmor = true
		  # Lowering oom_score_adj needs CAP_SYS_RESOURCE.
		  restrict_oom_score_adj = true
		  cni = { bin_dir = "$CNI_DIR", conf_dir = "$dir/cni" }
		[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
		  runtime_type = "io.containerd.runc.v2"
		  options = { BinaryName = "$dir/runc" }
	END

	cat >"$dir/kubelet.yaml" <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
		tlsCertFile: $PKI/$name.crt
		tlsPrivateKeyFile: $PKI/$name.key
		authentication: {x509: {clientCAFile: $PKI/ca.crt}}
		# The default, -999, needs CAP_SYS_RESOURCE.
		oomScoreAdj: 0
		# The cgroup tree is read-only, so pod limits are not enforced.
		cgroupsPerQOS: false
		enforceNodeAllocatable: []
		failCgroupV1: false
		failSwapOn: false
		makeIPTablesUtilChains: false
		# Nothing answers there; it only spares every pod a warning event.
		clusterDNS: [$SERVICE_NET.10]
		resolvConf: ""
		# The host's disk usage must not evict pods or delete images nobody can pull.
		evictionHard: {nodefs.available: 1Mi, imagefs.available: 1Mi}
		imageGCHighThresholdPercent: 100
	END
}

start_node() {
	local name=$1 index address
	[[ $name =~ ^node([1-9][0-9]?)$ ]] || die "nodes are named node1 to node99"
	index=${BASH_REMATCH[1]}
	address=$NODE_NET.$((10 + index))
	running control || die "the cluster is not up"
	stopped "$name" || die "$name is already running"
	[[ -f $LAB_DIR/$name/kubelet.yaml ]] || configure_node "$name" "$index" "$address"
	boot "$name"

	# Both ends are born in their namespaces. A fixed MAC keeps ARP valid over a reboot.
	ip link add "$name" netns "$(pid_of control)" type veth \
		peer name eth0 address "$(printf 02:00:00:00:01:%02x "$index")" netns "$(pid_of "$name")"
	on control ip -batch - <<-END
		link set $name master lab0 up
		route replace $POD_NET.$index.0/24 via $address
	END
	on "$name" ip -batch - <<-END
		addr add $address/24 dev eth0
		link set eth0 up
		route add default via $NODE_NET.1
	END

	daemon "$name" containerd --config "$LAB_DIR/$name/containerd.toml"
	await 60 "containerd on $name" on "$name" ctr version
	import_image "$name" "$LAB_DIR/images/base.tar" >/dev/null
	start_kubelet "$name"
}

start_kubelet() {
	local extra
	read -ra extra <<<"${KUBELET_FLAGS:-}"
	daemon "$1" kubelet --config="$LAB_DIR/$1/kubelet.yaml" \
		--kubeconfig="$PKI/$1.conf" --node-ip="$NODE_NET.$((10 + ${1#node}))" --v=2 "${extra[@]}"
}

# The Node object may still say Ready from before a kill, so ask the kubelet too.
node_ready() {
	kube get --raw "/api/v1/nodes/$1/proxy/healthz" &&
		kube wait --for=condition=Ready --timeout=10s "node/$1" &&
		[[ $(kube get node "$1" -o 'jsonpath={.spec.taints[*].key}') != *@(not-ready|unreachable)* ]]
}

kill_node() {
	if [[ $1 != node* ]] || stopped "$1"; then die "$1 is not a running node"; fi
	# The kernel frees a dead namespace's links late; start-node needs the name.
	on control ip link del "$1"
	halt "$1"
}

# --- Verbs ---

# Prints each of the lab's loop devices and its file. They belong to no namespace, and a
# pod may know the file by another path, so the file's filesystem and inode decide. If
# $LAB_DIR has a filesystem of its own, that also finds the files that were deleted.
loops() {
	local loop device inode file ours
	ours=$(stat -c %Hd:%Ld "$LAB_DIR")
	losetup --list --noheadings -O NAME,BACK-MAJ:MIN,BACK-INO,BACK-FILE | while read -r loop device inode file; do
		if [[ $file == "$LAB_DIR"/* ]] || { [[ $device == "$ours" ]] && has_inode "$inode"; }; then
			echo "$loop $file"
		fi
	done
}

# has_inode INODE: whether this inode of $LAB_DIR's filesystem belongs to the lab.
has_inode() { has_own_filesystem || [[ -n $(find "$LAB_DIR" -xdev -inum "$1" -print -quit) ]]; }

# A bind mount does not count, since the rest of its filesystem is someone else's.
has_own_filesystem() { [[ $(findmnt --noheadings -o FSROOT --mountpoint "$LAB_DIR") == / ]]; }

detach_loops() {
	local loop
	loops | while read -r loop _; do
		losetup --detach "$loop" || true # it may have just cleared itself
	done
}

# Kubelet holds each pod's raw volume with a loop device of its own. Once the node
# has halted, nothing shows whose that is. The path has the pod's UID in it.
detach_kubelet_loops() {
	local loop file
	on "$1" losetup --list --noheadings -O NAME,BACK-FILE | while read -r loop file; do
		if [[ $file == /var/lib/kubelet/*/volumeDevices/* ]] && on "$1" test -b "$file"; then
			losetup --detach "$loop" || true
		fi
	done
}

down() {
	local machine
	[[ -f $MARKER ]] || return 0
	for machine in $(nodes); do
		if running "$machine"; then detach_kubelet_loops "$machine"; fi
	done
	for machine in $(nodes) control; do halt "$machine"; done
	detach_loops
	for machine in $(nodes) control; do rm -rf --one-file-system "${LAB_DIR:?}/$machine"; done
	rm -rf --one-file-system "${LAB_DIR:?}"/{pki,images,shared}
}

up() {
	local count=${1:-2} i tool
	[[ $count =~ ^(0|[1-9][0-9]?)$ ]] || die "NODES must be 0 to 99"
	for tool in etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl \
		containerd ctr runc busybox openssl ip; do
		command -v "$tool" >/dev/null || die "$tool is not on PATH"
	done
	stopped control || die "already up"
	mkdir -p "$LAB_DIR"
	[[ -f $MARKER || -z $(ls -A "$LAB_DIR") ]] || die "$LAB_DIR holds other files"
	touch "$MARKER"
	down
	rm -rf "${LAB_DIR:?}/log"
	mkdir "$LAB_DIR"/{log,shared}

	trap down EXIT # leave no half-started cluster
	make_pki
	make_images
	start_control
	for ((i = 1; i <= count; i++)); do start_node "node$i"; done
	# Pods are rejected without the first and cannot start without the second.
	await 120 "the controllers" kube get serviceaccount/default configmap/kube-root-ca.crt
	for ((i = 1; i <= count; i++)); do await 60 "node$i" node_ready "node$i"; done
	trap - EXIT
}

load() {
	local node
	[[ -f $1 ]] || die "no such file: $1"
	running control || die "the cluster is not up"
	for node in $(nodes); do
		if running "$node"; then import_image "$node" "$1"; fi
	done
}

verb=$1
shift
case $verb:$# in
up:[01]) up "$@" ;;
down:0) down ;;
kubectl:*) WORKDIR=$PWD kube "$@" ;;
exec:[01]) usage ;;
exec:*) WORKDIR=$PWD on "$@" ;;
load:1) load "$1" ;;
loops:0) loops ;;
kill-node:1) kill_node "$1" ;;
start-node:1)
	start_node "$1"
	await 120 "$1" node_ready "$1"
	;;
daemon:[01]) usage ;;
daemon:*) daemon "$@" ;;
end-daemon:2) end_daemon "$@" ;;
restart-kcm:0)
	end_daemon control kube-controller-manager
	start_kcm
	;;
start-kubelet:1 | restart-kubelet:1)
	[[ $verb == start-kubelet ]] || end_daemon "$1" kubelet
	start_kubelet "$1"
	await 120 "$1" node_ready "$1"
	;;
_init:1) machine_init "$1" ;;
*) usage ;;
esac
