"""Change the service's model.

The model is tested first. A file is copied to models/ beside the config, and the service is restarted.
If any step fails, the service goes on with the model that it had.
"""

import argparse
import hashlib
from pathlib import Path

from walnut_edge.common.files import write_whole
from walnut_edge.diagnostics import installed
from walnut_edge.errors import WalnutError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="NAME|FILE", help="a shipped model, or an exported file")
    parser.add_argument(
        "--force", action="store_true", help="accept one that is slow, or misses rendered nuts"
    )
    parser.add_argument(
        "--config", type=Path, default=installed.CONFIG, metavar="FILE", help="default: the service's"
    )


def run(args: argparse.Namespace) -> int:
    from walnut_edge.api.config import load_config
    from walnut_edge.detect.detector import Detector
    from walnut_edge.detect.shipped import is_shipped
    from walnut_edge.diagnostics.edit_config import change_config, check_writable
    from walnut_edge.diagnostics.known_answer import run_known_answer_test

    check_writable(args.config)
    config = load_config(args.config)
    detector = Detector(args.model, config.threads)
    answer = run_known_answer_test(detector)
    print(f"{args.model} {answer}")
    if not (answer.passed or args.force):
        raise WalnutError("that fails the known-answer test: give --force if it never saw rendered nuts")
    if answer.too_slow_for(config.max_age_ms) and not args.force:
        raise WalnutError(
            f"that is too slow for max_age_ms = {config.max_age_ms:g}: raise it, or give --force"
        )
    model = (
        args.model if is_shipped(args.model) else _copy_model(detector.path, args.config.parent / "models")
    )
    change_config(args.config, model=model)
    print(f"The model is now {model}; it was {config.model}.")
    print("To find the fastest way to run it here, run `sudo walnut tune`.")
    if config.threshold:
        print(
            f"The config's threshold, {config.threshold}, overrides this model's {detector.info.threshold}."
        )
    return 0


def _copy_model(path: Path, folder: Path) -> str:
    """Copies the file into `folder` with a hash in its name, so that it never replaces the model in use."""
    data = path.read_bytes()
    copy = folder.resolve() / f"{path.stem}-{hashlib.sha256(data).hexdigest()[:8]}.onnx"
    if not folder.exists():
        folder.mkdir()
        folder.chmod(0o755)  # The service is another user, so the umask must not hide the folder.
    write_whole(copy, data, service_mode=0o644)
    return str(copy)
