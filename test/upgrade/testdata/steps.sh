# Shell functions that the scripts share.

# plugin CALL NAME [FIELDS]: calls the Docker volume plugin about one volume, as dockerd does.
plugin() {
	curl -sS --fail-with-body --unix-socket plugin.sock -d "{\"Name\":\"$2\"${3:+,$3}}" "http://plugin/VolumeDriver.$1"
}

# docker_mount NAME ID: mounts a volume for a container, and prints where.
docker_mount() {
	reply=$(plugin Mount "$1" "\"ID\":\"$2\"") || { echo "$reply" >&2; return 1; }
	echo "$reply" | sed 's/.*"Mountpoint":"\([^"]*\)".*/\1/'
}

# docker_unmount NAME ID
docker_unmount() { plugin Unmount "$1" "\"ID\":\"$2\""; }

# write DIR...: writes random data to each directory, and adds its checksum to the file sums.
write() {
	for dir; do
		mountpoint "$dir"
		head -c 1M /dev/urandom >"$dir/data"
		sync "$dir/data"
		sha256sum "$dir/data" >>sums
	done
}

# mounts: lists this script's mounts with their ids and devices, which would change if one were made anew.
mounts() { grep -F " $WORK/" /proc/self/mountinfo | cut -d' ' -f1,3-6 | sort; }

# populate: has the release make a volume of each kind, with data. Its `berth serve` must be running.
populate() {
	mkdir -p plugins drives directory
	cp -r "$REPO"/examples/drivers/* plugins
	chmod -R go-w plugins
	echo "BASE=$WORK/array" >plugins/example~loop/settings
	ln -s "$DRIVE" drives/one
	"$OLD" sync

	"$OLD" volume create xfs --size 300Mi -o fsType=xfs,thin=true
	"$OLD" volume create ext4 --size 16Mi
	"$OLD" volume create raw --size 8Mi --block
	"$OLD" volume create attached --size 320Mi -o driver=example/loop,fsType=xfs
	"$OLD" volume create drive --size 16Mi --class drives
	sed "s|\$WORK|$WORK|" "$REPO/test/upgrade/testdata/objects.yaml" | "$OLD" apply -f -
	for name in xfs ext4 attached drive directory scratch ephemeral; do
		write "$("$OLD" path app $name)"
	done
	echo raw-data | dd of="$("$OLD" path app raw)" conv=fsync

	"$OLD" volume create idle --size 16Mi
	"$OLD" run -v idle:/v -- sh -c 'head -c 1M /dev/urandom >/v/data; sha256sum /v/data >idle.sum'

	echo last words >"$("$OLD" path logger logs)/log"
	"$OLD" delete pod logger

	plugin Create Docker_Data '"Opts":{"size":"16Mi"}'
	docker_mount Docker_Data first >first.path
	docker_mount Docker_Data second >second.path
	write "$(cat second.path)"
}
