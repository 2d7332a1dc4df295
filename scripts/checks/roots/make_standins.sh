#!/usr/bin/env bash
# Gives a root an apt source that stands in for Raspberry Pi's: make_standins.sh ROOT
# Its picamera2 finds no camera. /srv/standin-old has the packages of an image one libcamera series behind.
set -euo pipefail
root=$(realpath "$1")
checkout=$(realpath "$(dirname "$0")/../../..")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# package FOLDER NAME VERSION [FIELD...] packs whatever is in $work/NAME.
package() {
    mkdir -p "$root/srv/$1" "$work/$2/DEBIAN"
    printf '%s\n' "Package: $2" "Version: $3" 'Architecture: all' 'Maintainer: nobody <nobody@localhost>' \
        'Description: stand-in' "${@:4}" >"$work/$2/DEBIAN/control"
    dpkg-deb --build "$work/$2" "$root/srv/$1/$2.deb" >/dev/null
}

package standin-old libcamera0.4 0.4.0
package standin-old rpicam-apps-lite 1.6.0 'Depends: libcamera0.4'
package standin-old python3-picamera2 0.3.19-1 'Depends: libcamera0.4'
package standin-old own-camera-program 1 'Depends: libcamera0.4'

module=$work/python3-picamera2/usr/lib/python3/dist-packages/picamera2.py
install -Dm644 "$checkout/tests/device/standins/picamera2.py" "$module"
echo 'world.present = False' >>"$module"
package standin libcamera0.5 0.5.0 'Conflicts: libcamera0.4'
package standin rpicam-apps-lite 1.7.0 'Depends: libcamera0.5'
package standin python3-picamera2 0.3.31-1 'Depends: libcamera0.5, python3-numpy, python3-pil'
"$checkout/scripts/index_debs.sh" "$root/srv/standin"
echo 'deb [trusted=yes] copy:/srv/standin ./' >"$root/etc/apt/sources.list.d/standin.list"
