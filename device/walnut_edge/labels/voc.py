"""Reads Pascal VOC labels: an XML file for each picture."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from walnut_edge.errors import WalnutError
from walnut_edge.labels.boxes import LabelBox, Labels, PixelFrame, rotated, tags_from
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
        if root.get("verified") == "yes":  # LabelImg's Verify Image
            labels.verified.add(picture)
        for thing in root.iterfind("object"):
            labels.add(picture, _read_box(thing, frame), thing.attrib["place"])
    return labels


def _parse(path: Path) -> Element:
    """Parses XML, and gives each element its file and line as `place`. ElementTree does not keep those."""
    tree, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda name, attributes: tree.start(
        name, attributes | {"place": f"{path}:{parser.CurrentLineNumber}"}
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


def _read_box(thing: Element, frame: PixelFrame) -> LabelBox:
    """Reads an <object>. VOC's flags and CVAT's attributes become its tags."""
    place = thing.attrib["place"]
    if not (name := (thing.findtext("name") or "").strip()):
        raise WalnutError(f"{place}: this <object> has no <name>")
    x1, y1, x2, y2 = (_number(thing, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax"))
    values, degrees = {flag: thing.findtext(flag) for flag in ("difficult", "occluded", "truncated")}, 0.0
    for attribute in thing.iterfind("attributes/attribute"):
        if (key := attribute.findtext("name", "")) == "rotation":
            degrees = _number(attribute, "value")
        else:
            values[key] = attribute.findtext("value")
    return LabelBox(name, frame.fractions(rotated((x1, y1, x2, y2), degrees), place), tags_from(values))
