"""Parses the XML of label files, so that an error can name its line."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from walnut_edge.errors import WalnutError


def parse_xml(path: Path) -> Element:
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


def read_number(parent: Element, key: str) -> float:
    if (element := parent.find(key)) is None:
        raise WalnutError(f"{parent.get('place')}: this <{parent.tag}> has no <{key}>")
    try:
        if math.isfinite(value := float(element.text or "")):
            return value
    except ValueError:
        pass
    raise WalnutError(f"{element.get('place')}: <{element.tag}> must be a number, not {element.text!r}")
