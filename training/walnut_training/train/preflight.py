"""Refuses at the start what would otherwise stop a late stage, hours into a run."""

from collections.abc import Collection

from walnut_edge.errors import WalnutError
from walnut_training.nets.weights import Model, find_weights, load_for, read_spec
from walnut_training.prune.channels import check_reach
from walnut_training.recipes.recipe import Recipe
from walnut_training.train import distributed
from walnut_training.train.distillation import can_teach
from walnut_training.train.prune_stage import budget_of
from walnut_training.train.start import starting_model


def check_recipe(recipe: Recipe, classes: tuple[str, ...], started: Collection[str] = ()) -> None:
    """Builds each stage's network, and raises an error if the stage could not run.

    The pruning budgets of `started` stages are not checked again.
    """
    models: dict[str, Model] = {}
    pruned_to: dict[str, dict[str, float]] = {}  # by stage and unit: the budgets that it has been pruned to

    processes = distributed.world_size()

    def find_model(name: str) -> Model:
        return models.get(name) or load_for(name, classes)

    for stage in recipe.stages:
        start = find_model(stage.start) if stage.start else None
        model = starting_model(stage, start, classes, recipe.input_px)
        models[stage.name] = model
        # A variant is built at full width, however far its start was pruned.
        pruned_to[stage.name] = {} if stage.variant else dict(pruned_to.get(str(stage.start), {}))
        try:
            if stage.distil and not can_teach(
                find_model(stage.distil.teacher).network.levels, model.network.levels
            ):
                raise WalnutError(f"its teacher {stage.distil.teacher} has a different head")
            if stage.fill_labels and stage.fill_labels.teacher not in models:
                _check_teacher_classes(stage.fill_labels.teacher, classes)
            if stage.augment.rendered and len(classes) > 1:
                raise WalnutError(
                    "rendered scenes have one class: set augment.rendered = 0, or --merge-classes"
                )
            if stage.batch % processes or stage.batch < 2 * processes:
                raise WalnutError(
                    f"a batch of {stage.batch} cannot give {processes} processes two or more each"
                )
            if budget := budget_of(stage, recipe.input_px):
                if not model.spec.design().prunable:
                    raise WalnutError(f"this {model.spec.network} has blocks that pruning cannot follow")
                if stage.name not in started:
                    cost = pruned_to[stage.name].get(budget.unit) or budget.cost(model.network)
                    if cost <= budget.limit:
                        raise WalnutError(f"nothing to prune, at {cost:.3g} {budget.unit} already")
                    check_reach(model.network, budget)
                pruned_to[stage.name][budget.unit] = budget.limit
        except WalnutError as error:
            raise WalnutError(f"stage {stage.name}: {error}") from None


def _check_teacher_classes(teacher: str, classes: tuple[str, ...]) -> None:
    """Refuses a teacher whose class numbers would mean something else as labels of this data."""
    if (own := read_spec(find_weights(teacher)).classes) != classes:
        raise WalnutError(
            f"its teacher {teacher} finds {', '.join(own)}, but the data has {', '.join(classes)}: "
            "remove fill_labels, or give a teacher with the data's classes"
        )
