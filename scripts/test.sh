#!/usr/bin/env bash
# Sets up .venv with everything that development needs, and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

python3 -m venv .venv
.venv/bin/pip install --quiet --disable-pip-version-check torch==2.13.0 --editable '.[dev]'
ORT_DISABLE_TELEMETRY=1 exec .venv/bin/pytest "$@"
