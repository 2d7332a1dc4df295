"""Pruning of whole channels, in blocks that keep every width a multiple of 16."""

import copy
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

import torch
import torch_pruning as tp
from torch import Tensor, nn

from walnut_edge.errors import WalnutError
from walnut_training.nets.attention import ECA
from walnut_training.nets.blocks import Conv, Ghost
from walnut_training.nets.network import STRIDE_PX, Network
from walnut_training.prune.budget import Budget
from walnut_training.recipes.recipe import PruneBy

BLOCK = 16  # Vector kernels work on this many channels at once, so removing fewer saves no time.


class _NoOpPruner(tp.BasePruningFunc):  # type: ignore[misc]
    """Tells torch-pruning that ECA has no weights per channel. Otherwise it never prunes the layer before."""

    def prune_out_channels(self, layer: nn.Module, idxs: Sequence[int]) -> nn.Module:
        return layer

    def get_out_channels(self, layer: nn.Module) -> None:
        return None

    prune_in_channels = prune_out_channels
    get_in_channels = get_out_channels


Block = tuple[str, list[int]]  # a convolution's name, and some of its output channels


def prune(
    network: Network, budget: Budget, by: PruneBy = "lamp", backward: Callable[[Network], None] | None = None
) -> Network:
    """Returns a pruned copy that is within the budget. It must be trained again before it is any use.

    `backward` leaves the loss's gradients in a network, which `taylor` ranks by.
    """
    blocks = _least_important_first(network, by, backward)
    count = bisect_left(
        range(len(blocks)),
        True,
        key=lambda n: budget.cost(_remove_blocks(network, blocks[:n])) <= budget.limit,
    )
    if count == len(blocks):
        check_reach(network, budget)
    return _remove_blocks(network, blocks[:count])


def check_reach(network: Network, budget: Budget) -> None:
    """Raises an error if the network is over the budget even at its narrowest."""
    if (least := budget.cost(_remove_blocks(network, _least_important_first(network, "l1")))) > budget.limit:
        raise WalnutError(
            f"cannot prune to {budget.limit:g} {budget.unit}: the narrowest this network goes is {least:.3g}"
        )


def _least_important_first(
    network: Network, by: PruneBy, backward: Callable[[Network], None] | None = None
) -> list[Block]:
    """Ranks the blocks of channels that may be removed. Each layer keeps its most important block."""
    network, graph = _traced(network)
    if by == "taylor":
        assert backward
        backward(network)
    importance = {
        "lamp": tp.importance.LAMPImportance(),
        "depgraph": tp.importance.GroupMagnitudeImportance(p=2),  # of all the weights that go with a channel
        "taylor": tp.importance.GroupTaylorImportance(),
        "l1": tp.importance.GroupMagnitudeImportance(p=1, group_reduction="first"),  # of its own filter
    }[by]
    work, names = network.operations(STRIDE_PX), {module: name for name, module in network.named_modules()}
    ranked = []
    for root, group in _groups(network, graph):
        scores: Tensor = importance(group)
        # Divide by the work saved: importance alone would mostly cut wide layers that cost little.
        saved = sum(work.get(dependency.target.module, 0) for dependency, _ in group) / root.out_channels
        for channels in scores.argsort().split(BLOCK)[:-1]:
            ranked.append((float(scores[channels].sum()) / saved**0.5, names[root], channels.tolist()))
    return [(name, channels) for _, name, channels in sorted(ranked, key=lambda block: block[0])]


def _remove_blocks(network: Network, blocks: Sequence[Block]) -> Network:
    network, graph = _traced(network)
    for name in dict.fromkeys(name for name, _ in blocks):
        channels = [channel for owner, some in blocks if owner == name for channel in some]
        graph.get_pruning_group(network.get_submodule(name), tp.prune_conv_out_channels, channels).prune()
    return network


def _traced(network: Network) -> tuple[Network, tp.DependencyGraph]:
    """Returns a copy of the network, and its dependency graph."""
    network = copy.deepcopy(network).cpu().eval().requires_grad_()
    example = torch.zeros(1, 3, 2 * STRIDE_PX, 2 * STRIDE_PX)
    return network, tp.DependencyGraph().build_dependency(
        network, example, customized_pruners={ECA: _NoOpPruner()}
    )


def _groups(network: Network, graph: tp.DependencyGraph) -> Iterator[tuple[nn.Conv2d, tp.Group]]:
    """Yields each group of layers that lose channels together, and the convolution that indexes them."""
    # A Ghost's channels come in pairs, so its group must be numbered by the half that it derives from.
    roots = [block.primary.conv for block in network.modules() if isinstance(block, Ghost)]
    roots += [block.conv for block in network.modules() if isinstance(block, Conv) and block.conv.groups == 1]
    seen = set()
    for root in roots:
        if root not in seen:
            group = graph.get_pruning_group(root, tp.prune_conv_out_channels, list(range(root.out_channels)))
            seen |= {link.target.module for link, _ in group if graph.is_out_channel_pruning_fn(link.handler)}
            yield root, group
