"""Reads the Raspberry Pi's name, temperature, clock state and throttling. Each is None where unavailable."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Final

# Bits 0 to 3 of `vcgencmd get_throttled`. Bits 16 to 19 say that the same has happened since boot.
_CAUSES: Final = ("under_voltage", "frequency_capped", "throttled", "soft_temperature_limit")


@dataclass(frozen=True)
class Throttling:
    """Why the firmware slows the CPU. Both are empty on a healthy board."""

    now: tuple[str, ...]
    since_boot: tuple[str, ...]


def board_name(source: Path = Path("/proc/device-tree/model")) -> str | None:
    try:
        return source.read_text().rstrip("\0\n")
    except OSError:
        return None


def temperature_c(source: Path = Path("/sys/class/thermal/thermal_zone0/temp")) -> float | None:
    try:
        return int(source.read_text()) / 1000
    except (OSError, ValueError):
        return None


def clock_synchronised() -> bool | None:
    answer = _output("timedatectl", "show", "--property=NTPSynchronized", "--value")
    return {"yes": True, "no": False}.get(answer)


def throttling() -> Throttling | None:
    """Asks `vcgencmd`, which needs the `video` group. It starts a process, so do not call it per frame."""
    try:
        bits = int(_output("vcgencmd", "get_throttled").removeprefix("throttled="), 16)
    except ValueError:
        return None
    now, since_boot = (
        tuple(c for bit, c in enumerate(_CAUSES, first) if bits >> bit & 1) for first in (0, 16)
    )
    return Throttling(now, since_boot)


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=3).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
