#!/usr/bin/env bash
# Each version is a folder in $PREFIX/releases. It is built and tested beside the one that runs,
# and then one rename of $PREFIX/current switches to it.
set -euo pipefail
umask 022
export PATH=/usr/sbin:/usr/bin:/sbin:/bin ORT_DISABLE_TELEMETRY=1 DEBIAN_FRONTEND=noninteractive PYTHONNOUSERSITE=1
unset PYTHONPATH WALNUT_TOKEN

readonly NAME=walnut-edge ACCOUNT=walnut
readonly PREFIX=/opt/$NAME CONFIG_DIR=/etc/$NAME STATE_DIR=/var/lib/$NAME
readonly UNIT=/etc/systemd/system/$NAME.service COMMAND=/usr/local/bin/walnut
readonly PACKAGES=(python3-picamera2 python3-venv) MIN_PICAMERA2=0.3.20
HERE=$(dirname "$(realpath "$0")")
readonly HERE

usage() {
    cat <<USAGE
Installs or upgrades Walnut Edge on 64-bit Raspberry Pi OS, Bookworm or Trixie.

sudo ./setup.sh [OPTION]
  --network      listen on the network too, and print the address and token
  --loopback     listen on this device only, as a first install does
  --rollback     go back to the version before the last upgrade
  --uninstall    remove the software, and keep the config, calibration, models and all that was recorded
  --purge        remove those too, with any collected frames and recordings in $STATE_DIR
  --any-debian   accept plain Debian 12 or 13 on any processor, for testing
  --platform     print this system's release and architecture
USAGE
}

step() { echo "== $*"; }

die() {
    echo "setup.sh: $*" >&2
    exit 1
}

platform() {
    echo "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release) $(dpkg --print-architecture 2>/dev/null || uname -m)"
}

check_system() {
    local suite architecture
    read -r suite architecture <<<"$(platform)"
    [[ $suite == bookworm || $suite == trixie ]] ||
        die "this needs Raspberry Pi OS Bookworm or Trixie, not '$suite'"
    if ! $any_debian; then
        # Ask dpkg and not uname, because 32-bit Raspberry Pi OS runs on a 64-bit kernel.
        [[ $architecture == arm64 ]] || die "this needs 64-bit Raspberry Pi OS (arm64), not $architecture"
        [[ -e /etc/rpi-issue ]] || die "this needs Raspberry Pi OS, which has /etc/rpi-issue"
    fi
    [[ -d /run/systemd/system ]] || die "systemd is not running"
}

check_source() {
    if [[ -e $HERE/platform ]]; then
        [[ $(<"$HERE/platform") == "$(platform)" ]] || die "this bundle is for $(<"$HERE/platform"), not $(platform)"
        (cd "$HERE" && sha256sum --check --quiet SHA256SUMS) || die "this bundle is damaged: copy it again"
    elif [[ ! -e $HERE/pyproject.toml ]]; then
        die "to install, run the setup.sh of a checkout or a bundle"
    fi
    [[ ! -e $COMMAND || -L $COMMAND ]] || die "$COMMAND is another copy: remove it first"
}

# Prints where a link in $PREFIX points, or nothing.
release() { readlink -e "$PREFIX/$1" || true; }

point() {
    ln -sfn "$2" "$PREFIX/$1.new"
    mv -T "$PREFIX/$1.new" "$PREFIX/$1"
    sync "$PREFIX"
}

