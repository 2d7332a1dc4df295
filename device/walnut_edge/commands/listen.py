"""Open the service to the network or close it, and show its address and token.

A token is made the first time that the network is asked for. It is needed from then on, on loopback too.
"""

import argparse
import secrets
import socket
import subprocess
from pathlib import Path

from walnut_edge.diagnostics import installed

HOSTS = {"network": "0.0.0.0", "loopback": "127.0.0.1"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("where", nargs="?", choices=HOSTS, help="default: change nothing")
    parser.add_argument("--new-token", action="store_true", help="replace the token")
    parser.add_argument(
        "--config", type=Path, default=installed.CONFIG, metavar="FILE", help="default: the service's"
    )


def run(args: argparse.Namespace) -> int:
    from walnut_edge.api.config import load_config, url
    from walnut_edge.diagnostics.edit_config import change_config, check_writable

    check_writable(args.config)
    config, changes = load_config(args.config), {}
    if args.where and HOSTS[args.where] != config.host:
        changes["host"] = HOSTS[args.where]
    if args.new_token or (args.where == "network" and not config.token):
        changes["token"] = secrets.token_hex(12)  # Hex is easy to type on a phone.
        args.config.chmod(args.config.stat().st_mode & 0o770)
    if changes:
        change_config(args.config, **changes)
        config = load_config(args.config)
    for host in _own_addresses() if config.host == HOSTS["network"] else [config.host]:
        print(f"Address: {url(host, config.port)}")
    if config.token:
        print(f"Token:   {config.token.get_secret_value()}")
    return 0


def _own_addresses() -> list[str]:
    addresses = subprocess.run(["hostname", "-I"], capture_output=True, text=True).stdout.split()
    return [*(address for address in addresses if ":" not in address), f"{socket.gethostname()}.local"]
