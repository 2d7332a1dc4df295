"""The one fit loop."""

import copy
import math
import time
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from walnut_edge.common.files import write_whole
from walnut_edge.detect.contract import METADATA_KEY, Accuracy
from walnut_edge.errors import WalnutError
from walnut_training.data.batches import make_batch
from walnut_training.data.pool import Pool
from walnut_training.nets.network import Network
from walnut_training.nets.weights import adopt, read_tensors, to_device
from walnut_training.recipes.recipe import Stage
from walnut_training.train import distributed
from walnut_training.train.distillation import Lesson, feature_loss, logit_loss
from walnut_training.train.history import Epoch, History
from walnut_training.train.loss import DetectionLoss
from walnut_training.train.optimiser import Optimiser

SAVE_EVERY_S = 30
PRINT_EVERY_S = 2
AVERAGE_SHARE = 0.03  # The weights kept are a moving average over about this share of the steps so far.


class _Seen(nn.Module):
    """A network's outputs in float32 and the features behind them. It runs in bfloat16 if that is faster."""

    def __init__(self, network: Network, device: torch.device) -> None:
        super().__init__()
        self.network, self._bfloat16 = to_device(network, device), _has_bfloat16(device)

    def forward(self, images: Tensor) -> tuple[tuple[Tensor, Tensor], list[Tensor]]:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self._bfloat16):
            features = self.network.features(images)
            logits, offsets = self.network.head(features)
        return (logits.float(), offsets.float()), features


class Fit:
    """One stage's training. It carries on from `checkpoint` if that file exists."""

    def __init__(
        self, network: Network, teacher: Network | None, stage: Stage, pool: Pool, checkpoint: Path
    ) -> None:
        self._stage, self._pool, self._checkpoint = stage, pool, checkpoint
        self._steps_an_epoch = math.ceil(pool.photographs / stage.batch)
        self.history = History()
        self._network, self.average = copy.deepcopy(network), copy.deepcopy(network)
        saved: dict[str, Tensor] = {}
        if checkpoint.exists():
            saved, history = read_tensors(checkpoint)
            self.history = History.model_validate_json(history)
            adopt(self._network, _under("network", saved))
            adopt(self.average, _under("average", saved))
        self._student: nn.Module = _Seen(self._network, pool.device).train()
        if distributed.size() > 1:
            self._student = DistributedDataParallel(self._student)
        self._share = stage.model_copy(update={"batch": stage.batch // distributed.size()})
        to_device(self.average, pool.device).eval()
        self._teacher = _Seen(teacher.fused(), pool.device) if teacher else None
        self._lesson = Lesson((teacher or network).levels, network.levels, stage.crop_px, pool.device)
        self._optimiser = Optimiser(self._network, stage)
        self._optimiser.restore(_under("optimiser", saved))
        self._loss = DetectionLoss(network.levels, stage, pool.device)

    def run(self, score: Callable[[Network], Accuracy | None]) -> None:
        """Train to the stage's last epoch, calling `score` at each check before the end."""
        stage, epochs = self._stage, self.history.epochs
        checks = {stage.epochs * check // stage.checks for check in range(1, stage.checks)}
        saved_at = printed_at = time.monotonic()
        for number in range(len(epochs) + 1, stage.epochs + 1):
            started = time.monotonic()
            losses = self._epoch(number)
            seconds = time.monotonic() - started
            epochs.append(
                Epoch(
                    losses=losses, seconds=seconds, accuracy=score(self.average) if number in checks else None
                )
            )
            if time.monotonic() - printed_at > PRINT_EVERY_S or number in {*checks, stage.epochs}:
                print(
                    f"{stage.name} {number}/{stage.epochs}  {self.history.progress(stage.epochs)}", flush=True
                )
                printed_at = time.monotonic()
            if time.monotonic() - saved_at > SAVE_EVERY_S or number == stage.epochs:
                self._save()
                saved_at = time.monotonic()

    def follow(self) -> None:
        """Take the same steps as the process that calls `run`, on other crops."""
        for number in range(len(self.history.epochs) + 1, self._stage.epochs + 1):
            self._epoch(number)

    def _epoch(self, number: int) -> dict[str, float]:
        steps = range((number - 1) * self._steps_an_epoch, number * self._steps_an_epoch)
        shown = tqdm(
            steps, self._stage.name, leave=False, delay=1, disable=True if distributed.rank() else None
        )
        seen = [self._step(step) for step in shown]
        losses = {name: float(torch.stack([terms[name] for terms in seen]).mean()) for name in seen[0]}
        if not all(map(math.isfinite, losses.values())):
            raise WalnutError(f"stage {self._stage.name} diverged in epoch {number}: lower its learning_rate")
        return losses

    def _step(self, step: int) -> dict[str, Tensor]:
        stage = self._stage
        images, targets = make_batch(self._pool, self._share, step * distributed.size() + distributed.rank())
        outputs, features = self._student(images)
        terms = self._loss(outputs[0], outputs[1], targets)
        if self._teacher and stage.distil:
            taught, taught_features = self._teacher(images)
            if stage.distil.kind == "logit":
                term = logit_loss(outputs, self._lesson(*taught), self._loss.priors, stage.distil.temperature)
            else:
                term = feature_loss(features, taught_features)
            terms["distil"] = stage.distil.weight * term
        torch.autograd.backward(list(terms.values()))
        self._optimiser.step(step, stage.epochs * self._steps_an_epoch)
        with torch.no_grad():
            torch._foreach_lerp_(
                _floats(self.average), _floats(self._network), 1 / (1 + AVERAGE_SHARE * step)
            )
        return {name: term.detach() for name, term in terms.items()}

    def _save(self) -> None:
        parts = {
            "network": self._network.state_dict(),
            "average": self.average.state_dict(),
            "optimiser": self._optimiser.state(),
        }
        tensors = {
            f"{part}/{name}": t.contiguous() for part, state in parts.items() for name, t in state.items()
        }
        write_whole(
            self._checkpoint, safetensors.torch.save(tensors, {METADATA_KEY: self.history.model_dump_json()})
        )


@torch.no_grad()
def blended(tuned: Network, start: Network, share: float) -> Network:
    """A copy moved part of the way back, which undoes some of what was learnt by heart from few pictures."""
    twin = copy.deepcopy(tuned)
    for own, earlier in zip(_floats(twin), _floats(start), strict=True):
        own.lerp_(earlier.to(own), share)
    return twin


def _under(part: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(f"{part}/"): t for name, t in tensors.items() if name.startswith(f"{part}/")}


def _floats(network: Network) -> list[Tensor]:
    return [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point()]


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, it is over ten times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())
