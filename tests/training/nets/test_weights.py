import torch

from walnut_training.nets.weights import load_weights, save_weights
from walnut_training.recipes.recipe import Stage
from walnut_training.train.start import starting_model


def grown(start, **variant):
    stage = Stage(name="s", start="earlier", variant=variant, epochs=1)
    return starting_model(stage, start, start.spec.classes, 96)


def test_a_widened_network_starts_with_the_same_outputs(untrained):
    start, images = untrained(width_16=48), torch.rand(1, 3, 64, 64)
    wider = grown(start, width_16=64).network.eval()
    assert wider.parameter_count() > start.network.parameter_count()
    torch.testing.assert_close(wider(images), start.network(images), atol=1e-4, rtol=1e-3)


def test_a_grown_network_is_rebuilt_from_its_file(untrained, tmp_path):
    model = grown(untrained(width_8=32), neck="pan", sppf=True)
    save_weights(model, tmp_path / "weights")
    loaded = load_weights(tmp_path / "weights")
    assert loaded.spec.variant == {"width_8": 32, "neck": "pan", "sppf": True}
    assert loaded.network.parameter_count() == model.network.parameter_count()
