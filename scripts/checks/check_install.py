"""Installs the last commit as users do, outside the checkout, and asks its demo for walnuts."""

import json
import re
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def demo_walnuts(walnut: Path) -> int:
    command = [str(walnut), "serve", "--source", "demo", "--port", "0"]
    with subprocess.Popen(command, cwd=walnut.parent, stderr=subprocess.PIPE, text=True) as daemon:
        assert daemon.stderr
        try:
            for line in daemon.stderr:
                if address := re.search(r" on (http://\S+)", line):
                    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                    with direct.open(f"{address[1]}/v1/detections?timeout_ms=30000") as reply:
                        return len(json.load(reply)["detections"])
                print(line, end="", file=sys.stderr)
        finally:
            daemon.terminate()
    sys.exit("the daemon stopped before it listened")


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
