"""A zip file to send to whoever helps with a fault. It holds no token, no password and no picture."""

import os
import platform
import re
import subprocess
import zipfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from pydantic_core import to_json

from walnut_edge.capture.stream import without_secrets
from walnut_edge.client import NoResult
from walnut_edge.common.board import board_name
from walnut_edge.diagnostics import installed
from walnut_edge.diagnostics.device import Device
from walnut_edge.errors import WalnutError

JOURNAL_LINES = 500


def write_bundle(path: Path, device: Device, report: str) -> None:
    """Writes the report, fault log, settings, status, versions and journal to a new zip file."""
    packages = sorted(f"{package.name}=={package.version}" for package in metadata.distributions())
    files = {
        "doctor.txt": report,
        "faults.json": to_json(device.faults, indent=1).decode(),
        "system.txt": "\n".join(
            [str(board_name()), platform.platform(), platform.python_version(), *packages]
        ),
    }
    secrets = [os.environ.get("WALNUT_TOKEN")]
    # The file itself is never copied: a comment or a broken line may hold a secret.
    with suppress(WalnutError):
        config = device.config
        secrets.append(config.token.get_secret_value() if config.token else None)
        files["config.json"] = config.model_dump_json(indent=1)
        if not isinstance(device.status, NoResult):
            files["status.json"] = device.status.model_dump_json(indent=1)
    if installed.is_service_config(device.config_path):
        command = ["journalctl", f"--unit={installed.NAME}", f"--lines={JOURNAL_LINES}", "--no-pager"]
        files["journal.txt"] = subprocess.run(command, capture_output=True).stdout.decode(errors="replace")
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as bundle:
        for name, text in files.items():
            bundle.writestr(name, _redact(text, list(filter(None, secrets))))


def _redact(text: str, secrets: list[str]) -> str:
    """Removes tokens and the private parts of URLs, in case a library has logged them."""
    for secret in secrets:
        text = text.replace(secret, "***")
    return re.sub(r"\w+://[^\s\"]*", lambda url: without_secrets(url[0].rstrip(":,;")), text)
