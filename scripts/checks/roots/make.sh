#!/usr/bin/env bash
# Makes a clean Debian root for the checks beside this file: make.sh bookworm|trixie DIR
# Debian has no python3-picamera2, so the root gets an apt source with a stand-in that finds no camera.
set -euo pipefail
suite=$1 root=$(realpath -m "$2")
checkout=$(realpath "$(dirname "$0")/../../..")

# shellcheck disable=SC2016 # apt expands it.
mirror=$(apt-get indextargets --no-release-info --format='$(REPO_URI)' | grep '/debian/$' | sort -u | head -1)
debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus,ca-certificates,curl,python3 \
    "$suite" "$root" "$mirror"
rm "$root"/var/cache/apt/archives/*.deb
# The root must reach packages the way this host does.
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/host.crt"
printf '[global]\ncert = /etc/ssl/host.crt\n' >"$root/etc/pip.conf"
apt-config dump | grep '^Acquire::Check-' >"$root/etc/apt/apt.conf.d/host" || true

package=$(mktemp -d)
trap 'rm -r "$package"' EXIT
chmod 755 "$package"
module=$package/usr/lib/python3/dist-packages/picamera2.py
install -Dm644 "$checkout/tests/device/standins/picamera2.py" "$module"
echo 'world.present = False' >>"$module"
install -Dm644 /dev/stdin "$package/DEBIAN/control" <<CONTROL
Package: python3-picamera2
Version: 0
Architecture: all
Maintainer: nobody <nobody@localhost>
Depends: python3-numpy, python3-pil
Description: stand-in
CONTROL
mkdir -p "$root/srv/standin"
dpkg-deb --build "$package" "$root/srv/standin/picamera2.deb"
"$checkout/scripts/index_debs.sh" "$root/srv/standin"
echo 'deb [trusted=yes] copy:/srv/standin ./' >"$root/etc/apt/sources.list.d/standin.list"
