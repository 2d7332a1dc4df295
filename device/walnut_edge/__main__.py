"""`python -m walnut_edge` is the `walnut` command."""

from walnut_edge.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
