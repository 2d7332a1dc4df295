#!/usr/bin/env bash
# Builds a bundle that installs with no internet: make_bundle.sh OUT.tar
# Run it on a Pi that has the internet, the same release of the OS, and Walnut Edge installed.
set -euo pipefail
umask 022
out=$(realpath -m "${1:?give the file to write, such as walnut-edge.tar}")
cd "$(dirname "$0")/.."

work=$(mktemp -d -p /var/tmp) # /tmp may be in RAM.
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
bundle=$work/walnut-edge
mkdir -p "$bundle/debs/partial" "$work/lists/partial"
cp -r --parents setup.sh systemd docs scripts/make_venv.sh LICENSE "$bundle"
./setup.sh --platform >"$bundle/platform"

scripts/make_venv.sh "$work/venv" wheel --wheel-dir "$bundle/wheels" .

# With an empty status apt takes nothing as installed, so the bundle suits an image that has less than this one.
touch "$work/status"
apt=(apt-get -qq -o "Dir::State::status=$work/status" -o "Dir::State::lists=$work/lists"
    -o "Dir::Cache=$work" -o "Dir::Cache::archives=$bundle/debs" -o Debug::NoLocking=1)
"${apt[@]}" update
# An older image's camera programs must be upgraded along with its libcamera.
mapfile -t programs < <(dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' 'rpicam-apps*' 2>/dev/null |
    sed -n 's/^installed //p')
"${apt[@]}" install --download-only --no-install-recommends python3-picamera2 python3-venv "${programs[@]}"
rm -rf "$bundle/debs/partial" "$bundle/debs/lock"
scripts/index_debs.sh "$bundle/debs"

(cd "$bundle" && find . -type f -exec sha256sum {} +) >"$work/SHA256SUMS"
mv "$work/SHA256SUMS" "$bundle"
tar -C "$work" --owner=0 --group=0 -cf "$out.partial" walnut-edge
mv "$out.partial" "$out"
echo "$out is for $(<"$bundle/platform"). Install it with: tar xf ${out##*/} && sudo walnut-edge/setup.sh"
