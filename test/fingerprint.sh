#!/bin/sh
# Prints all that a copy must keep of the tree at a path, with other programs than Berth's own.
#   fingerprint.sh DIR
set -eu
cd "$1"
export LC_ALL=C
find . ! -type d -printf '%p %y %m %U:%G %T@ %n %s %l\n' -o -printf '%p %m %U:%G %T@\n' | sort
find . -type f -size -65536k -print0 | sort -z | xargs -0 -r md5sum
find . -type c -print0 | sort -z | xargs -0 -r stat -c '%n %t:%T'
find . -print0 | sort -z | xargs -0 getfattr --no-dereference --dump --encoding hex --match '^(user|system|security\.cap)'
