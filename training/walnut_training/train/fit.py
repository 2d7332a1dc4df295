"""The training loop."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from walnut_edge.common.progress import with_progress
from walnut_edge.detect.contract import Accuracy
from walnut_edge.errors import WalnutError
from walnut_training.data.batches import BatchSettings
from walnut_training.data.loader import default_workers, load_batches
from walnut_training.data.pool import Pool
from walnut_training.nets.network import Network
from walnut_training.nets.weights import load_pruned_state, to_device
from walnut_training.recipes.recipe import Stage
from walnut_training.train import distributed
from walnut_training.train.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from walnut_training.train.cuda_graph import GraphedStep, Step
from walnut_training.train.distillation import TeacherTargets, feature_loss, logit_loss
from walnut_training.train.ema import Ema
from walnut_training.train.history import Epoch, History
from walnut_training.train.loss import DetectionLoss
from walnut_training.train.optimiser import Optimiser, OptimiserSettings
from walnut_training.train.precision import AutocastForward
from walnut_training.train.rehearsal import RehearsalLoss, freeze_norms, rehearsed_batches

SAVE_EVERY_S = 30
PRINT_EVERY_S = 2


class Fit:
    """Trains one stage's network, resuming from `checkpoint` if that file exists."""

    def __init__(
        self, network: Network, teacher: Network | None, stage: Stage, pool: Pool, checkpoint: Path
    ) -> None:
        self._stage, self._pool, self._checkpoint = stage, pool, checkpoint
        self._steps_per_epoch = math.ceil(pool.photographs / stage.batch)
        self._batch_settings = replace(BatchSettings.of(stage), size=stage.batch // distributed.world_size())
        self._network, average = copy.deepcopy(network), copy.deepcopy(network)
        saved = load_checkpoint(checkpoint) if checkpoint.exists() else None
        if saved:
            if saved.network.keys() != network.state_dict().keys():
                raise WalnutError(
                    f"{checkpoint} holds another network than the one that {stage.name} now starts from: "
                    "choose another --out"
                )
            load_pruned_state(self._network, saved.network)
            load_pruned_state(average, saved.average)
        self.history = saved.history if saved else History()

        device = pool.device
        self._student: nn.Module = AutocastForward(self._network, device).train()
        if distributed.world_size() > 1:
            self._student = DistributedDataParallel(self._student)
        self.ema = Ema(self._network, to_device(average, device).eval())
        self._teacher = AutocastForward(teacher.fused(), device) if teacher else None
        self._teacher_targets = TeacherTargets(
            (teacher or network).levels, network.levels, stage.crop_px, device
        )
        self._loss = DetectionLoss(network.levels, stage.crop_px, device, stage.iou_alpha, stage.assignment)
        self._rehearsal = stage.rehearsal and RehearsalLoss(network, stage.rehearsal, self._loss.priors)
        if stage.rehearsal:
            freeze_norms(self._network)
        settings = stage.model_dump(include={field.name for field in fields(OptimiserSettings)})
        self._optimiser = Optimiser(self._network, OptimiserSettings(**settings))
        if saved:
            self._optimiser.restore(saved.optimiser)

    def run(self, score: Callable[[Network], Accuracy | None]) -> None:
        """Train to the stage's last epoch, calling `score` at each check before the end."""
        stage, epochs = self._stage, self.history.epochs
        checks = {stage.epochs * check // stage.checks for check in range(1, stage.checks)}
        saved_at = printed_at = time.monotonic()
        for number, losses, seconds in self._epochs():
            epochs.append(
                Epoch(
                    losses=losses,
                    seconds=seconds,
                    accuracy=score(self.ema.network) if number in checks else None,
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
        for _ in self._epochs():
            pass

    def _epochs(self) -> Iterator[tuple[int, dict[str, float], float]]:
        """Trains each remaining epoch, and yields its number, its mean losses and its time in seconds."""
        stage, device, done = self._stage, self._pool.device, len(self.history.epochs)
        processes = distributed.world_size()
        first, end = (epoch * self._steps_per_epoch * processes for epoch in (done, stage.epochs))
        draws = range(first + distributed.rank(), end, processes)
        learn = GraphedStep(self._learn) if device.type == "cuda" and processes == 1 else self._learn
        if stage.rehearsal:
            batches = rehearsed_batches(self._pool, self._batch_settings, draws, stage.rehearsal)
        else:
            batches = load_batches(self._pool, self._batch_settings, draws, default_workers(device))
        with closing(batches):
            for number in range(done + 1, stage.epochs + 1):
                started = time.monotonic()
                losses = self._epoch(number, batches, learn)
                yield number, losses, time.monotonic() - started

    def _epoch(self, number: int, batches: Iterator[tuple[Tensor, Tensor]], learn: Step) -> dict[str, float]:
        steps = range((number - 1) * self._steps_per_epoch, number * self._steps_per_epoch)
        step_losses = []
        for step in steps if distributed.rank() else with_progress(steps, self._stage.name, "step"):
            self._optimiser.set_rate(step, self._stage.epochs * self._steps_per_epoch)
            step_losses.append(learn(*next(batches)))
            self.ema.update(step)
        losses = {
            name: float(torch.stack([terms[name] for terms in step_losses]).mean()) for name in step_losses[0]
        }
        if not all(map(math.isfinite, losses.values())):
            raise WalnutError(f"stage {self._stage.name} diverged in epoch {number}: lower its learning_rate")
        return losses

    def _learn(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Takes one optimiser step, and returns the loss's terms."""
        stage = self._stage
        outputs, features = self._student(images)
        labelled = len(images) - (stage.rehearsal.crops if stage.rehearsal else 0)
        terms = self._loss(outputs[0][:labelled], outputs[1][:labelled], targets)
        if self._rehearsal:
            terms["rehearsal"] = self._rehearsal(images, outputs)
        if self._teacher and stage.distil:
            teacher_outputs, teacher_features = self._teacher(images)
            if stage.distil.kind == "logit":
                term = logit_loss(
                    outputs,
                    self._teacher_targets(*teacher_outputs),
                    self._loss.priors,
                    stage.distil.temperature,
                )
            else:
                term = feature_loss(features, teacher_features)
            terms["distil"] = stage.distil.weight * term
        torch.autograd.backward(list(terms.values()))
        self._optimiser.step()
        return {name: term.detach() for name, term in terms.items()}

    def _save(self) -> None:
        states = self._network.state_dict(), self.ema.network.state_dict(), self._optimiser.state()
        save_checkpoint(Checkpoint(*states, self.history), self._checkpoint)
