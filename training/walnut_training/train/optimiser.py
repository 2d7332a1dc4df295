"""The optimisers that a stage can name, behind one interface, with their learning-rate schedule."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from walnut_training.nets.blocks import Conv
from walnut_training.nets.dyhead import DeformableConv
from walnut_training.train.precision import has_bfloat16

WARM_UP_STEPS = 100
COOL_DOWN = 0.7  # The rate holds, then falls linearly over this last share of the steps.
BLOCK_ROWS = 64


@dataclass(frozen=True)
class OptimiserSettings:
    """The stage keys of the same names."""

    optimiser: str
    learning_rate: float
    final_rate_share: float
    momentum: float
    weight_decay: float


def orthogonalise(updates: Tensor) -> Tensor:
    """Muon's step for a stack of weight updates: push each one's singular values towards 1.

    The result is scaled to AdamW's usual size. torch.optim.Muon takes only matrices, one at a time, and
    always uses bfloat16, which many CPUs emulate ten times slower.
    """
    rows = updates.shape[1]
    # The cost grows with the square of the rows, so wide layers are treated a block at a time.
    block_rows = BLOCK_ROWS if rows > 2 * BLOCK_ROWS and rows % BLOCK_ROWS == 0 else rows
    x = updates.reshape(-1, block_rows, updates[0, 0].numel())
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    tall = x.shape[1] > x.shape[2]
    x = (x.mT if tall else x).to(torch.bfloat16 if has_bfloat16(x.device) else torch.float32)
    for _ in range(5):  # Newton-Schulz iteration
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if tall else x).float().reshape(updates.shape) * (0.2 * max(x.shape[1:]) ** 0.5)


class Optimiser:
    """Updates a network's weights. `muon` uses Muon for dense hidden convolutions, and AdamW elsewhere."""

    def __init__(self, network: nn.Module, settings: OptimiserSettings) -> None:
        self._network, self._settings = network, settings
        convs = [block.conv for block in network.modules() if isinstance(block, Conv)]
        convs += [block for block in network.modules() if isinstance(block, DeformableConv)]
        # Muon is for hidden layers, so the first convolution is left out.
        dense = [conv.weight for conv in convs[1:] if conv.groups == 1 and settings.optimiser == "muon"]
        self._velocity: dict[Tensor, Tensor] = {weight: torch.zeros_like(weight) for weight in dense}
        self._same_shapes: dict[torch.Size, list[Tensor]] = {}  # These are orthogonalised together.
        for weight in dense:
            self._same_shapes.setdefault(weight.shape, []).append(weight)
        rest = [parameter for parameter in network.parameters() if parameter not in self._velocity]
        groups = [
            {"params": [p for p in rest if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0.0},
        ]
        device = next(network.parameters()).device
        # A CUDA graph reads the rate from the GPU's memory. It would keep a number for ever.
        on_gpu = device.type == "cuda"
        self._rate: Tensor | float = torch.zeros((), device=device) if on_gpu else 0.0
        self._rest: torch.optim.Optimizer
        if settings.optimiser == "sgd":
            self._rest = torch.optim.SGD(
                groups, momentum=settings.momentum, nesterov=True, fused=on_gpu or None
            )
        else:
            adam = torch.optim.Adamax if settings.optimiser == "adamax" else torch.optim.AdamW
            self._rest = adam(groups, betas=(settings.momentum, 0.99), foreach=True, capturable=on_gpu)

    def set_rate(self, step: int, steps: int) -> None:
        """Follows the learning-rate schedule."""
        settings = self._settings
        warm_up = (step + 1) / min(WARM_UP_STEPS, steps / 10)
        cool_down = (
            settings.final_rate_share + (1 - settings.final_rate_share) * (1 - step / steps) / COOL_DOWN
        )
        rate = settings.learning_rate * min(warm_up, 1, cool_down)
        self._rate = self._rate.fill_(rate) if isinstance(self._rate, Tensor) else rate
        for group in self._rest.param_groups:
            group["lr"] = self._rate

    @torch.no_grad()
    def step(self) -> None:
        """Applies and clears the gradients."""
        settings, rate = self._settings, self._rate
        nn.utils.clip_grad_norm_(self._network.parameters(), 10.0, foreach=True)
        self._rest.step()
        decay = 1 - rate * settings.weight_decay
        for weights in self._same_shapes.values():
            updates = []
            for weight in weights:
                assert weight.grad is not None
                velocity = self._velocity[weight].lerp_(weight.grad, 1 - settings.momentum)
                updates.append(weight.grad.lerp(velocity, settings.momentum))
            for weight, update in zip(weights, orthogonalise(torch.stack(updates)) * rate, strict=True):
                weight.mul_(decay).sub_(update)
        self._network.zero_grad()

    def state(self) -> dict[str, Tensor]:
        state = {}
        for name, parameter in self._network.named_parameters():
            if parameter in self._velocity:
                state[f"{name}:velocity"] = self._velocity[parameter]
            state |= {f"{name}:{key}": value for key, value in self._rest.state.get(parameter, {}).items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        for entry, saved in state.items():
            name, key = entry.split(":")
            parameter = self._network.get_parameter(name)
            value = torch.empty_like(parameter).copy_(saved) if saved.ndim else saved.to(parameter.device)
            if key == "velocity":
                self._velocity[parameter] = value
            else:
                self._rest.state[parameter][key] = value
