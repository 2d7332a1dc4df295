import base64
from itertools import islice

import numpy as np
import pytest

from walnut_edge.client import NoResult
from walnut_edge.diagnostics import collect_pairs as collecting
from walnut_edge.errors import WalnutError
from walnut_edge.geometry.pose_table import read_poses


class ScriptedDaemon:
    """Gives a noisy pose each time that it is asked, 20 ms after the last. A picture holds the true x."""

    def __init__(self):
        self.time_s, self.rng = 0.0, np.random.default_rng(0)

    def request(self, _method, path):
        # It rests, pauses too briefly, creeps at 1 cm/s, and rests again.
        x_m = np.interp(self.time_s, (0, 4, 5, 5.8, 6, 11, 12), (0.1, 0.1, 0.2, 0.2, 0.3, 0.35, 0.5))
        if path != "/v1/poses":
            if self.time_s < 1.5:
                raise NoResult("stale", "the newest frame is too old")
            return {"jpeg_base64": base64.b64encode(str(x_m).encode())}
        self.time_s += 0.02
        translation_m = self.rng.normal((x_m, 0, 0), 0.001)
        return {
            "newest": {"time_s": self.time_s, "translation_m": translation_m, "rotation_xyzw": (0, 0, 0, 1)}
        }


def test_one_pair_is_saved_at_each_rest_with_the_noise_averaged(tmp_path, monkeypatch):
    monkeypatch.setattr(collecting, "POLL_S", 0)
    table = tmp_path / "new" / "poses.csv"
    pictures = list(islice(collecting.collect_pairs(ScriptedDaemon(), table), 2))
    rows = read_poses(table)
    assert [picture.read_text() for picture in pictures] == ["0.1", "0.5"]
    assert [row.image for row in rows] == [picture.name for picture in pictures]
    np.testing.assert_allclose(
        [row.flange.translation_m for row in rows], [(0.1, 0, 0), (0.5, 0, 0)], atol=5e-4
    )
    with pytest.raises(WalnutError, match="give a new folder"):
        next(collecting.collect_pairs(ScriptedDaemon(), table))
