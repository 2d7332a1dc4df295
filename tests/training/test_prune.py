import pytest
import torch

from walnut_edge.errors import WalnutError
from walnut_training.export import export
from walnut_training.model import Model, load_weights, save_weights
from walnut_training.nets.blocks import ECA, Conv
from walnut_training.prune import prune


def widths(network):
    return [block.conv.out_channels for block in network.modules() if isinstance(block, Conv)]


@pytest.mark.parametrize(("name", "millions", "gflops"), [("yolov5s", 7.0, 15.8), ("gda", 3.8, 6.1)])
def test_networks_are_the_papers_size(untrained, name, millions, gflops):
    network = untrained(name).network
    assert network.parameter_count() / 1e6 == pytest.approx(millions, abs=0.05)
    assert network.gflops() == pytest.approx(gflops, abs=0.06)


@pytest.mark.parametrize("share", [0.3, 0.7])
@pytest.mark.parametrize("name", ["plain", "gda", "yolov5s"])
def test_a_pruned_network_stays_pruned_through_saving_and_export(untrained, data, tmp_path, name, share):
    model = untrained(name)
    before = widths(model.network)
    budget = share * model.network.gflops()
    pruned = prune(model.network, budget, 640)
    assert 0.5 * budget < pruned.gflops() <= budget
    assert all(width % 16 == 0 for width in widths(pruned))
    assert widths(model.network) == before

    save_weights(Model(pruned, model.origin), tmp_path / "weights")
    loaded = load_weights(tmp_path / "weights")
    assert widths(loaded.network) == widths(pruned)
    assert export(loaded, data, tmp_path / "m.onnx").parameters == pruned.parameter_count()


def test_gda_reaches_the_papers_end_point_and_layers_before_eca_shrink(untrained):
    def before_eca(network):
        blocks = [block for block in network.modules() if isinstance(block, torch.nn.Sequential)]
        return sum(block[-2].conv.out_channels for block in blocks if isinstance(block[-1], ECA))

    network = untrained("gda").network
    pruned = prune(network, 2.5, 640)
    assert pruned.parameter_count() <= 1.9e6
    assert 0 < before_eca(pruned) < before_eca(network)


def test_dead_channels_go_first(untrained):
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
    pruned = prune(network, network.gflops() - 0.01, 640)
    assert widths(pruned)[0] == 16
    image = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(pruned(image), network(image), atol=1e-3, rtol=0)


def test_an_impossible_budget_is_refused(untrained):
    with pytest.raises(WalnutError, match="narrowest"):
        prune(untrained().network, 0.001, 640)
