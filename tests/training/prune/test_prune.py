import pytest
import torch

from walnut_edge.errors import WalnutError
from walnut_training.export.onnx_file import export
from walnut_training.nets.attention import ECA
from walnut_training.nets.blocks import Conv
from walnut_training.nets.weights import Model, load_weights, save_weights
from walnut_training.prune.budget import Budget
from walnut_training.prune.channels import prune
from walnut_training.recipes.recipe import Stage
from walnut_training.train.prune_stage import accumulate_gradients, budget_of


def in_gflops(limit):
    return Budget(limit, "GFLOPs", lambda network: network.gflops())


def widths(network):
    return [block.conv.out_channels for block in network.modules() if isinstance(block, Conv)]


@pytest.mark.parametrize(
    ("name", "millions", "gflops"), [("yolov5s", 7.0, 15.8), ("gda", 3.8, 6.1), ("yolov8s", 11.1, 28.4)]
)
def test_networks_are_the_papers_size(untrained, name, millions, gflops):
    network = untrained(name).network
    assert network.parameter_count() / 1e6 == pytest.approx(millions, abs=0.05)
    assert network.gflops() == pytest.approx(gflops, abs=0.06)


@pytest.mark.parametrize("share", [0.3, 0.7])
@pytest.mark.parametrize("name", ["plain", "gda", "yolov5s", "yolov8s"])
def test_a_pruned_network_stays_pruned_through_saving_and_export(untrained, data, tmp_path, name, share):
    model = untrained(name)
    before = widths(model.network)
    budget = share * model.network.gflops()
    pruned = prune(model.network, in_gflops(budget))
    assert 0.5 * budget < pruned.gflops() <= budget
    assert all(width % 16 == 0 for width in widths(pruned))
    assert widths(model.network) == before

    save_weights(Model(pruned, model.spec), tmp_path / "weights")
    loaded = load_weights(tmp_path / "weights")
    assert widths(loaded.network) == widths(pruned)
    assert export(loaded, data, tmp_path / "m.onnx").parameters == pruned.parameter_count()


def test_gda_reaches_the_papers_end_point_and_layers_before_eca_shrink(untrained):
    def before_eca(network):
        blocks = [block for block in network.modules() if isinstance(block, torch.nn.Sequential)]
        return sum(block[-2].conv.out_channels for block in blocks if isinstance(block[-1], ECA))

    network = untrained("gda").network
    pruned = prune(network, in_gflops(2.5))
    assert pruned.parameter_count() <= 1.9e6
    assert 0 < before_eca(pruned) < before_eca(network)


@pytest.mark.parametrize("by", ["lamp", "depgraph", "taylor", "l1"])
def test_dead_channels_go_first(untrained, pool, by):
    network = untrained().network
    stem, after = network.stages[0][:2]
    with torch.no_grad():
        for tensor in (
            stem.conv.weight[::2],
            stem.norm.weight[::2],
            stem.norm.bias[::2],
            after.conv.weight[:, ::2],
        ):
            tensor.zero_()
    stage = Stage(name="s", network="plain", epochs=1, crop_px=64, batch=4)
    budget = in_gflops(network.gflops() - 0.01)
    pruned = prune(network, budget, by, lambda duplicate: accumulate_gradients(duplicate, stage, pool))
    assert widths(pruned)[0] == 16
    image = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(pruned(image), network(image), atol=1e-3, rtol=0)


def test_an_impossible_budget_is_refused(untrained):
    with pytest.raises(WalnutError, match="narrowest"):
        prune(untrained().network, in_gflops(0.001))


def test_pruning_stops_as_soon_as_any_cost_is_met(untrained):
    network = untrained().network
    limit = sum(widths(network)) - 40
    assert (
        limit - 80 < sum(widths(prune(network, Budget(limit, "channels", lambda n: sum(widths(n)))))) <= limit
    )


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_latency_budget_is_measured_on_the_exported_graph(untrained, precision):
    budget = budget_of(Stage(name="s", network="plain", epochs=1, prune_to_ms=2, precision=precision), 96)
    assert (budget.limit, budget.unit) == (2, "ms")
    assert budget.cost(untrained().network) > 0
