"""An appearance descriptor for each fruit, which tells it from another fruit in the same place.

It holds the coarse pattern of brightness and colour in a patch round the fruit. The patch scales with the
box, so the descriptor stays the same as the camera nears or backs away.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.imaging.box_shapes import BoxShapes

Descriptors = NDArray[np.int8]  # (N, LENGTH), each a unit vector times SCALE

PATCH_DIAMETERS = 2.0
SAMPLES = 12  # along each side of the patch
MAX_FREQUENCY = 6  # in half cycles across the patch; finer detail does not survive a box's jitter
# Rows are blue, green and red. Columns are brightness, and the colour that tells sky from leaf.
CHANNELS = np.array([[0, -2], [1, 2], [0, 0]])
# A constant of about one grey level is added to each descriptor, so that two blank patches are alike.
BLANK_LEVEL = float(SAMPLES**2)
SCALE = 127
# Different fruit are this similar a few times in a hundred, and a few times in a thousand.
SIMILAR, VERY_SIMILAR = 0.4, 0.6
BATCH = 256  # boxes sampled at once, which bounds memory


def _cosine_basis() -> NDArray[np.float32]:
    """Returns the matrix that takes a patch's BGR samples to its low frequencies, and one spare column."""
    waves = np.cos(np.pi * np.outer(np.arange(SAMPLES), np.arange(SAMPLES) + 0.5) / SAMPLES)
    # Patterns that are symmetric both ways are left out: they show a round fruit, which every patch has.
    patterns = [
        np.outer(waves[row], waves[column]).ravel() * np.hypot(row, column) ** 0.5
        for row, column in np.ndindex(SAMPLES, SAMPLES)
        if (row % 2 or column % 2) and np.hypot(row, column) <= MAX_FREQUENCY
    ]
    return np.pad(np.kron(np.transpose(patterns), CHANNELS), ((0, 0), (0, 1))).astype(np.float32)


BASIS = _cosine_basis()
LENGTH = BASIS.shape[1]
_STEPS = ((np.arange(SAMPLES) + 0.5) / SAMPLES - 0.5) * PATCH_DIAMETERS
# Takes a box's x, y and size to the x and y of each sample.
_GRID = np.stack(np.meshgrid(_STEPS, _STEPS), axis=2).ravel()
PLACEMENT = np.vstack([np.tile(np.eye(2), SAMPLES**2), _GRID]).astype(np.float32)


def describe(image: NDArray[np.uint8], shapes: BoxShapes) -> Descriptors:
    """Returns a descriptor for each box in a BGR image."""
    places = np.array([shapes.centres.real, shapes.centres.imag, shapes.sizes_px], np.float32).T
    descriptors = np.empty((len(places), LENGTH), np.int8)
    for start in range(0, len(places), BATCH):
        points = (places[start : start + BATCH] @ PLACEMENT).astype(np.int16).reshape(-1, SAMPLES**2, 2)
        patches = cv2.remap(image, points, np.empty(0), cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        vectors = patches.reshape(len(points), -1).astype(np.float32) @ BASIS
        vectors[:, -1] = BLANK_LEVEL
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        descriptors[start : start + BATCH] = np.rint(vectors * (SCALE / lengths)[:, None])
    return descriptors


def similarity(first: Descriptors, second: Descriptors) -> NDArray[np.float32]:
    """Returns the correlation of each row of `first` with the same row of `second`, from -1 to 1."""
    return np.asarray(np.einsum("ij,ij->i", first.astype(np.float32), second.astype(np.float32)) / SCALE**2)


def best_lookalikes(first: Descriptors, second: Descriptors) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns the rows of `first` and of `second` that are very similar, and each the other's best match."""
    table = first.astype(np.float32) @ second.astype(np.float32).T / SCALE**2
    best = (table == table.max(axis=0)) & (table == table.max(axis=1, keepdims=True))
    rows = np.nonzero((best & (table >= VERY_SIMILAR)).sum(axis=1) == 1)[0]
    return rows, table[rows].argmax(axis=1)
