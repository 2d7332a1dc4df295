"""Building blocks. Only `FasterBlock` splits a tensor by channel, which channel pruning cannot follow."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Activation = Callable[[], nn.Module]


def concat(maps: Sequence[Tensor]) -> Tensor:
    """Joins feature maps by channel.

    Each map's gradient is a slice of the whole, on which batch norm is several times slower, so it is copied.
    """
    for x in maps:
        if x.requires_grad and x.is_cpu:
            x.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
    return torch.cat(list(maps), 1)


class Conv(nn.Module):
    """Convolution, batch norm, activation. Output sides are the input's divided by the stride."""

    def __init__(
        self,
        c_in: int,
        c_out: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        act: Activation = nn.ReLU,
    ) -> None:
        super().__init__()
        padding = (kernel - stride + 1) // 2
        self.conv = nn.Conv2d(c_in, c_out, kernel, stride, padding, groups=groups, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(c_out, momentum=0.03)
        self.act = act()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.norm(self.conv(x)))

    def fuse(self) -> None:
        """Fold the batch norm into the convolution, for inference."""
        assert isinstance(self.norm, nn.BatchNorm2d)
        self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class RepConv(Conv):
    """A 3x3 convolution that trains with a skip connection and runs without one."""

    def __init__(self, channels: int, act: Activation = nn.ReLU) -> None:
        super().__init__(channels, channels, 3, act=act)
        self.skip = True

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.conv(x))
        return self.act(y + x if self.skip else y)

    def fuse(self) -> None:
        super().fuse()
        self.conv.weight.data[:, :, 1, 1].diagonal().add_(1)
        self.skip = False


class StridedDepthwise(Conv):
    """Stays in float32 on a CPU, where its backward pass in bfloat16 has no fast kernel."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            y = self.conv(x.float() if x.is_cpu else x)
        return self.act(self.norm(y.to(x.dtype)))


def depthwise(channels: int, kernel: int = 3, stride: int = 1, act: Activation = nn.ReLU) -> Conv:
    return (StridedDepthwise if stride > 1 else Conv)(channels, channels, kernel, stride, channels, act)


class Ghost(nn.Module):
    """Half the channels come from a 1x1 convolution, and the rest cheaply from those."""

    def __init__(self, c_in: int, c_out: int, act: Activation = nn.ReLU) -> None:
        super().__init__()
        self.primary = Conv(c_in, c_out // 2, act=act)
        self.cheap = depthwise(c_out // 2, act=act)

    def forward(self, x: Tensor) -> Tensor:
        y = self.primary(x)
        return concat([y, self.cheap(y)])


class GhostBottleneck(nn.Module):
    """Expand, halve the sides if `stride` is 2, project, and add the input."""

    def __init__(self, c_in: int, hidden: int, c_out: int, stride: int = 1) -> None:
        super().__init__()
        self.expand = Ghost(c_in, hidden)
        self.shrink = depthwise(hidden, 3, stride, nn.Identity) if stride > 1 else nn.Identity()
        self.project = Ghost(hidden, c_out, nn.Identity)
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1:
            self.shortcut = nn.Sequential(
                depthwise(c_in, 3, stride, nn.Identity), Conv(c_in, c_out, act=nn.Identity)
            )

    def forward(self, x: Tensor) -> Tensor:
        return self.project(self.shrink(self.expand(x))) + self.shortcut(x)


class Residual(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


def double_conv(c_in: int, c_out: int | None = None) -> nn.Module:
    """YOLOv8's bottleneck, and each tower of its head."""
    c_out = c_out or c_in
    return nn.Sequential(Conv(c_in, c_out, 3, act=nn.SiLU), Conv(c_out, c_out, 3, act=nn.SiLU))


class FasterBlock(nn.Module):
    """FasterNet's: a 3x3 convolution of a quarter of the channels, then two 1x1 convolutions of them all."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.part = channels // 4
        self.partial = nn.Conv2d(self.part, self.part, 3, padding=1, bias=False)
        self.mix = nn.Sequential(Conv(channels, 2 * channels), Conv(2 * channels, channels, act=nn.Identity))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mix(torch.cat([self.partial(x[:, : self.part]), x[:, self.part :]], 1))


class Bottleneck(nn.Module):
    """YOLOv5's: 1x1 then 3x3."""

    def __init__(self, channels: int, residual: bool = False) -> None:
        super().__init__()
        self.body = nn.Sequential(
            Conv(channels, channels, act=nn.SiLU), Conv(channels, channels, 3, act=nn.SiLU)
        )
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.residual else self.body(x)


class C3(nn.Module):
    """A cross-stage block: half the width goes through `depth` inner blocks, and half goes round them."""

    def __init__(
        self, c_in: int, c_out: int, inner: Callable[[int], nn.Module], act: Activation, depth: int = 1
    ) -> None:
        super().__init__()
        half = c_out // 2
        self.through = nn.Sequential(Conv(c_in, half, act=act), *(inner(half) for _ in range(depth)))
        self.around = Conv(c_in, half, act=act)
        self.merge = Conv(2 * half, c_out, act=act)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(concat([self.through(x), self.around(x)]))


class C2f(nn.Module):
    """Like C3, but the output of every inner block reaches the merge."""

    def __init__(self, c_in: int, c_out: int, inner: Callable[[int], nn.Module], depth: int = 1) -> None:
        super().__init__()
        half = c_out // 2
        self.around, self.through = Conv(c_in, half, act=nn.SiLU), Conv(c_in, half, act=nn.SiLU)
        self.inner = nn.ModuleList(inner(half) for _ in range(depth))
        self.merge = Conv((2 + depth) * half, c_out, act=nn.SiLU)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.around(x), self.through(x)]
        for block in self.inner:
            maps.append(block(maps[-1]))
        return self.merge(concat(maps))


class SPPF(nn.Module):
    """Three max pools in a row widen the receptive field for almost no arithmetic."""

    def __init__(self, c_in: int, c_out: int, act: Activation) -> None:
        super().__init__()
        self.reduce = Conv(c_in, c_in // 2, act=act)
        self.pool = nn.MaxPool2d(5, 1, 2)
        self.merge = Conv(c_in // 2 * 4, c_out, act=act)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.reduce(x)]
        for _ in range(3):
            maps.append(self.pool(maps[-1]))
        return self.merge(concat(maps))
