"""Reads Pascal VOC labels: an XML file for each picture."""

from xml.etree.ElementTree import Element

from walnut_edge.errors import WalnutError
from walnut_edge.labels.boxes import LabelBox, Labels, PixelFrame, rotated, tags_from
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.xml_file import parse_xml, read_number


def read(folder: DatasetFolder) -> Labels:
    labels = Labels()
    for source, picture in folder.pair(folder.files(".xml"), labels):
        root = parse_xml(source)
        if root.tag != "annotation":
            raise WalnutError(f"{root.get('place')}: expected a VOC <annotation>, not <{root.tag}>")
        sides = (f"size/{side}" for side in ("width", "height"))
        width, height = (
            read_number(root, side) if (root.findtext(side) or "").strip() else 0 for side in sides
        )
        frame = labels.frame(picture, width, height, str(source))
        if root.get("verified") == "yes":  # LabelImg's Verify Image
            labels.verified.add(picture)
        for thing in root.iterfind("object"):
            labels.add(picture, _read_box(thing, frame), thing.attrib["place"])
    return labels


def _read_box(thing: Element, frame: PixelFrame) -> LabelBox:
    """Reads an <object>. VOC's flags and CVAT's attributes become its tags."""
    place = thing.attrib["place"]
    if not (name := (thing.findtext("name") or "").strip()):
        raise WalnutError(f"{place}: this <object> has no <name>")
    x1, y1, x2, y2 = (read_number(thing, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax"))
    values, degrees = {flag: thing.findtext(flag) for flag in ("difficult", "occluded", "truncated")}, 0.0
    for attribute in thing.iterfind("attributes/attribute"):
        if (key := attribute.findtext("name", "")) == "rotation":
            degrees = read_number(attribute, "value")
        else:
            values[key] = attribute.findtext("value")
    return LabelBox(name, frame.fractions(rotated((x1, y1, x2, y2), degrees), place), tags_from(values))
