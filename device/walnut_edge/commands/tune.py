"""Find the fastest way to run the configured model on this device.

It times each variant of the model on each number of threads, and keeps the fastest that gives the same
answers. The service is stopped meanwhile, so that it does not disturb the timing.
"""

import argparse
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from walnut_edge.common.text_table import table
from walnut_edge.diagnostics import installed
from walnut_edge.errors import WalnutError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--if-needed", action="store_true", help="do nothing if this model is tuned already")
    parser.add_argument(
        "--config", type=Path, default=installed.CONFIG, metavar="FILE", help="default: the service's"
    )


def run(args: argparse.Namespace) -> int:
    from walnut_edge.api.config import load_config
    from walnut_edge.detect.detector import Detector
    from walnut_edge.diagnostics.edit_config import check_writable
    from walnut_edge.diagnostics.tuned import load_tuning, save_tuning
    from walnut_edge.diagnostics.tuning import fastest, model_variants, run_trials

    check_writable(args.config)
    config = load_config(args.config)
    detector = Detector(config.model, threads=1)
    if args.if_needed and load_tuning(args.config, detector.path):
        print(f"{config.model} is tuned already.")
        return 0
    variants = model_variants(detector)
    with _service_stopped(args.config):
        trials = run_trials(detector, variants)
        best = fastest([trial for trial in trials if trial.threads == config.threads] or trials)
        changed = None if best.variant == "original" else variants[best.variant]
        save_tuning(args.config, detector.path, fastest(trials).threads, changed)
    rows = [(config.model, "threads", "ms a frame", "")]
    for trial in trials:
        note = "kept" if trial is best else "" if trial.same_answers else "other answers"
        rows.append((trial.variant, str(trial.threads), f"{trial.frame_ms:.2f}", note))
    print(table(rows), end="")
    if config.threads:
        print(f"The config sets threads = {config.threads}, which the daemon obeys.")
    return 0


@contextmanager
def _service_stopped(config: Path) -> Iterator[None]:
    """Stops the service if it runs with this config, and starts it again afterwards."""

    def systemctl(verb: str) -> bool:
        return subprocess.run(["systemctl", verb, "--quiet", installed.NAME]).returncode == 0

    running = installed.is_service_config(config) and systemctl("is-active")
    try:
        if running:
            systemctl("stop")
        yield
    finally:
        if running and not systemctl("start"):
            raise WalnutError("the service did not start again: run `sudo walnut doctor`")
