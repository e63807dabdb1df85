#!/bin/sh
# Runs the guest tests, from a binary built with `go test -c -tags guest`, on
# Debian's kernel with SELinux on. Unless that policy is cached, it is built first.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
binary=$(realpath "$1")
shift
cache=${GUEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/guest}
GUEST_POLICY=$cache/selinux
PATH=$PATH:/usr/sbin:/sbin

mkdir -p "$cache"
exec 9>"$cache/policy.lock" # Two guests may start at once.
flock 9
if [ ! -d "$GUEST_POLICY" ]; then
	new=$GUEST_POLICY.new
	rm -rf "$new"
	mkdir -p "$new/var/lib/selinux" "$new/etc/selinux"
	(cd "$new" && apt-get -qq download selinux-policy-default && dpkg -x ./*.deb .)
	semodule -p "$new" -n -s default -i "$new"/usr/share/selinux/default/*.pp.bz2
	mv "$new" "$GUEST_POLICY"
fi
exec 9>&-

export GUEST_POLICY GUEST_ENV="CI GUEST_POLICY" GUEST_APPEND="security=selinux enforcing=0 audit=0" GUEST_MEM=1536
cd "$here"
exec ../lab/guest.sh "$binary" -test.v -test.parallel=1 "$@"
