import numpy as np
import pytest

from walnut_edge.errors import WalnutError
from walnut_training.data.dataset import DataSource, read_split

CLEAN = "0 0.5 0.5 0.2 0.4\n0 0.25 0.25 0.1 0.1\n"


@pytest.fixture
def read(tmp_path):
    """The boxes of one image whose label file holds these bytes."""
    for kind in ("images", "labels"):
        (tmp_path / kind / "train").mkdir(parents=True)
    (tmp_path / "images/train/a.b.jpg").touch()

    def boxes(content):
        (tmp_path / "labels/train/a.b.txt").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_split(DataSource(tmp_path), "all").examples[0].boxes

    return boxes


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \n\n"),
        CLEAN.replace(" ", "\t").strip(),
        CLEAN.replace("0 ", "0.0 "),
        CLEAN + CLEAN,
        CLEAN.encode("utf-16"),
        "0 0.4 0.3 0.6 0.5 0.5 0.7\n0 0.25 0.25 0.1 0.1",
    ],
)
def test_files_as_tools_save_them(read, saved):
    np.testing.assert_allclose(read(saved), [[0.4, 0.3, 0.6, 0.7], [0.2, 0.2, 0.3, 0.3]], atol=1e-6)


def test_an_overhanging_box_is_clipped_and_reported(read, caplog):
    np.testing.assert_allclose(read("0 0.5 0.5 0.2 1.0004"), [[0.4, 0, 0.6, 1]], atol=1e-6)
    assert "a.b.txt:1: clipped" in caplog.text


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("0 320 240 50 50", "not pixels"),
        ("0 nan 0.5 0.1 0.1", "fractions"),
        ("0 0,5 0,5 0,1 0,1", "five numbers"),
        ("0 0.1 0.1 0.2 0.1 0.9", "five numbers"),
        ("1 0.5 0.5 0.1 0.1", "class 1"),
        ("0.5 0.5 0.5 0.1 0.1", "whole number"),
    ],
)
def test_a_bad_line_is_named(read, tmp_path, line, words):
    (tmp_path / "classes.txt").write_text("nut")
    with pytest.raises(WalnutError, match=f"a.b.txt:3: .*{words}"):
        read(CLEAN + line)


def test_a_split_without_boxes_is_refused(read):
    with pytest.raises(WalnutError, match="no boxes"):
        read("")


@pytest.mark.parametrize(
    ("text", "names"),
    [("names: {0: fruit}", ("walnut",)), ("names: [a, b]", ("a", "b")), ("names: {1: b, 0: a}", ("a", "b"))],
)
def test_class_names(read, tmp_path, text, names):
    (tmp_path / "data.yaml").write_text(text)
    read(CLEAN)
    assert read_split(DataSource(tmp_path), "all").classes == names


@pytest.mark.parametrize("text", ["", "names: nut", "names: {1: a}", "names: ["])
def test_unclear_class_names_are_refused(read, tmp_path, text):
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(WalnutError, match=r"`names`|data.yaml:1"):
        read(CLEAN)


def test_labels_without_a_picture_are_reported(read, tmp_path, caplog):
    for name in ("lost.txt", "classes.txt"):
        (tmp_path / "labels/train" / name).write_text(CLEAN)
    read(CLEAN)
    assert "lost.txt: this label file has no picture\n" in caplog.text
