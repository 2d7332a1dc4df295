"""Watch a camera and serve the walnuts it sees over HTTP.

Options override the config file. To listen beyond loopback, set WALNUT_TOKEN or the config's `token`.
"""

import argparse
import logging
import os
from contextlib import closing
from pathlib import Path

from walnut_edge.errors import WalnutError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source", help="camera (the default), demo, /dev/videoN, a URL, a file or a folder")
    parser.add_argument("--model", metavar="NAME|FILE", help="a shipped model, or an exported file")
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, help="the port to listen on (default: 8000)")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of settings")
    parser.add_argument("--record", type=Path, metavar="DIR", help="record this run to a new MCAP file there")
    parser.add_argument("--fault-log", type=Path, metavar="FILE", help="keep the last faults across restarts")


def run(args: argparse.Namespace) -> int:
    from walnut_edge.api.config import load_config
    from walnut_edge.api.daemon import serve
    from walnut_edge.api.log_filter import RepeatFilter
    from walnut_edge.detect.shipped import find_model
    from walnut_edge.diagnostics.tuned import load_tuning
    from walnut_edge.pipeline.fault_log import FaultLog

    options = {key: getattr(args, key) for key in ("source", "model", "host", "port")}
    handler = logging.StreamHandler()
    handler.addFilter(RepeatFilter())
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler]
    )
    with closing(FaultLog(args.fault_log)) as faults:
        try:
            config = load_config(args.config, token=os.environ.get("WALNUT_TOKEN") or None, **options)
            if args.record:
                record = config.record.model_copy(update={"folder": args.record})
                config = config.model_copy(update={"record": record})
            tuning = load_tuning(args.config, find_model(config.model)) if args.config else None
            if tuning:
                # `model` stays as it was given, because a recording and its replay know the model by it.
                config = config.model_copy(update={"threads": config.threads or tuning.threads})
            return serve(config, faults, tuning.model if tuning else None)
        except WalnutError as error:
            faults.note_failed_start(str(error))
            raise
