#!/bin/sh
# Runs a program that writes without end into a 64 MiB volume, under a root of
# its own that it removes afterwards.
set -eu
berth=${1:-berth}
BERTH_ROOT=$(mktemp -d /var/tmp/berth-demo.XXXXXX)
export BERTH_ROOT
trap '"$berth" sync && rm -rf --one-file-system "$BERTH_ROOT"' EXIT

"$berth" run -f "$(dirname "$0")/limit.yaml" -- sh -c '
	set -x
	df -h /logs
	dd if=/dev/zero of=/logs/flood bs=1M status=none
	df -h /logs'
echo "The writer stopped at its limit, and the volume has gone with its pod."
