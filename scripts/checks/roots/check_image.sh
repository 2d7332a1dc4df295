#!/usr/bin/env bash
# Builds Dockerfile.arm64 with buildah, on a root from make.sh as its base, and runs it: check_image.sh ROOT
# So the image is for this host's processor, and has the stand-in for picamera2.
set -euo pipefail
root=$(realpath "$1")
cd "$(dirname "$0")/../../.."
work=$(mktemp -d)
trap 'buildah rm --all >/dev/null; umount -q "$work/store/overlay"; rm -rf --one-file-system "$work"' EXIT
buildah() { command buildah --root "$work/store" --runroot "$work/run" "$@"; }
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker

base=$(buildah from scratch)
buildah add --quiet "$base" "$root" /
buildah commit --quiet "$base" localhost/base
buildah build --quiet --pull-never --build-arg BASE=localhost/base --file Dockerfile.arm64 --tag walnut-edge .
buildah images

container=$(buildah from walnut-edge)
start=$(sed -n 's/^CMD //p' Dockerfile.arm64 | tr -d '[]",')
unshare --net bash -c 'ip link set lo up && exec "$@"' - \
    buildah --root "$work/store" --runroot "$work/run" run "$container" -- bash -ec "
    [[ \$(id -u) != 0 ]]
    if python -c 'import torch' 2>/dev/null || python -m walnut_edge.diagnostics.healthcheck 2>/dev/null; then exit 1; fi
    $start --source demo &
    trap 'kill \$!' EXIT
    for _ in {1..60}; do sleep 1; python -m walnut_edge.diagnostics.healthcheck 2>/dev/null && exit; done
    exit 1"
echo "The image runs as a user, has no torch, and is healthy only while it serves."
