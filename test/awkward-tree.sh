#!/bin/sh
# Fills a directory with every kind of file that a copy could get wrong.
#   awkward-tree.sh DIR
set -eu
mkdir -p "$1/sub/deep" "$1/empty" "$1/shared"
cd "$1"
echo plain >plain
head -c 300001 /dev/urandom >sub/random
ln sub/random sub/deep/second-name
ln sub/random third-name
truncate -s 1G sparse
echo middle | dd of=sparse bs=1M seek=500 conv=notrunc status=none
echo odd >"$(printf 'not\377utf8, with a\nnewline')"
ln -s /etc/passwd outside
ln -s missing dangling
mkfifo pipe
mknod null c 1 3
chown -h 7:8 plain dangling sub
cp plain set-id
chown 7:8 set-id
chmod 6751 set-id
setfattr -n user.colour -v blue plain sub
setfacl -m u:9:r plain
touch shared/older-than-the-acl
setfacl -d -m g:10:rwx shared
touch -h -d '2001-02-03 04:05:06.123456789' plain dangling sub/deep
chown 5:6 .
chmod 750 .
