"""LAMP pruning of whole channels, in blocks that keep every width a multiple of 16."""

import copy
from collections.abc import Iterator, Sequence

import torch
import torch_pruning as tp
from torch import Tensor, nn

from walnut_edge.errors import WalnutError
from walnut_training.nets.blocks import ECA, Conv, Ghost
from walnut_training.nets.network import STRIDE_PX, Network

BLOCK = 16  # Vector kernels work on this many channels at once, so removing fewer saves no time.


class _Widthless(tp.BasePruningFunc):  # type: ignore[misc]
    """ECA has no weights per channel. Left untold, torch-pruning would never prune the layer before it."""

    def prune_out_channels(self, layer: nn.Module, idxs: Sequence[int]) -> nn.Module:
        return layer

    def get_out_channels(self, layer: nn.Module) -> None:
        return None

    prune_in_channels = prune_out_channels
    get_in_channels = get_out_channels


def prune(network: Network, gflops: float, side_px: int) -> Network:
    """A copy that needs at most `gflops` for a square image. It must be fitted again before it is any use."""
    network = copy.deepcopy(network).cpu().eval().requires_grad_()
    example = torch.zeros(1, 3, 2 * STRIDE_PX, 2 * STRIDE_PX)
    graph = tp.DependencyGraph().build_dependency(network, example, customized_pruners={ECA: _Widthless()})
    work = network.operations(side_px)

    blocks, alive = [], {}
    for root, group in _groups(network, graph):
        scores: Tensor = tp.importance.LAMPImportance()(group)
        # LAMP alone levels all widths, so most of its cuts fall on wide layers that cost little.
        saved = sum(work.get(dependency.target.module, 0) for dependency, _ in group) / root.out_channels
        alive[root] = list(range(root.out_channels))
        for channels in scores.argsort().split(BLOCK)[:-1]:
            blocks.append((float(scores[channels].sum()) / saved**0.5, root, channels.tolist()))

    for _, root, channels in sorted(blocks, key=lambda block: block[0]):
        if network.gflops(side_px) <= gflops:
            break
        positions = [alive[root].index(channel) for channel in channels]
        graph.get_pruning_group(root, tp.prune_conv_out_channels, positions).prune()
        alive[root] = [channel for channel in alive[root] if channel not in channels]
    if (least := network.gflops(side_px)) > gflops:
        raise WalnutError(
            f"cannot prune to {gflops:g} GFLOPs: the narrowest this network goes is {least:.3g}"
        )
    return network


def _groups(network: Network, graph: tp.DependencyGraph) -> Iterator[tuple[nn.Conv2d, tp.Group]]:
    """Each set of layers that must lose channels together, with a convolution whose outputs number them."""
    # A Ghost's channels come in pairs, so its group must be numbered by the half that it derives from.
    roots = [block.primary.conv for block in network.modules() if isinstance(block, Ghost)]
    roots += [block.conv for block in network.modules() if isinstance(block, Conv) and block.conv.groups == 1]
    seen = set()
    for root in roots:
        if root not in seen:
            group = graph.get_pruning_group(root, tp.prune_conv_out_channels, list(range(root.out_channels)))
            seen |= {link.target.module for link, _ in group if graph.is_out_channel_pruning_fn(link.handler)}
            yield root, group
