"""Changes top-level keys of the config file, and puts it back if the service does not start with them."""

import json
import os
import re
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path

from walnut_edge.common.files import write_whole
from walnut_edge.diagnostics import installed
from walnut_edge.errors import WalnutError


def check_writable(path: Path) -> None:
    if not path.exists():
        raise WalnutError(f"{path} does not exist: install the service with setup.sh, or give --config FILE")
    if not (os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)):
        raise WalnutError(f"{path} cannot be changed by this user: use sudo")


def change_config(path: Path, **values: str) -> None:
    before = path.read_bytes()
    text = before.decode("utf-8-sig")
    for key, value in values.items():
        text = with_key(text, key, value)
    write_whole(path, text.encode(), service_mode=0o644)
    if not installed.is_the_services(path):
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
    """The TOML `text` with one string set. Every other line, comments too, is kept."""
    line = f"{key} = {json.dumps(value, ensure_ascii=False)}"
    pattern = rf"""(?m)^[ \t]*["']?{key}["']?[ \t]*=[ \t]*("(\\.|[^"\\\n])*"|'[^'\n]*')"""
    wanted = tomllib.loads(text) | {key: value}
    drafts = [text[: match.start()] + line + text[match.end() :] for match in re.finditer(pattern, text)]
    for draft in (*drafts, f"{line}\n{text}"):
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(draft) == wanted:
                return draft
    raise WalnutError(f"'{key}' cannot be set in this config file: put it on one line, or edit it yourself")


def _restart() -> bool:
    """systemctl returns once the daemon has loaded its model and listens, or has failed to."""
    return subprocess.run(["systemctl", "restart", installed.NAME]).returncode == 0
