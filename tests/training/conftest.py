import cv2
import numpy as np
import pytest
import torch

from walnut_edge.labels.prelabels import yolo_lines
from walnut_training.data.dataset import DataSource, read_dataset
from walnut_training.data.pool import PhotographSet, Pool
from walnut_training.nets.weights import ModelSpec, build_model

SIDE_PX = 96


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """Networks this small gain nothing from more, and crawl when threads compete for a core."""
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def discs(tmp_path_factory):
    """A data set of pale discs on dark noise, which a network learns in seconds."""
    root = tmp_path_factory.mktemp("discs")
    rng = np.random.default_rng(0)
    for split, count in (("train", 32), ("val", 12)):
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for number in range(count):
            image = rng.integers(0, 40, (SIDE_PX, SIDE_PX, 3), np.uint8)
            boxes = []
            for left in (0, 48)[: 1 + number % 2]:
                x, y, radius = left + rng.integers(16, 32), rng.integers(16, 80), rng.integers(9, 15)
                cv2.circle(image, (int(x), int(y)), int(radius), (220, 255, 220), -1)
                boxes.append((x - radius, y - radius, x + radius + 1, y + radius + 1))
            cv2.imwrite(str(root / "images" / split / f"{number}.png"), image)
            lines = yolo_lines(np.array(boxes) / SIDE_PX, [0] * len(boxes))
            (root / "labels" / split / f"{number}.txt").write_bytes(lines)
    return root


@pytest.fixture(scope="session")
def data(discs):
    return read_dataset(DataSource(discs))


@pytest.fixture(scope="session")
def pool(data):
    return Pool([PhotographSet(data.train)], [], SIDE_PX, torch.device("cpu"))


@pytest.fixture(scope="session")
def untrained():
    """`untrained(name)` is a seeded model whose batch norms have seen data, so its outputs vary."""

    def make(network="plain", **variant):
        torch.manual_seed(0)
        spec = ModelSpec(
            network=network,
            variant=variant,
            classes=("walnut",),
            input_px=SIDE_PX,
            fruit_px=(8, 64),
            training_data="none",
        )
        model = build_model(spec)
        for norm in model.network.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = None
        with torch.no_grad():
            model.network(torch.rand(4, 3, SIDE_PX, SIDE_PX) * torch.rand(4, 3, SIDE_PX, 1))
        model.network.eval()
        return model

    return make