remove_unused_releases() {
    local folder
    for folder in "$PREFIX"/releases/*; do
        [[ $folder -ef $PREFIX/current || $folder -ef $PREFIX/previous ]] || rm -rf "$folder"
    done
}

has_packages() {
    local installed
    installed=$(dpkg-query --show --showformat='${db:Status-Status}\n' "${PACKAGES[@]}" 2>/dev/null | grep -cx installed) || true
    ((installed == ${#PACKAGES[@]})) &&
        dpkg --compare-versions "$(dpkg-query --show --showformat='${Version}' python3-picamera2)" ge $MIN_PICAMERA2
}

# Prints the packages that an apt-get command would remove. It leaves out an old series of libcamera, which the
# one that picamera2 needs has to replace.
removals() {
    local plan
    plan=$("$@" --simulate 2>&1) || die "apt failed: $(tail -n 5 <<<"$plan")"
    awk '$1 == "Remv" && $2 !~ /^libcamera[0-9.]+(:|$)/ { print $2 }' <<<"$plan" | xargs
}

install_packages() {
    # Once good enough they are left alone, so that nothing changes under the version that runs.
    ! has_packages || return 0
    local lost keep apt=(apt-get -qq -o DPkg::Lock::Timeout=120)
    step "Installing ${PACKAGES[*]}"
    if [[ -e $HERE/platform ]]; then
        mkdir -p "$scratch/lists/partial" "$scratch/none"
        ln -s "$HERE/debs" "$scratch/debs" # A path with a space would not do in a sources list.
        echo "deb [trusted=yes] file:$scratch/debs ./" >"$scratch/sources.list"
        apt+=(-o "Dir::Etc::SourceList=$scratch/sources.list" -o "Dir::Etc::SourceParts=$scratch/none"
            -o "Dir::State::lists=$scratch/lists" -o APT::Sandbox::User=root)
    fi
    # An interrupted run may have left dpkg half way, and apt refuses to go on from there.
    [[ -z $(ls -A /var/lib/dpkg/updates) ]] || dpkg --configure --pending || true
    "${apt[@]}" update
    apt+=(install --fix-broken --no-install-recommends "${PACKAGES[@]}")
    lost=$(removals "${apt[@]}")
    if [[ $lost ]]; then
        # Naming them makes apt upgrade them to the new libcamera instead.
        read -ra keep <<<"$lost"
        apt+=("${keep[@]}")
        if ! lost=$(removals "${apt[@]}") || [[ $lost ]]; then
            die "picamera2 cannot be installed without removing ${keep[*]}: run 'apt full-upgrade' first"
        fi
    fi
    "${apt[@]}" >"$scratch/apt.log" || die "apt failed: $(tail -n 5 "$scratch/apt.log")"
    has_packages || die "this needs picamera2 $MIN_PICAMERA2 or later, and apt offers none"
}

add_account_and_config() {
    id "$ACCOUNT" &>/dev/null ||
        useradd --system --user-group --home-dir "$STATE_DIR" --no-create-home --shell /usr/sbin/nologin "$ACCOUNT"
    usermod --append --groups video "$ACCOUNT"
    mkdir -p "$CONFIG_DIR"
    if [[ ! -e $CONFIG_DIR/walnut.toml ]]; then
        install -m 640 -g "$ACCOUNT" "$HERE/systemd/walnut.toml" "$CONFIG_DIR/walnut.toml.new"
        mv "$CONFIG_DIR"/walnut.toml{.new,}
    fi
}

# The same source on the same Python and NumPy gives the same release.
fingerprint() (
    cd "$HERE"
    {
        /usr/bin/python3 -I -c 'import sys, numpy; print(sys.version_info[:2], numpy.__version__)'
        for part in device training models pyproject.toml wheels systemd setup.sh scripts/make_venv.sh; do
            [[ ! -e $part ]] || find "$part" -name __pycache__ -prune -o -type f -exec sha256sum {} +
        done | sort
    } | sha256sum
)

build() {
    local source=("$HERE")
    [[ ! -e $HERE/platform ]] || source=(--no-index --find-links "$HERE/wheels" "$HERE"/wheels/walnut_edge-*.whl)
    "$HERE/scripts/make_venv.sh" "$1" install "${source[@]}"
    install -m 644 "$HERE/systemd/$NAME.service" "$1"
    install -m 755 "$HERE/setup.sh" "$1"
    fingerprint >"$1/fingerprint"
    sync --file-system "$1"
}

# Tests a release as the service's user, with only the checks that need neither the camera nor the port.
self_test() {
    (cd / && runuser -u "$ACCOUNT" -- "$1/bin/walnut" doctor --only numpy model)
}

run_release() {
    point current "$1" &&
        install -m 644 "$1/$NAME.service" "$UNIT.new" && sync "$UNIT.new" && mv "$UNIT.new" "$UNIT" &&
        ln -sfn "$PREFIX/current/bin/walnut" "$COMMAND" &&
        systemctl daemon-reload && systemctl enable --quiet "$NAME" && systemctl restart "$NAME"
}

switch_to() {
    local old
    old=$(release current)
    step "Starting $("$1/bin/walnut" --version)"
    fallback=$old
    if ! { run_release "$1" && "$COMMAND" doctor --only port; }; then
        journalctl --unit "$NAME" --lines 10 --no-pager --output cat >&2
        die "the service did not start"
    fi
    # A repair is not an upgrade: the version to roll back to stays as it is.
    if [[ $old ]] && ! cmp --silent "$old/fingerprint" "$1/fingerprint"; then point previous "$old"; fi
    fallback=
}

install_release() {
    local target
    install_packages
    add_account_and_config
    mkdir -p "$PREFIX/releases"
    remove_unused_releases
    target=$(release current)
    if ! { [[ $target && $(cat "$target/fingerprint") == "$(fingerprint)" ]] && self_test "$target"; }; then
        step "Building the new version"
        target=$(mktemp -d "$PREFIX/releases/XXXXXXXX")
        chmod 755 "$target"
        build "$target"
        step "Testing it"
        self_test "$target" || die "the new version failed its test"
    fi
    switch_to "$target"
    step "Timing the model on this device"
    # The service works untuned, so only its failure to come back fails the install.
    "$COMMAND" tune --if-needed || systemctl is-active --quiet "$NAME" || die "the service did not start again"
}

roll_back() {
    local target
    target=$(release previous)
    [[ $target ]] || die "there is no earlier version to go back to"
    self_test "$target" || die "the earlier version failed its test"
    switch_to "$target"
}

uninstall() {
    [[ ! -e $UNIT ]] || systemctl disable --quiet --now "$NAME"
    [[ $(readlink "$COMMAND") != "$PREFIX"/* ]] || rm "$COMMAND"
    rm -rf "$UNIT" "$PREFIX"
    systemctl daemon-reload
    if [[ $action == purge ]]; then
        rm -rf "$CONFIG_DIR" "$STATE_DIR" "$UNIT.d"
        # Remove the account only if this script made it.
        [[ $(getent passwd "$ACCOUNT" | cut -d: -f6) != "$STATE_DIR" ]] || userdel "$ACCOUNT"
        echo "Walnut Edge is removed, with its settings."
    else
        echo "Walnut Edge is removed. $CONFIG_DIR and $STATE_DIR are kept; --purge removes them."
    fi
}

finish() {
    set +e
    trap '' INT TERM HUP PIPE
    [[ ! $fallback ]] || run_release "$fallback" &>/dev/null
    remove_unused_releases
    rm -rf "$scratch"
    $passed && exit 0
    if systemctl is-active --quiet "$NAME"; then
        echo "FAIL: see above. $("$COMMAND" --version) is still running." >&2
    else
        echo "FAIL: see above. The service is not running." >&2
    fi
    exit 1
}

main() {
    action=install where='' any_debian=false fallback='' passed=false
    local option
    for option; do
        case $option in
        --network | --loopback) where=${option#--} ;;
        --rollback | --uninstall | --purge)
            [[ $action == install || $action$option == uninstall--purge ]] || die "give one of --$action and $option"
            action=${option#--}
            ;;
        --any-debian) any_debian=true ;;
        --platform) platform && exit ;;
        -h | --help) usage && exit ;;
        *) usage >&2 && exit 2 ;;
        esac
    done
    ((EUID == 0)) || die "run this with sudo"
    if [[ $action == install ]]; then
        check_system
        check_source
    fi
    exec 9>"/run/$NAME-setup.lock"
    flock --nonblock 9 || die "another setup.sh is running"
    if [[ $action == uninstall || $action == purge ]]; then
        uninstall
        exit
    fi

    scratch=$(mktemp -d)
    trap finish EXIT
    trap 'exit 1' INT TERM HUP
    if [[ $action == install ]]; then install_release; else roll_back; fi
    "$COMMAND" listen ${where:+"$where"} >"$scratch/address"
    step "Checking the device"
    local verdict='Walnut Edge is installed, tested and running'
    "$COMMAND" doctor --only permissions camera calibration heat power disk clock ||
        verdict+=". It gives no sound results until the faults above are mended"
    cat "$scratch/address"
    echo "PASS: $verdict."
    passed=true
}

main "$@"
