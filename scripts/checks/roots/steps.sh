#!/usr/bin/env bash
# What check_setup.sh runs inside a booted root. It installs and removes things, so it runs nowhere else.
set -Eeuo pipefail
[[ $(systemd-detect-virt --container) == systemd-nspawn && -d /srv/standin ]] || exit 2
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"; tail -n 30 /tmp/out; journalctl -u walnut-edge -n 20 --no-pager' ERR
config=/etc/walnut-edge/walnut.toml

passes() { "$@" >/tmp/out 2>&1; }
fails() { if "$@" >/tmp/out 2>&1; then return 1; fi; }
said() { grep -q -- "$1" /tmp/out; }
setup() { /root/source/setup.sh --any-debian "$@"; }
has() { [[ $(dpkg-query --show --showformat='${db:Status-Status} ${Version}' "$1") == "installed $2" ]]; }
pid() { systemctl show --property MainPID --value walnut-edge; }
get() { curl --silent --fail --max-time 5 "http://127.0.0.1:8000$1" "${@:2}"; }
runs() { get /openapi.json | grep "\"version\":\"$1\"" >/dev/null && [[ $(walnut --version) == "walnut $1" ]]; }
release() { sed -i "s/^version = .*/version = \"$1\"/" /root/source/pyproject.toml; }
releases() { find /opt/walnut-edge/releases -mindepth 1 -maxdepth 1 | wc -l; }
logged() { grep -q "$1" /var/lib/walnut-edge/faults.json; }
building() { compgen -G '/opt/walnut-edge/releases/*/constraints.txt' | wc -l | grep -qx 3; }

soon() {
    for _ in {1..600}; do
        "$@" &>/dev/null && return
        sleep 0.1
    done
    return 1
}

back() {
    local began=${EPOCHREALTIME/./}
    soon get /health/ready
    echo "ok: $1; ready again in $(((${EPOCHREALTIME/./} - began) / 1000)) ms"
}

installing() {
    mkdir /root/source
    cp -a /checkout/{device,training,models,scripts,systemd,docs,setup.sh,pyproject.toml,README.md,LICENSE} /root/source
    fails /root/source/setup.sh
    said 'Raspberry Pi OS'
    fails id walnut
    [[ ! -e /opt/walnut-edge && ! -e /etc/walnut-edge ]]
    echo "ok: the wrong OS is refused, and nothing is changed"

    passes dpkg --install /srv/standin-old/*.deb
    fails setup
    said 'without removing.*own-camera-program'
    has libcamera0.4 0.4.0
    has own-camera-program 1
    passes dpkg --purge own-camera-program
    echo "ok: a program that needs the old libcamera is named, and is not removed"

    release 1.0
    (umask 077 && passes setup)
    cat /tmp/out
    said '^PASS'
    said '^| original .* kept'
    has python3-picamera2 0.3.31-1
    has rpicam-apps-lite 1.7.0
    fails has libcamera0.4 0.4.0
    echo "ok: an old picamera2 and libcamera are replaced, and the camera programs are kept"
    runs 1.0
    fails get /v1/detections
    /opt/walnut-edge/current/bin/python -c 'import numpy; assert numpy.__file__.startswith("/usr/lib")'
    /opt/walnut-edge/current/bin/python -c 'import picamera2, walnut_edge.capture.stream_reader'
    systemd-analyze verify walnut-edge.service
    echo "ok: installed with no camera, on apt's NumPy; $(systemd-analyze security walnut-edge | tail -n 1)"

    echo '# mine' | tee -a $config >/etc/walnut-edge/camera.yaml
    find /etc/walnut-edge -type f -exec sha256sum {} + >/tmp/sums
    passes setup
    said 'tuned already'
    [[ $(releases) == 1 ]]
    echo "ok: a second run builds and times nothing"
}

upgrading() {
    release 2.0
    passes setup
    runs 2.0
    echo "ok: upgraded"

    local before setup_pid
    before=$(pid)
    release 3.0
    for signal in TERM KILL; do
        setsid /root/source/setup.sh --any-debian >/tmp/out 2>&1 &
        setup_pid=$!
        soon building
        kill "-$signal" -- "-$setup_pid"
        wait $setup_pid 2>/dev/null || true
        soon flock --nonblock /run/walnut-edge-setup.lock true
        runs 2.0
        [[ $(pid) == "$before" ]]
        echo "ok: SIG$signal during an upgrade leaves the old process running"
    done

    truncate --size 1000 /root/source/models/gdad.onnx
    fails setup
    said '^FAIL.*2.0 is still running'
    [[ $(pid) == "$before" && $(releases) == 2 ]]
    cp /checkout/models/gdad.onnx /root/source/models
    echo "ok: an upgrade with a corrupt model never touches the service"

    sed -i 's/walnut serve /walnut serve --no-such-option /' /root/source/systemd/walnut-edge.service
    fails setup
    said '^FAIL.*2.0 is still running'
    runs 2.0
    cp /checkout/systemd/walnut-edge.service /root/source/systemd
    echo "ok: an upgrade that does not start is undone"

    setsid /opt/walnut-edge/current/setup.sh --rollback >/tmp/out 2>&1 &
    setup_pid=$!
    soon test /opt/walnut-edge/current -ef /opt/walnut-edge/previous
    kill -HUP -- "-$setup_pid"
    wait $setup_pid || true
    runs 2.0
    echo "ok: a hang-up in the middle of a switch is undone"

    passes /opt/walnut-edge/current/setup.sh --rollback
    runs 1.0
    sha256sum --check --quiet /tmp/sums
    echo "ok: rolled back, with the config and calibration as they were"
}

online() {
    installing
    upgrading
    passes /root/source/scripts/make_bundle.sh /carry/bundle.tar
    passes /opt/walnut-edge/current/setup.sh --uninstall
    fails get /health/live
    [[ ! -e /opt/walnut-edge && ! -L /usr/local/bin/walnut ]]
    sha256sum --check --quiet /tmp/sums
    echo "ok: uninstalled, keeping the settings; the bundle is $(du -h /carry/bundle.tar | cut -f1)"
}

surviving() {
    sed -i 's/^source = .*/source = "demo"\nmax_age_ms = 2000/; s/^\[capture\]/&\nfps = 1/' $config
    systemctl restart walnut-edge
    soon get /health/ready
    passes walnut doctor --bundle /tmp/support.zip
    cat /tmp/out

    local before
    before=$(pid)
    head -c 100000 /checkout/models/gdad.onnx >/root/new.onnx
    fails walnut model /root/new.onnx
    [[ $(pid) == "$before" ]]
    cp /checkout/models/gdad.onnx /root/new.onnx
    (umask 077 && passes walnut model /root/new.onnx)
    back "a bad model is refused and a good one taken"

    kill -KILL "$(pid)"
    back SIGKILL
    kill -TERM "$(pid)"
    soon fails get /health/live
    back SIGTERM

    for file in $config /etc/walnut-edge/models/*; do
        cp "$file" /root/good
        echo '[[[' >"$file"
        fails systemctl restart walnut-edge
        soon logged "$file"
        fails walnut doctor --only model
        fails get /health/live
        cp /root/good "$file"
        back "${file##*/} corrupt, then mended"
    done

    before=$(pid)
    kill -STOP "$before"
    soon fails kill -0 "$before"
    back "the watchdog ended a frozen process"
}

