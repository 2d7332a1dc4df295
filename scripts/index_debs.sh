#!/usr/bin/env bash
# Makes a folder of .deb files into a source that apt can read: index_debs.sh DIR
set -euo pipefail
cd "$1"
for deb in *.deb; do
    dpkg-deb --field "$deb"
    sum=$(sha256sum <"$deb")
    printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$deb" "$(stat -c %s "$deb")" "${sum%% *}"
done >Packages
