#!/usr/bin/env python3
"""The same as `walnut bench`."""

import sys

from walnut_edge.cli import main

if __name__ == "__main__":
    sys.exit(main(["bench", *sys.argv[1:]]))
