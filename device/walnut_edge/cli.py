"""The `walnut` command.

A subcommand is a module whose docstring is its help, with `add_arguments(parser)` and `run(args) -> int`.
The device's are in `walnut_edge.commands`; other packages add theirs to the entry-point group of that name.
"""

import argparse
import io
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import Final

from walnut_edge import commands
from walnut_edge.errors import WalnutError, complain

_DISTRIBUTION: Final = "walnut-edge"
# The smallest extra that brings each optional module.
_EXTRAS: Final = {
    "matplotlib": "bench",
    **dict.fromkeys(("charset_normalizer", "pycocotools"), "eval"),
    **dict.fromkeys(("safetensors", "torch", "torch_pruning", "transformers"), "train"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command.

    Returns the exit status: 0 if it worked, 1 for a fault, 2 for bad usage, 130 after Ctrl-C, and 141 if the
    reader of its output went away.
    """
    _write_utf8()
    # Pillow warns about large or odd files, which `images` either refuses or reads correctly.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    argv = sys.argv[1:] if argv is None else argv
    try:
        args = _parser(argv).parse_args(argv)
        status: int = args.run_command(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes again on exit, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except WalnutError as error:
        complain(error)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error)
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module not in _EXTRAS:
            raise
        extra = "train" if argv[0] in ("adapt", "export", "study", "train") else _EXTRAS[module]
        complain(f"`{argv[0]}` needs {module}: in the checkout, run pip install '.[{extra}]'")
    return 1


def _write_utf8() -> None:
    """Makes the output UTF-8 in every locale, since names and tags can hold any letter and JSON must be."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    modules = {
        found.name: f"{commands.__name__}.{found.name}" for found in pkgutil.iter_modules(commands.__path__)
    }
    parser = argparse.ArgumentParser(prog="walnut", description="Finds green walnuts among green leaves.")
    if not argv or argv[0] not in modules:
        modules |= {entry.name: entry.module for entry in metadata.entry_points(group=commands.__name__)}
        parser.add_argument(
            "--version", action="version", version=f"walnut {metadata.version(_DISTRIBUTION)}"
        )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    # Only the command asked for is imported.
    for name in argv[:1] if argv and argv[0] in modules else sorted(modules):
        module = import_module(modules[name])
        text = module.__doc__ or ""
        subparser = subparsers.add_parser(name, help=text.partition("\n")[0], description=text)
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run)
    return parser
