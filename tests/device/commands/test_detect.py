import json
import os

import cv2
import pytest

from walnut_edge.cli import main


@pytest.fixture
def detect(toy_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(["detect", "--model", str(toy_model), *arguments])
        return status, *(text.splitlines() for text in capsys.readouterr())

    return run


@pytest.fixture
def photo(tmp_path, squares):
    def save(name, x=100, lit=True):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(cv2.imencode(".png", squares(640, 128, [(x, 60, x + 32, 92)], lit=lit))[1].tobytes())
        return path

    return save


def test_json_lines_are_in_order_and_a_bad_file_stops_nothing(detect, photo):
    paths = [photo(f"in/{i:02}.png", x=4 + 8 * i) for i in range(20)]
    paths[7].write_bytes(paths[7].read_bytes()[:200])
    status, out, err = detect("gone.jpg", "in", "--json")
    assert status == 1
    assert [(line["path"], line["detections"][0]["box"]["x1"]) for line in map(json.loads, out)] == [
        (f"in/{i:02}.png", 4 + 8 * i) for i in range(20) if i != 7
    ]
    assert [line.split(": ")[1] for line in err] == ["gone.jpg", "in/07.png"]


def test_the_threshold_is_used_and_checked(detect, photo):
    photo("a.png")
    assert detect("a.png") == (0, ["a.png: 1 found"], [])
    assert detect("a.png", "--threshold", "0.999") == (0, ["a.png: 0 found"], [])
    assert detect("a.png", "--threshold", "25") == (
        1,
        [],
        ["walnut: threshold must be a number from 0 to 1, not 25.0"],
    )


def test_a_poor_picture_is_flagged_whether_or_not_it_shows_fruit(detect, photo):
    photo("a.png", lit=False)
    assert detect("a.png") == (0, ["a.png: 1 found (blind: too-dark)"], [])
    assert detect("a.png", "--threshold", "0.999") == (0, ["a.png: 0 found (blind: too-dark)"], [])


def test_a_large_picture_is_tiled_unless_the_scale_is_pinned(detect, squares):
    cv2.imwrite("a.png", squares(2560, 200, [(2404, 60, 2436, 92)], lit=True))
    assert detect("a.png") == (0, ["a.png: 1 found"], [])
    assert detect("a.png", "--scale", "0.25") == (0, ["a.png: 0 found"], [])
    assert detect("a.png", "--scale", "nan") == (1, [], ["walnut: scale must be from 0.01 to 4, not nan"])


def test_a_name_that_is_not_utf8_still_gives_json(detect, photo):
    photo(os.fsdecode(b"n\xfcsse.png"))
    assert json.loads(detect(".", "--json")[1][0])["path"] == r"n\xfcsse.png"


def test_pictures_with_the_same_name_are_all_marked(detect, photo, tmp_path):
    places = {"a/x.png": 100, "a/x.jpg": 204, "b/x.png": 300}
    for name, x in places.items():
        photo(name, x)
    assert detect("a", "b", "--out", "out")[0] == 0
    for name, x in places.items():
        blue = cv2.imread(str(tmp_path / f"out/{name}.marked.jpg"))[70:80, :, 0].mean(axis=0)
        assert blue[x - 1 : x + 2].max() > 60
        assert blue[: x - 8].max() < 20


def test_inputs_survive_marking_in_place(detect, photo):
    path = photo("in/x.jpg")
    before = path.read_bytes()
    os.link(path, "in/x.jpg.marked.jpg")
    for _ in range(2):
        assert detect("in", "--out", "in") == (0, ["in/x.jpg: 1 found"], [])
    assert path.read_bytes() == before

    status, out, (line,) = detect("in/x.jpg", "in/x.jpg.marked.jpg", "--out", "in")
    assert (status, out) == (1, [])
    assert "would be overwritten" in line
