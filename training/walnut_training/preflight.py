"""Refuses at the start what would otherwise stop a late stage, hours into a run."""

from walnut_edge.errors import WalnutError
from walnut_training.model import build, find_weights, load_weights
from walnut_training.nets.network import Network
from walnut_training.prune import prune
from walnut_training.recipe import Recipe


def check_recipe(recipe: Recipe, classes: tuple[str, ...]) -> dict[str, Network]:
    """Builds each stage's network without fitting any."""
    networks: dict[str, Network] = {}

    def known(name: str) -> Network:
        if name in networks:
            return networks[name]
        model = load_weights(find_weights(name))
        if model.origin.classes != classes:
            raise WalnutError(
                f"{name} finds {', '.join(model.origin.classes)}, but the data has {', '.join(classes)}: "
                "relabel the data, or train a `network` from random weights"
            )
        return model.network

    for stage in recipe.stages:
        network = build(stage.network, len(classes)) if stage.network else known(str(stage.start))
        if stage.distil and known(stage.distil.teacher).levels != network.levels:
            raise WalnutError(f"stage {stage.name}: its teacher {stage.distil.teacher} has a different head")
        if stage.augment.rendered and len(classes) > 1:
            raise WalnutError(
                f"stage {stage.name}: rendered scenes have one class, so set augment.rendered = 0"
            )
        if stage.prune_to_gflops:
            if (gflops := network.gflops(recipe.input_px)) <= stage.prune_to_gflops:
                raise WalnutError(f"stage {stage.name}: nothing to prune, at {gflops:.3g} GFLOPs already")
            network = prune(network, stage.prune_to_gflops, recipe.input_px)
        networks[stage.name] = network
    return networks
