"""The Docker health check: exits with 0 if the daemon is ready. It imports little, because it runs often."""

import sys
import tomllib
from http.client import HTTPConnection

from walnut_edge.diagnostics import installed


def main() -> int:
    config = tomllib.loads(installed.CONFIG.read_text(encoding="utf-8-sig"))
    connection = HTTPConnection(config.get("host", "127.0.0.1"), config.get("port", 8000), timeout=5)
    connection.request("GET", "/health/ready")
    reply = connection.getresponse()
    print(reply.read().decode())
    return int(reply.status != 200)


if __name__ == "__main__":
    sys.exit(main())
