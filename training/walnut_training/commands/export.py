"""Turn trained weights into an ONNX model, checked against torch and scored.

The data's val split checks and scores it, and its train split calibrates int8.
"""

import argparse
from pathlib import Path

from walnut_edge.errors import WalnutError
from walnut_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("weights", help="a .safetensors file from `walnut train`, or a shipped model's name")
    options.add_data_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the .onnx file to write")
    parser.add_argument("--int8", action="store_true", help="quantise")
    parser.add_argument("--threshold", type=float, help="the model's default (default: chosen on val)")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")


def run(args: argparse.Namespace) -> int:
    from walnut_training.data.dataset import read_dataset
    from walnut_training.export.onnx_file import export
    from walnut_training.nets.weights import find_weights, load_weights

    if args.out.suffix != ".onnx":
        raise WalnutError(f"{args.out}: --out must name an .onnx file")
    if args.threshold is not None and not 0 < args.threshold < 1:
        raise WalnutError(f"--threshold must be between 0 and 1, not {args.threshold:g}")
    if args.out.exists() and not args.force:
        raise WalnutError(f"{args.out} exists: pass --force to replace it")
    model, data = load_weights(find_weights(args.weights)), read_dataset(options.source(args))
    args.out.parent.mkdir(parents=True, exist_ok=True)
    info = export(model, data, args.out, "int8" if args.int8 else "fp32", args.threshold)
    assert info.accuracy
    print(f"{args.out}: {info.precision}, mAP50 {info.accuracy.map50:.1f} on val, threshold {info.threshold}")
    return 0
