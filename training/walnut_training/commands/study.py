"""Run one of the papers' comparisons, and write its table and plot. Run it again to resume.

Studies that are given the same folder and budget share the stages that they have in common.
"""

import argparse
import tempfile
from pathlib import Path

from walnut_edge.errors import WalnutError
from walnut_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", help="a shipped study, such as gdad-ablation, or a TOML file")
    options.add_data_arguments(parser)
    parser.add_argument(
        "--out", type=Path, default=Path("runs", "studies"), metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument("--seeds", type=options.positive, default=2, help="runs of each row (%(default)s)")
    parser.add_argument("--epochs", type=options.positive, help="of every stage (default: the study's)")
    parser.add_argument("--crop-px", type=options.positive, help="a multiple of 32 (default: the study's)")
    parser.add_argument("--untrained", action="store_true", help="only size and time the networks")
    options.add_device_arguments(parser)


def run(args: argparse.Namespace) -> int:
    import torch

    from walnut_edge.common.files import write_whole
    from walnut_training.data.dataset import read_dataset
    from walnut_training.data.training_data import TrainingData
    from walnut_training.studies.results import measure, plot_results, results_table
    from walnut_training.studies.study import read_study
    from walnut_training.studies.untrained import untrained_files
    from walnut_training.train.run import Run
    from walnut_training.train.run_folder import StageFolder

    if args.crop_px and (args.crop_px < 64 or args.crop_px % 32):
        raise WalnutError(f"--crop-px must be a multiple of 32 from 64, not {args.crop_px}")
    study, data = read_study(args.study), read_dataset(options.source(args))
    recipes = [study.recipe(seed, args.epochs, args.crop_px) for seed in range(args.seeds)]
    name = Path(args.study).stem
    if args.untrained:
        name, budget = f"{name}-untrained", "Random weights."
        with tempfile.TemporaryDirectory() as scratch:
            measured = measure(study.rows, [untrained_files(recipes[0], data, Path(scratch))], data)
    else:
        training_data = TrainingData(
            recipes[0], data, args.out, torch.device(options.device_type(args)), args.memory_gb
        )
        seeds = []
        for seed, recipe in enumerate(recipes):
            Run(recipe, training_data, folder := args.out / f"seed-{seed}").finish()
            seeds.append({row: StageFolder(folder, row).model for row in study.rows})
        measured = measure(study.rows, seeds, data)
        lengths = sorted(
            {f"{stage.epochs} epochs of {stage.crop_px} px crops" for stage in recipes[0].stages}
        )
        budget = f"Each stage: {' or '.join(lengths)}. Seeds: {args.seeds}. Scored on {data.val.name}."
    text = f"## {study.title}\n\n{budget}\n\n{results_table(measured)}"
    args.out.mkdir(parents=True, exist_ok=True)
    write_whole(args.out / f"{name}.md", text.encode())
    plot_results(study.title, measured, args.out / f"{name}.png")
    print(f"\n{text}\nThe table and plot are {args.out / name}.md and .png")
    return 0
