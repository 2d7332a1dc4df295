"""Check this device, and name each fault with its fix.

It works while the service runs. The exit status is 1 if there is a fault, and 0 for warnings alone.
"""

import argparse
from pathlib import Path

from walnut_edge.errors import WalnutError

FAULTS_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="default: the service's, if installed")
    parser.add_argument("--only", nargs="+", default=[], metavar="CHECK", help="these, and the config's")
    parser.add_argument("--bundle", type=Path, metavar="ZIP", help="also write a support bundle")


def run(args: argparse.Namespace) -> int:
    from walnut_edge.diagnostics.checks import CHECKS, run_checks
    from walnut_edge.diagnostics.device import Device
    from walnut_edge.diagnostics.support_bundle import write_bundle

    if unknown := set(args.only) - set(CHECKS):
        raise WalnutError(f"no check is named '{min(unknown)}': there are {', '.join(CHECKS)}")
    device, lines, faults = Device.find(args.config), [], 0

    def say(line: str) -> None:
        lines.append(line)
        print(line, flush=True)

    for name, result in run_checks(
        device, [name for name in CHECKS if name in ("config", *(args.only or CHECKS))]
    ):
        faults += result.level == "FAULT"
        say(f"{result.level:8}{name:13}{result.detail}")
        if result.fix:
            say(f"{'':16}fix: {result.fix}")
    for episode in [] if args.only else device.faults[:FAULTS_SHOWN]:
        say(f"{'':8}{'earlier':13}{episode.last_at:%Y-%m-%d %H:%M} UTC {episode.code}: {episode.detail}")
    say(f"{faults or 'No'} fault{'' if faults == 1 else 's'}.")
    if args.bundle:
        write_bundle(args.bundle, device, "\n".join(lines))
        print(f"The support bundle is {args.bundle}.")
    return 1 if faults else 0
