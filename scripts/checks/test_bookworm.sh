#!/usr/bin/env bash
# Runs the device's tests on the NumPy and OpenCV that Bookworm gets, with no torch. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Bookworm's Python is also the last that this NumPy has wheels for.
python3.11 -m venv .venv-bookworm
.venv-bookworm/bin/pip install --quiet --disable-pip-version-check --no-compile \
    numpy==1.24.2 opencv-python-headless==4.11.0.86 --editable '.[test]'
ORT_DISABLE_TELEMETRY=1 exec .venv-bookworm/bin/pytest -o testpaths=tests/device "$@"
