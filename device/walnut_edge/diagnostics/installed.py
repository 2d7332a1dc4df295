"""Where setup.sh puts things."""

from pathlib import Path

NAME = "walnut-edge"
USER = "walnut"
CONFIG = Path("/etc/walnut-edge/walnut.toml")
FAULT_LOG = Path("/var/lib/walnut-edge/faults.json")
UNIT = Path("/etc/systemd/system/walnut-edge.service")


def is_service_config(config: Path | None) -> bool:
    """Returns whether systemd runs the daemon with this config file."""
    return config is not None and config.resolve() == CONFIG.resolve() and UNIT.exists()
