"""Reads YOLO's `data.yaml`: the class names, and which folders or lists make each split."""

from dataclasses import dataclass
from pathlib import Path, PurePath

import yaml

from walnut_edge.errors import WalnutError
from walnut_edge.labels.names import to_nfc
from walnut_edge.labels.text import read_text


@dataclass(frozen=True)
class DataYaml:
    path: Path
    names: list[str]
    places: dict[str, list[Path]]  # by split, and only those that exist


def read_data_yaml(root: Path) -> DataYaml | None:
    """Reads `data.yaml`, or else another YAML file in the folder that has `names`."""
    others = (path for path in sorted(root.glob("[!.]*.y*ml")) if b"names:" in path.read_bytes())
    if not (path := root / "data.yaml" if (root / "data.yaml").exists() else next(others, None)):
        return None
    try:
        table = yaml.safe_load(read_text(path))
        names = table["names"]
        ordered = [to_nfc(str(names[index])) for index in range(len(names))]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise WalnutError(f"{path}:{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, LookupError, TypeError):
        ordered = []
    if not ordered or isinstance(names, str):
        raise WalnutError(f"{path}: expected YAML whose `names` lists the classes, numbered from 0")
    places: dict[str, list[Path]] = {}
    for split in ("train", "val", "test"):
        entries = table.get(split) if isinstance(table.get(split), list) else [table.get(split) or ""]
        taken = [place for others in places.values() for place in others]  # Some files score on `train`.
        places[split] = [place for entry in entries if (place := _under(root, entry)) and place not in taken]
    return DataYaml(path, ordered, places)


def _under(root: Path, entry: object) -> Path | None:
    """Finds the longest end of a path that exists under `root`. The start may be another machine's."""
    parts = [part for part in PurePath(str(entry).replace("\\", "/")).parts if part not in ("/", "..")]
    ends = (root.joinpath(*parts[first:]) for first in range(len(parts)))
    return next((path for path in ends if path.exists()), None)
