"""The error that users are meant to read."""

import sys


class WalnutError(Exception):
    """A fault whose message is one line that names the cause. The command line prints it as it is."""


def complain(fault: object) -> None:
    """Prints the fault as one line on stderr."""
    print("walnut:", *str(fault).splitlines(), file=sys.stderr)
