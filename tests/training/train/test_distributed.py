"""Two CPU processes under torchrun."""

import os
import subprocess
import sys

from safetensors.torch import load_file

from walnut_edge import Detector

RECIPE = """
input_px = 96
defaults = { crop_px = 64, checks = 2, augment = { fruit_px = [12, 48], rendered = 0 } }
stages = [
    { name = "wide", network = "plain", epochs = 50 },
    { name = "narrow", start = "wide", prune_to_gflops = 0.03, distil.teacher = "wide", epochs = 40 },
]
"""
# `walnut`, which also keeps each process's last weights and the steps whose crops it drew.
PROGRAM = """
import os, sys, torch
from safetensors.torch import save_file
from walnut_edge.cli import main
from walnut_training.data import loader
from walnut_training.train import fit

epoch, cut_crops, steps, rank = fit.Fit._epoch, loader.cut_crops, [], os.environ["RANK"]

def drawn(pool, settings, step):
    steps.append((step, settings.size))
    return cut_crops(pool, settings, step)

def kept(self, number, *rest):
    losses = epoch(self, number, *rest)
    if self._stage.name == "narrow" and number == 30 and not os.path.exists(f"killed{rank}"):
        open(f"killed{rank}", "w").close()
        torch.distributed.barrier()
        os._exit(1)
    weights = torch.nn.utils.parameters_to_vector(p.contiguous() for p in self._network.parameters())
    save_file({"weights": weights, "steps": torch.tensor(steps)}, f"rank{rank}")
    return losses

fit.Fit._epoch, loader.cut_crops, fit.SAVE_EVERY_S = kept, drawn, 0
sys.exit(main([*sys.argv[1:], "--out", f"out{rank}"]))
"""


def test_two_processes_with_no_shared_folder_fit_one_model_and_resume(discs, tmp_path):
    (tmp_path / "distributed.toml").write_text(RECIPE)
    (tmp_path / "program.py").write_text(PROGRAM)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, "program.py", "train", "distributed.toml", "--data", discs]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    killed, resumed = (
        subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        for _ in range(2)
    )
    assert killed.returncode and (tmp_path / "killed0").exists(), killed.stderr
    assert resumed.returncode == 0, resumed.stderr

    first, second = (load_file(tmp_path / f"rank{rank}") for rank in (0, 1))
    assert first["weights"].equal(second["weights"])
    assert (first["steps"][0].tolist(), second["steps"][0].tolist()) == ([116, 8], [117, 8])
    assert Detector(tmp_path / "out0/narrow/narrow.onnx").info.accuracy.map50 > 70
    assert not (tmp_path / "out1/narrow").exists()
