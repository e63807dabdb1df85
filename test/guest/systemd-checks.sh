#!/bin/bash
# What an administrator does, and expects, in one boot of systemd.sh. Usage: systemd-checks.sh BOOT
set -eux
[ -e /run/guest ]
trap '[ $? = 0 ] || { journalctl --no-pager -u "srv-*" -u "berth*"; systemctl --failed; }' EXIT
systemctl is-active berth berth-mounts

case $1 in
first)
	echo 'keyMemory: 32Ki' >>"$BERTH_ROOT/config.yaml" # An emulated guest would take seconds to derive a key.
	berth pool create fast --device /dev/vdb
	berth pool create listed --path /mnt/listed/berth
	echo passphrase >/state/key
	berth volume create drive --size 16Mi --pool fast --key-file /state/key
	berth volume create listed --size 16Mi --pool listed
	berth volume create kept --size 16Mi --pool fast -o layout=quota # This kernel has project quotas.
	berth volume mount kept /srv/kept
	echo "{kind: Pod, metadata: {name: p}, spec: {volumes: [{name: v, flexVolume: {driver: berth.dev/bounded,
		options: {pool: listed, size: 16Mi}}}]}}" | berth apply -f -
	echo kept >"$(berth path p v)/file"

	cat "$(dirname "$0")/systemd.fstab" >>/etc/fstab
	# The limits of a service's command come back after a reload, which makes systemd turn the controller off.
	berth volume create slow --size 16Mi --pool fast -o maxWriteIops=50
	systemd-run --unit slow --setenv BERTH_ROOT berth run -v slow:/slow -- sh -c 'touch /run/slow; exec sleep 500'
	timeout 60 sh -c 'until [ -e /run/slow ]; do sleep 0.5; done'
	limits=/sys/fs/cgroup/system.slice/slow.service/io.max
	grep wiops=50 $limits
	systemctl daemon-reload
	timeout 60 sh -c "until grep wiops=50 $limits; do sleep 0.5; done"
	systemctl stop slow
	systemctl start writer@drive writer@listed writer@kept
	;;
second)
	# Each service had its volume until it had stopped, and had it again before it started.
	[ "$(xargs </srv/drive/log)" = "started stopped started" ]
	[ "$(xargs </srv/listed/log)" = "started stopped started" ]
	[ "$(xargs </srv/kept/log)" = "started stopped started" ]
	grep kept "$(berth path p v)/file"
	grep "^/dev/vdc $BERTH_ROOT/pools/fast xfs .*prjquota" /proc/mounts

	# A line for a volume that does not exist fails alone, and leaves its directory unwritable.
	if touch /srv/absent/stray; then exit 1; fi

	# Stopping a mount stops its service and releases the volume. Starting the service brings both back.
	systemctl stop srv-drive.mount
	[ "$(berth get pods -o name | grep -c srv-drive)" = 0 ]
	if touch /srv/drive/stray; then exit 1; fi
	systemctl start writer@drive

	systemctl stop writer@listed
	umount /srv/listed
	mount /srv/listed
	systemctl start writer@listed
	;;
esac
systemctl is-active writer@drive writer@listed writer@kept
set +x
echo "all checks passed"
