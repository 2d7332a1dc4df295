"""Run every stage of a training recipe. Run it again to resume."""

import argparse
from pathlib import Path

from walnut_edge.errors import complain
from walnut_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", help="a shipped recipe, such as gdad-fast, or a TOML file")
    options.add_data_arguments(parser, several=True)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where the run is kept (default: runs/RECIPE)"
    )
    options.add_device_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from walnut_training.data.training_data import TrainingData
    from walnut_training.recipes.recipe import read_recipe
    from walnut_training.train import distributed
    from walnut_training.train.report import stage_table, stage_warnings
    from walnut_training.train.run import Run
    from walnut_training.train.stage import follow_leader

    recipe, (main, extra) = read_recipe(args.recipe), options.read_sets(args)
    folder = args.out or Path("runs", Path(args.recipe).stem)
    with distributed.process_group(options.device_type(args)) as device:
        data = TrainingData(recipe, main, folder, device, args.memory_gb, extra)
        if distributed.rank():
            follow_leader(data)
            return 0
        histories = Run(recipe, data, folder).finish()
    print(f"\n{stage_table(histories)}\nModels, weights and curves are in {folder}")
    for warning in stage_warnings(histories):
        complain(warning)
    return 0
