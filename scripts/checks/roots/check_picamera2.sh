#!/usr/bin/env bash
# Drives the real picamera2 on libcamera's virtual camera: check_picamera2.sh TRIXIE_ROOT
# It installs packages in the root, so give it one of its own.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../../..")

systemd-nspawn --quiet --register=no --keep-unit --console=pipe --directory "$1" --resolv-conf=copy-host \
    --bind-ro "$checkout:/checkout" --setenv PYTHONPATH=/checkout/device:/opt/picamera2 bash -e <<'INSIDE'
if [[ ! -d /opt/picamera2 ]]; then
    export DEBIAN_FRONTEND=noninteractive PIP_ROOT_USER_ACTION=ignore
    apt-get update -qq
    apt-get install -qq --no-install-recommends libcamera-ipa \
        python3-{libcamera,numpy,pil,pip,prctl,piexif,jsonschema,tqdm,pydantic} >/dev/null </dev/null
    pip install --quiet --no-deps --only-binary=:all: --target /opt/picamera2 picamera2 videodev2 opencv-python-headless
fi
python3 -B /checkout/scripts/checks/roots/virtual_camera.py
INSIDE
