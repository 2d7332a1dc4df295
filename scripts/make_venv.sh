#!/usr/bin/env bash
# Makes a venv that sees apt's picamera2, and keeps the NumPy it was built for: make_venv.sh DIR PIP_ARGUMENT...
set -euo pipefail
venv=$1
shift

/usr/bin/python3 -I -m venv --system-site-packages "$venv"
# Without site, so that a NumPy that pip put in /usr/local is not taken for apt's.
PYTHONPATH=/usr/lib/python3/dist-packages /usr/bin/python3 -S -P \
    -c 'import numpy; print("numpy==" + numpy.__version__)' >"$venv/constraints.txt"
PYTHONNOUSERSITE=1 "$venv/bin/pip" "$@" --quiet --disable-pip-version-check --no-cache-dir --only-binary=:all: \
    --constraint "$venv/constraints.txt"
