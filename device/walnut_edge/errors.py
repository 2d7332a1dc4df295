"""The error that users are meant to read."""


class WalnutError(Exception):
    """A fault whose message is one line that names the cause. The command line prints it as it is."""
