#!/bin/sh
# The FlexVolume driver VENDOR/NAME. As written, it gives each pod a tmpfs of the
# size in the option "size". Change do_mount and do_unmount to make it yours, and
# try it with `berth flex check PATH --option size=8m`.
#
# A pod asks for it like this:
#
#   volumes:
#   - name: data
#     flexVolume: {driver: VENDOR/NAME, options: {size: 8m}}
#
# Three rules keep it working under a stock kubelet too:
#   1. Print one JSON reply, and nothing else on either stream.
#   2. Any call may be repeated. Succeed if the work is already done.
#   3. Answer "Not supported" to every verb that you do not handle.
set -u

succeed() {
	echo '{"status":"Success"}'
	exit 0
}

# fail MESSAGE: the user sees MESSAGE.
fail() {
	printf '{"status":"Failure","message":"%s"}\n' "$(printf %s "$1" | tr '\000-\037' ' ' | sed 's/["\\]/\\&/g')"
	exit 1
}

# try COMMAND...: runs it silently, and fails with its own words.
try() {
	output=$("$@" 2>&1) || fail "$1: $output"
}

# option KEY: prints one of the volume's options. Berth adds some, such as
# kubernetes.io/readwrite, kubernetes.io/pod.name and, in base64,
# kubernetes.io/secret/KEY. Without jq, values must hold no special characters.
option() {
	if command -v jq >/dev/null; then
		printf %s "$options" | jq -r --arg key "$1" '.[$key] // empty'
	else
		printf %s "$options" | sed -n "s|.*[{,]\"$1\":\"\([^\"]*\)\".*|\1|p"
	fi
}

# do_mount DIR OPTIONS: make the volume appear at DIR.
do_mount() {
	dir=$1 options=$2
	mountpoint -q "$dir" && succeed

	# Options come from whoever wrote the pod. Check them, and always quote them.
	size=$(option size)
	case ${size:=16m} in
	*[!0-9kmg]*) fail "option size: write a number and k, m or g, such as 8m" ;;
	esac
	mode=$(option kubernetes.io/readwrite)

	try mkdir -p "$dir"
	try mount -t tmpfs -o "size=$size,${mode:-rw}" tmpfs "$dir"
	succeed
}

# do_unmount DIR: undo do_mount. It gets no options, so keep what it needs in a file.
do_unmount() {
	mountpoint -q "$1" || succeed
	try umount "$1"
	succeed
}

case ${1:-} in
init) echo '{"status":"Success","capabilities":{"attach":false}}' ;;
mount) do_mount "$2" "$3" ;;
unmount) do_unmount "$2" ;;
*) echo '{"status":"Not supported"}' ;;
esac
