#!/usr/bin/env bash
# Makes a clean Debian root for the checks beside this file: make.sh bookworm|trixie DIR
# Debian has no python3-picamera2, so the root gets the apt source that make_standins.sh builds.
set -euo pipefail
suite=$1 root=$(realpath -m "$2")

# shellcheck disable=SC2016 # apt expands it.
mirror=$(apt-get indextargets --no-release-info --format='$(REPO_URI)' | grep '/debian/$' | sort -u | head -1)
debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus,ca-certificates,curl,python3 \
    "$suite" "$root" "$mirror"
rm "$root"/var/cache/apt/archives/*.deb
# The root must reach packages the way this host does.
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/host.crt"
printf '[global]\ncert = /etc/ssl/host.crt\n' >"$root/etc/pip.conf"
apt-config dump | grep '^Acquire::Check-' >"$root/etc/apt/apt.conf.d/host" || true

"$(dirname "$0")/make_standins.sh" "$root"
