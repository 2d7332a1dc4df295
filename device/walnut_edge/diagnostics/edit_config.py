"""Changes top-level keys of the config file, and puts it back if the service does not start with them."""

import json
import os
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from walnut_edge.common.files import write_whole
from walnut_edge.diagnostics import installed
from walnut_edge.errors import WalnutError


def check_writable(path: Path) -> None:
    if not path.exists():
        raise WalnutError(f"{path} does not exist: install the service with setup.sh, or give --config FILE")
    if not (os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)):
        raise WalnutError(f"{path} cannot be changed by this user: use sudo")


def change_config(path: Path, **values: str) -> None:
    """Sets top-level keys and restarts the service. If it does not start, the old file is restored."""
    before = path.read_bytes()
    text = before.decode("utf-8-sig")
    for key, value in values.items():
        text = with_key(text, key, value)
    write_whole(path, text.encode(), service_mode=0o644)
    if not installed.is_service_config(path):
        print(f"{path} is changed: restart the daemon")
        return
    started = False
    try:
        started = _restart()
    finally:
        if not started:
            write_whole(path, before, service_mode=0o644)
            _restart()
    if not started:
        raise WalnutError(f"the service did not start, so {path} is as it was: run `sudo walnut doctor`")


def with_key(text: str, key: str, value: str) -> str:
    """Returns the TOML `text` with one top-level string set. Other lines and comments are kept."""
    # tomlkit's own escaping may use TOML 1.1, which tomllib cannot read. JSON's escapes are valid in both.
    with suppress(TOMLKitError, tomllib.TOMLDecodeError):
        document, string = tomlkit.parse(text), tomlkit.value(json.dumps(value, ensure_ascii=False))
        if key in document:
            document[key] = string
            changed = tomlkit.dumps(document)
        else:
            changed = tomlkit.dumps({key: string}) + text
        if tomllib.loads(changed) == tomllib.loads(text) | {key: value}:
            return changed
    raise WalnutError(f"'{key}' cannot be set in this config file: edit it yourself")


def _restart() -> bool:
    """Restarts the service, and returns whether it loaded its model and began to listen."""
    return subprocess.run(["systemctl", "restart", installed.NAME]).returncode == 0
