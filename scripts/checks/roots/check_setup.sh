#!/usr/bin/env bash
# Boots copies of a root from make.sh under systemd-nspawn, and runs setup.sh in them: check_setup.sh ROOT
# The first copy shares this host's network, and uses 127.0.0.1:8000. The second has no network.
set -euo pipefail
root=$(realpath "$1")
checkout=$(realpath "$(dirname "$0")/../../..")
work=$(mktemp -d)
mkdir "$work"/{tree,carry}
container=

use_copy() {
    mkdir "$work/$1"{,.work}
    mount -t overlay overlay -o "lowerdir=$root,upperdir=$work/$1,workdir=$work/$1.work" "$work/tree"
}

# shellcheck disable=SC2046 # The container's first process is nspawn's only child.
inside() { nsenter --all --target $(pgrep --parent "$container") env -i PATH=/usr/sbin:/usr/bin:/usr/local/bin "$@"; }

boot() {
    SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 systemd-nspawn --quiet --boot --register=no --keep-unit --console=passive \
        --directory "$work/tree" --resolv-conf=copy-host --link-journal=no \
        --bind-ro "$checkout:/checkout" --bind "$work/carry:/carry" "$@" >"$work/console" 2>&1 &
    container=$!
    for _ in {1..100}; do
        [[ $(inside systemctl is-system-running 2>/dev/null) =~ running|degraded ]] && return
        sleep 0.5
    done
    cat "$work/console"
    return 1
}

halt() {
    [[ ! $container ]] || { kill "$container" && wait "$container"; } || true
    container=
}

trap 'halt; umount "$work/tree"; rm -rf --one-file-system "$work"' EXIT
use_copy online
boot
inside /checkout/scripts/checks/roots/steps.sh online
halt
umount "$work/tree"

use_copy offline
boot --private-network
inside /checkout/scripts/checks/roots/steps.sh offline
halt
boot --private-network
inside /checkout/scripts/checks/roots/steps.sh rebooted
echo "All checks passed."
