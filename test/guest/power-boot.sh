#!/bin/sh
# One boot of power.sh, inside the guest. It checks what earlier boots acknowledged, starts more work, and resets the
# guest at MOMENT: during create, grow or write. With none it only checks. Usage: power-boot.sh WORK MOMENT
set -eu
[ -e /run/guest ]
PATH=$1:$PATH
export BERTH_ROOT=/scratch/berth
ack() { echo "ack $* ."; }
record() { yes "$1" | head -c 20000; }

berth sync
berth doctor >/dev/null
pool=$BERTH_ROOT/pools/default
while read -r what name value; do
	case $what in
	made) berth run -v "$name:/data:ro" -- true </dev/null ;;
	grown) [ "$(df -m --output=size "$(berth path "$name" v)" | tail -n 1)" -ge "$value" ] ;;
	written) record "$value" | cmp - "/scratch/$name/$value" ;;
	esac
done <"$1/acknowledged"
[ "$(find $pool -name '*.draft' | wc -l)" = 0 ]
[ "$(find $pool -name '*.img' | wc -l)" = "$(berth get pvc 2>/dev/null | grep -c Bound)" ]
echo "checked $(wc -l <"$1/acknowledged") acknowledgements"
[ "$2" != none ] || exit 0

for fs in ext4 xfs; do
	berth get pvc $fs >/dev/null 2>&1 || berth volume create $fs --size 300Mi -o fsType=$fs
	echo "{kind: Pod, metadata: {name: $fs}, spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: $fs}}]}}" |
		berth apply -f -
	ln -sfn "$(berth path $fs v)" /scratch/$fs
	sync /scratch
	(for i in $(seq 100000); do
		record "$2$i" | dd of="/scratch/$fs/$2$i" conv=fsync status=none && sync /scratch/$fs/ && ack written $fs "$2$i"
	done) &
done
berth volume create "before-$2" --size 16Mi && ack made "before-$2"
size=$(($(berth get pvc ext4 | awk 'NR > 1 {print $4 + 0}') + 100))
berth volume grow ext4 --size ${size}Mi && ack grown ext4 $size

case $2 in
create)
	berth volume create cut --size 64Mi && ack made cut &
	until ls $pool/*.draft >/dev/null 2>&1 || ! kill -0 $! 2>/dev/null; do :; done
	;;
grow)
	image=$pool/$(berth get pvc ext4 | awk 'NR > 1 {print $3}').img
	before=$(stat -c %s "$image")
	berth volume grow ext4 --size $((size + 300))Mi && ack grown ext4 $((size + 300)) &
	while [ "$(stat -c %s "$image")" = "$before" ]; do :; done
	;;
write) sleep 2 ;;
esac
echo b >/proc/sysrq-trigger
