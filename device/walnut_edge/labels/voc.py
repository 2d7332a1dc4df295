"""Pascal VOC labels: an XML file for each picture."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from walnut_edge.errors import WalnutError
from walnut_edge.labels.boxes import LabelBox, Labels, tag
from walnut_edge.labels.folder import DatasetFolder


def read(folder: DatasetFolder) -> Labels:
    labels = Labels()
    for source, picture in folder.pair(folder.files(".xml"), labels):
        root = _parse(source)
        if root.tag != "annotation":
            raise WalnutError(f"{root.get('place')}: expected a VOC <annotation>, not <{root.tag}>")
        sides = (f"size/{side}" for side in ("width", "height"))
        width, height = (_number(root, side) if (root.findtext(side) or "").strip() else 0 for side in sides)
        frame = labels.frame(picture, width, height, str(source))
        for thing in root.iterfind("object"):
            place = thing.attrib["place"]
            if not (name := (thing.findtext("name") or "").strip()):
                raise WalnutError(f"{place}: this <object> has no <name>")
            x1, y1, x2, y2 = (_number(thing, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax"))
            labels.add(picture, LabelBox(name, frame.fractions((x1, y1, x2, y2), place), _tags(thing)), place)
    return labels


def _parse(path: Path) -> Element:
    """Parses XML, and gives each element its file and line as `place`. ElementTree does not keep those."""
    tree, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda name, _: tree.start(
        name, {"place": f"{path}:{parser.CurrentLineNumber}"}
    )
    parser.EndElementHandler, parser.CharacterDataHandler = tree.end, tree.data
    try:
        parser.Parse(path.read_bytes(), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise WalnutError(f"{path}:{parser.CurrentLineNumber}: not valid UTF-8 XML ({error})") from None
    return tree.close()


def _number(parent: Element, key: str) -> float:
    if (element := parent.find(key)) is None:
        raise WalnutError(f"{parent.get('place')}: this <{parent.tag}> has no <{key}>")
    try:
        if math.isfinite(value := float(element.text or "")):
            return value
    except ValueError:
        pass
    raise WalnutError(f"{element.get('place')}: <{element.tag}> must be a number, not {element.text!r}")


def _tags(thing: Element) -> tuple[str, ...]:
    """VOC's flags, and CVAT's attributes."""
    values = {flag: thing.findtext(flag) for flag in ("difficult", "occluded", "truncated")}
    values |= {a.findtext("name", ""): a.findtext("value") for a in thing.iterfind("attributes/attribute")}
    return tuple(text for name, value in values.items() for text in tag(name, value))
