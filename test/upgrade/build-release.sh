#!/usr/bin/env bash
# Builds a released Berth from this repository's history, for the upgrade tests.
#
#   build-release.sh COMMIT DIR
#
# DIR appears only once it is complete, with these in it:
#
#   berth             the program
#   berth-failpoints  the same, but it kills itself at the step that a test names
#   image.tar         the container image, tagged localhost/berth:release
#   chart             the Helm chart
set -euo pipefail
commit=$1 dir=$(realpath -m "$2") go=${GO:-go}
cd "$(dirname "$0")/../.."

if ! git cat-file -e "$commit^{commit}"; then
	echo "The upgrade tests build the release from commit $commit, which git cannot find here." >&2
	echo "Run them in a clone with the whole history. In a shallow clone, run: git fetch --unshallow" >&2
	exit 1
fi

mkdir -p "$(dirname "$dir")"
work=$(mktemp -d "$dir.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir "$work/source" "$work/built"
git archive "$commit" | tar -x -C "$work/source"

cd "$work/source"
# Go would otherwise stamp the program with the commit of the checkout around it.
export GOFLAGS="${GOFLAGS:-} -buildvcs=false"
make build GO="$go" COMMIT="$commit" OUTPUT="$work/built/berth"
"$go" build -tags failpoints -ldflags -s -o "$work/built/berth-failpoints" ./cmd/berth
"$go" run ./deploy/image "$work/built/berth" localhost/berth:release "$work/built/image.tar"
mv deploy/helm/berth "$work/built/chart"
mv -T "$work/built" "$dir"