offline() {
    mkdir '/root/usb stick'
    tar -C '/root/usb stick' -xf /carry/bundle.tar
    echo >>'/root/usb stick/walnut-edge/debs/Packages'
    fails '/root/usb stick/walnut-edge/setup.sh' --any-debian
    said damaged
    truncate --size -1 '/root/usb stick/walnut-edge/debs/Packages'
    passes dpkg --install /srv/standin-old/{libcamera0.4,rpicam-apps-lite}.deb
    passes '/root/usb stick/walnut-edge/setup.sh' --any-debian --network
    has rpicam-apps-lite 1.7.0
    said '^Address: http'
    token=$(sed -n 's/^Token: *//p' /tmp/out)
    get /v1/status -H "Authorization: Bearer $token" >/dev/null
    fails get /v1/status
    fails runuser -u nobody cat $config
    echo "ok: installed with no network over an old libcamera, and open with a token"

    mknod -m 600 /dev/media0 c 1 3
    fails walnut doctor --only permissions
    said "'walnut' cannot open /dev/media0"
    chgrp video /dev/media0 && chmod 660 /dev/media0
    passes walnut doctor --only permissions
    rm /dev/media0
    systemctl stop walnut-edge
    fails walnut doctor --only port camera
    said 'service is not running'
    said 'was not found'
    echo "ok: the doctor tries devices as the service's user"

    surviving
    journalctl -u walnut-edge | fails grep "$token"
    echo "$token" >/root/token
}

rebooted() {
    soon get /health/ready
    passes get /v1/status -H "Authorization: Bearer $(</root/token)"
    said 'was not found'
    said cannot-start
    echo "ok: running after a reboot, with the earlier faults"

    mount -t tmpfs -o size=8k,uid=walnut,gid=walnut tmpfs /var/lib/walnut-edge
    fails cp /dev/zero /var/lib/walnut-edge/filler
    sed -i 's/^max_age_ms = .*/max_age_ms = 500/' $config # At one frame a second, there are faults to log.
    systemctl restart walnut-edge
    soon sh -c 'journalctl -u walnut-edge | grep "No space left"'
    fails walnut doctor --only disk
    back "the disk is full"
    systemctl stop walnut-edge
    umount /var/lib/walnut-edge

    passes /opt/walnut-edge/current/setup.sh --purge
    fails id walnut
    [[ ! -e /etc/walnut-edge && ! -e /var/lib/walnut-edge && ! -e /opt/walnut-edge ]]
    echo "ok: purged"
}

"$1"
