"""The model that a stage starts from."""

from pydantic import ValidationError

from walnut_edge.common.validation import first_fault
from walnut_edge.errors import WalnutError
from walnut_training.nets.weights import Model, ModelSpec, build_model, transfer_weights
from walnut_training.recipes.recipe import Stage


def starting_model(
    stage: Stage, start: Model | None, classes: tuple[str, ...], input_px: int, training_data: str = ""
) -> Model:
    """Returns a stage's model before any pruning.

    Without `start` its weights are random. With a `variant`, it is built anew and takes what weights fit.
    """
    named = start.spec if start else stage
    assert named.network
    spec = ModelSpec(
        network=named.network,
        variant={**named.variant, **stage.variant},
        classes=classes,
        input_px=input_px,
        fruit_px=stage.augment.fruit_px,
        training_data=training_data,
    )
    if start and not stage.variant:
        return Model(start.network, spec)
    try:
        model = build_model(spec)
    except ValidationError as error:
        raise WalnutError(f"variant of {spec.network}: {first_fault(error)}") from None
    if start:
        transfer_weights(start.network, model.network)
    return model
