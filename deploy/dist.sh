#!/bin/sh
# Writes an archive, a .deb and an .rpm into dist/ for each architecture given.
set -eu
cd "$(dirname "$0")/.."
repo=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
mkdir -p dist
VERSION=$(git describe --tags --match 'v[0-9]*' 2>/dev/null || echo "v0.0.0~git$(git log -1 --format=%cd.%h --date=format:%Y%m%d)")
VERSION=$(echo "${VERSION#v}" | tr - +)
export VERSION

GOBIN=$work go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
go run ./deploy/pages "$work/pages"
gzip -9n "$work"/pages/man/*
for arch; do
	name=berth_${VERSION}_linux_$arch
	cp -r "$work/pages" "$work/$name"
	GOARCH=$arch make --no-print-directory build OUTPUT="$work/$name/berth"
	cp -r LICENSE README.md docs examples deploy/systemd/*.service "$work/$name"
	chmod -R u=rwX,go=rX "$work/$name"
	tar -C "$work" --owner=0 --group=0 -czf "dist/$name.tar.gz" "$name"
	for format in deb rpm; do
		(cd "$work/$name" && GOARCH=$arch "$work/nfpm" package --config "$repo/deploy/nfpm.yaml" --packager $format --target "$repo/dist/")
	done
done
