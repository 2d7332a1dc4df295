"""Installs the last commit as users do, outside the checkout, and asks its demo for walnuts."""

import subprocess
import sys
import tempfile
from pathlib import Path

from walnut_edge.bench.daemon import start_daemon
from walnut_edge.detect.runtime import default_threads
from walnut_edge.detect.shipped import DEFAULT_MODEL

CHECKOUT = Path(__file__).resolve().parents[2]


def demo_walnuts(walnut: Path) -> int:
    """Counts the walnuts in one result of the demo, as served by this `walnut` command."""
    with start_daemon("demo", DEFAULT_MODEL, default_threads(), fps=30, program=[str(walnut)]) as daemon:
        return len(daemon.result_after(0)["detections"])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        venv, url = Path(folder, "venv"), f"git+{CHECKOUT.as_uri()}"
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)

        def pip(*arguments: str) -> None:
            subprocess.run(
                [venv / "bin/pip", "--quiet", "--disable-pip-version-check", *arguments], check=True
            )

        pip("wheel", "--no-deps", "--wheel-dir", folder, url)
        [wheel] = Path(folder).glob("*.whl")
        for source in (str(wheel), url):
            pip("install", source)
            if any(venv.glob("lib/*/site-packages/torch")):
                sys.exit(f"{source} brought torch with it")
            if not (found := demo_walnuts(venv / "bin/walnut")):
                sys.exit(f"installed from {source}, the demo finds no walnuts")
            print(f"installed from {source}, the demo finds {found} walnuts")
            pip("uninstall", "--yes", "walnut-edge")


if __name__ == "__main__":
    main()
