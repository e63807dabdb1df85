#!/bin/sh
# Does the main job outside the checkout: from the installed .deb, and from a clone
# with `go install`. The package goes onto overlays in a private mount namespace.
set -eu
repo=$(cd "$(dirname "$0")/.." && pwd)

# job BERTH EXAMPLES WORK
job() {
	cd "$3"
	"$1" version | grep "commit [0-9a-f]\{40\}"
	"$1" --root "$3/root" run -f "$2/limit.yaml" -- sh -c 'dd if=/dev/zero of=/logs/x bs=1M' 2>&1 | grep 'No space left on device'
}

if [ "${1:-}" = inside ]; then
	work=$2
	job "$work/bin/berth" "$work/clone/examples" "$work"
	mount -t tmpfs tmpfs "$work/layers"
	for dir in /usr /var/lib/dpkg /var/log /var/cache; do
		mkdir -p "$work/layers/upper$dir" "$work/layers/work$dir"
		mount -t overlay -o "lowerdir=$dir,upperdir=$work/layers/upper$dir,workdir=$work/layers/work$dir" overlay $dir
	done
	dpkg --no-triggers --path-include='/usr/share/*' --install "$3" >/dev/null
	job /usr/bin/berth /usr/share/doc/berth/examples "$work"
	kubectl-berth --help | grep 'kubectl berth'
	/sbin/mount.berth --help | grep fstab
	ls -L /sbin/umount.berth /usr/lib/systemd/system/sysinit.target.wants/berth-mounts.service
	ls /usr/lib/systemd/system/berth.service /usr/share/man/man8/berth-run.8.gz /usr/share/bash-completion/completions/berth
	rm -rf "$work/root"
	exit
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/layers"
git clone -q "file://$repo" "$work/clone"
(cd "$work/clone" && GOBIN=$work/bin go install -buildvcs=true ./cmd/berth)
# shellcheck disable=SC2012 # the names are Berth's own
deb=$(ls -t "$repo"/dist/berth_*_"$(dpkg --print-architecture)".deb | head -n 1)
$([ "$(id -u)" = 0 ] || echo sudo) unshare --mount --propagation private "$repo/test/install.sh" inside "$work" "$deb"
echo PASS
