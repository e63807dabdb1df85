#!/bin/sh
# Runs a command that takes a free loop device, up to five times. The kernel offers such a device without reserving it,
# so another test may remove it first, and neither losetup nor mount then asks for another.
#   retry.sh COMMAND [ARGUMENT...]
for _ in 1 2 3 4; do
	"$@" && exit
	sleep 0.1
done
exec "$@"
