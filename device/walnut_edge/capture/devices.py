"""The device nodes that a camera needs, and who has them open."""

import os
from contextlib import suppress
from pathlib import Path

DEV = Path("/dev")
NODES = ("video*", "media*", "v4l-subdev*")
# picamera2 allocates frames from the first of these that opens.
HEAPS = ("dma_heap/vidbuf_cached", "dma_heap/linux,cma")


def pi_camera_nodes() -> list[Path]:
    heaps = [DEV / name for name in HEAPS if (DEV / name).exists()]
    return sorted(node for pattern in NODES for node in DEV.glob(pattern)) + heaps[:1]


def holders(nodes: list[Path]) -> list[str]:
    """Names each process that has one of these nodes open. Only root sees other users' processes."""
    wanted, found = {str(node.resolve()) for node in nodes}, set()
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError):  # A process may end, or be another user's.
            for descriptor in Path("/proc", pid, "fd").iterdir():
                with suppress(OSError):
                    if str(descriptor.readlink()) in wanted:
                        found.add(f"{Path('/proc', pid, 'comm').read_text().strip()} (pid {pid})")
    return sorted(found)
