import csv
import errno
import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest
from PIL import Image
from PIL.ExifTags import IFD
from PIL.TiffImagePlugin import IFDRational

from walnut_edge.cli import main
from walnut_edge.survey import count_folder

SANTIAGO = {1: "S", 2: (33, 27, 0), 3: "W", 4: (70, 39, 36)}


@pytest.fixture
def count(toy_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(["count", "--model", str(toy_model), "--out", "out", *arguments])
        with Path("out/counts.csv").open(newline="") as file:
            return status, {row["path"]: row for row in csv.DictReader(file)}, capsys.readouterr().err

    return run


@pytest.fixture
def photo(tmp_path, squares):
    def save(name, nuts=1, gps=None, lit=True):
        path, exif = tmp_path / name, Image.Exif()
        path.parent.mkdir(parents=True, exist_ok=True)
        if gps:
            exif[IFD.GPSInfo] = gps
        image = squares(1000, 100, [(x, 36, x + 32, 68) for x in range(4, 200 * nuts, 200)], lit=lit)
        Image.fromarray(image[..., ::-1]).save(path, exif=exif)
        return path

    return save


def test_every_output_is_written_and_a_bad_file_stops_nothing(count, photo):
    photo("in/a.jpg", 5, SANTIAGO)
    photo("in/b.jpg").write_bytes(b"junk")
    photo("in/c.png", 0)
    status, rows, err = count("in", "in/gone.jpg")
    assert status == 1
    assert [row["count"] for row in rows.values()] == ["5", "", "0", ""]
    assert rows["in/gone.jpg"]["error"] == "No such file or directory"
    assert "walnut: in/b.jpg: not a JPEG" in err
    assert "[3/4] in/c.png: 0" in err
    boxes = json.loads(Path("out/boxes/a.jpg.json").read_text())["detections"]
    assert sorted(nut["box"]["x1"] for nut in boxes) == [4, 204, 404, 604, 804]
    [feature] = json.loads(Path("out/counts.geojson").read_text())["features"]
    assert feature["geometry"]["coordinates"] == [-70.66, -33.45]
    assert feature["properties"] == {"path": "in/a.jpg", "count": 5, "blind": None}
    page = Path("out/report.html").read_text()
    for words in ("visible nuts", "not a yield", "has not been measured", "in/b.jpg: not a JPEG", "<circle"):
        assert words in page
    assert set(re.findall('src="(.{10})', page)) == {"data:image"}
    assert page.count('class="viewer"') == 2


@pytest.mark.parametrize(
    "damage",
    [
        {2: (0, 0, 0), 4: (0, 0, 0)},
        {2: (91, 0, 0)},
        {2: (IFDRational(0, 0), 0, 0)},
        {2: 33},
        {1: "?"},
    ],
)
def test_a_bad_position_is_left_out_and_the_photograph_counted(count, photo, damage):
    photo("a.jpg", gps=SANTIAGO | damage)
    status, rows, _ = count("a.jpg")
    assert (status, rows["a.jpg"]["count"], rows["a.jpg"]["latitude_deg"]) == (0, "1", "")


def test_a_drone_that_calls_its_fix_void_still_has_a_position(count, photo):
    photo("a.jpg", gps=SANTIAGO | {9: "V"})
    assert count("a.jpg")[1]["a.jpg"]["latitude_deg"] == "-33.45"


def test_a_run_reuses_only_what_has_not_changed(count, photo, toy_model):
    def reused(*arguments):
        return count("a.bmp", *arguments)[2].count("already counted")

    before = photo("a.bmp").stat()
    assert [reused(), reused()] == [0, 1]
    os.utime(photo("a.bmp", 2), ns=(before.st_atime_ns, before.st_mtime_ns))  # The same size and date.
    assert count("a.bmp")[1]["a.bmp"]["count"] == "2"

    model = onnx.load(toy_model)
    model.doc_string = "another"
    onnx.save(model, "toy.onnx")
    for change in (("--threshold", "0.6"), ("--scale", "1"), ("--model", "toy.onnx")):
        assert [reused(*change), reused(*change), reused()] == [0, 1, 0]

    Path("out/boxes/a.bmp.json").write_text("{")
    assert reused() == 0
    Path("out/previews/a.bmp.marked.jpg").unlink()
    assert reused() == 0
    Path("a.bmp").write_bytes(b"")
    assert count("a.bmp")[1]["a.bmp"]["count"] == ""
    assert not Path("out/boxes/a.bmp.json").exists()


def test_outputs_and_second_names_are_not_counted(count, photo):
    path = photo("a.png")
    for _ in range(2):
        assert len(count(".", str(path))[1]) == 1


def test_names_stay_text(count, photo):
    for name in ("=1+1.jpg", '<script>"#.jpg', os.fsdecode(b"n\xfcsse.jpg")):
        photo(name, gps=SANTIAGO)
    assert set(count(".")[1]) == {"./=1+1.jpg", '<script>"#.jpg', r"n\xfcsse.jpg"}
    assert count(".")[2].count("already counted") == 3
    page = Path("out/report.html").read_text()
    assert page.count("<script") == 1 and "&lt;script&gt;" in page
    assert all(link.startswith("#") for link in re.findall('href="([^"]*)"', page))


def test_hand_counts_and_another_date_are_added_without_detecting_again(count, photo):
    def totals():
        with Path("out/totals.csv").open(newline="") as file:
            return {row["group"]: row for row in csv.DictReader(file)}

    photo("june/a/1.png", 2)
    photo("july/a/1.png", 3, lit=False)
    photo("july/b/1.png", 1)
    count("june/a", "--threshold", "0.6")
    Path("out").rename("first")
    count("july")
    Path("hand.csv").write_text("tree,nuts\na,9\nb,3\n")
    status, _, err = count("july", "--hand-counts", "hand.csv", "--nut-mass-g", "10", "--compare", "first")
    assert (status, err.count("already counted")) == (0, 2) and not Path("out/earlier").exists()
    row = totals()["july/a"]
    assert (row["count"], row["yield_kg"], row["earlier_count"], row["change"]) == ("3", "0.09", "2", "")
    assert "differ in model or threshold" in row["note"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--areas", "gone.geojson"], "gone.geojson: No such file"),
        (["--areas", "swapped.geojson"], "swapped"),
        (["--nut-mass-g", "12"], "needs --hand-counts"),
        (["--compare", "out"], "own --out"),
        (["--compare", "."], "has no totals.csv"),
    ],
)
def test_a_fault_in_the_growers_files_shows_before_any_counting(
    count, photo, toy_model, capsys, options, words
):
    photo("a.jpg", gps=SANTIAGO)
    Path("swapped.geojson").write_text('{"type": "Point", "coordinates": [-33.45, -70.66]}')
    assert main(["count", "a.jpg", "--model", str(toy_model), "--out", "out", *options]) == 1
    assert words in capsys.readouterr().err and not Path("out").exists()


def test_a_poor_picture_is_flagged_even_if_it_shows_fruit(count, photo):
    photo("dark.png", lit=False)
    row = count("dark.png")[1]["dark.png"]
    assert (row["count"], row["blind"]) == ("1", "too-dark")


def test_a_mistyped_folder_keeps_the_earlier_results(count, photo):
    photo("flight/a.png")
    rows = count("flight")[1]
    assert count("fligth")[:2] == (1, rows)


def test_a_table_with_other_columns_is_not_replaced(count, photo, toy_model, capsys):
    photo("in/a.jpg")
    count("in")
    table = Path("out/counts.csv")
    table.write_text(own := table.read_text().replace("blind", "blind,by hand"))
    assert main(["count", "in", "--model", str(toy_model), "--out", "out"]) == 1
    assert "other columns" in capsys.readouterr().err
    assert table.read_text() == own


def test_a_servers_thumbnails_are_not_counted(count, photo):
    photo("in/a.jpg")
    photo("in/@eaDir/a.jpg")
    assert list(count("in")[1]) == ["in/a.jpg"]


def contents(folder):
    """Maps each file that a user would see to its bytes."""
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.mark.parametrize(
    "name", ["counts.csv", "counts.geojson", "report.html", "totals.csv", "nuts.geojson"]
)
def test_a_growers_own_file_is_not_replaced(photo, toy_model, tmp_path, capsys, name):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("path,count\na.jpg,41\n")
    assert main(["count", str(photo("a.jpg")), "--model", str(toy_model), "--out", str(out)]) == 1
    assert name in capsys.readouterr().err
    assert contents(out) == {name: b"path,count\na.jpg,41\n"}


def test_a_table_that_was_corrected_by_hand_is_kept(count, photo):
    photo("a.jpg")
    count("a.jpg")
    table = Path("out/counts.csv")
    table.write_text(corrected := table.read_text().replace('"a.jpg",1', '"a.jpg",7'))
    _, rows, err = count("a.jpg")
    assert rows["a.jpg"]["count"] == "1" and "already counted" in err and "out/earlier/1" in err
    assert Path("out/earlier/1/counts.csv").read_text() == corrected


@pytest.mark.parametrize("second", ["tuesday", "card"], ids=["another folder", "the same card"])
def test_a_second_flight_keeps_the_first_whole(count, photo, second):
    photo("card/DJI_0001.JPG", 2)
    count("card")
    first = contents("out")
    photo(f"{second}/DJI_0001.JPG", 3)
    status, rows, err = count(second)
    assert (status, [row["count"] for row in rows.values()]) == (0, ["3"])
    assert "moved to out/earlier/1" in err
    assert contents("out/earlier/1") == first
    photo("card/DJI_0001.JPG", 2)
    assert "2 (already counted)" in count("card")[2]
    assert contents("out/earlier/1") == first


@pytest.mark.parametrize("links", [True, False])
def test_more_photographs_repeat_no_work_and_leave_no_old_files(count, photo, monkeypatch, links):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    if not links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    photo("farm/A/x.jpg", 1)
    count("farm")
    Path("out/marked/notes.txt").write_text("mine")
    photo("farm/B/x.jpg", 2)
    _, rows, err = count("farm/A", "farm/B")
    assert [row["count"] for row in rows.values()] == ["1", "2"]
    assert "farm/A/x.jpg: 1 (already counted)" in err
    count("farm/A", "farm/B", "--out", "fresh")
    assert contents("out") == contents("fresh") | {"marked/notes.txt": b"mine"}


def test_photographs_that_swap_names_keep_their_counts(count, photo):
    a, b = photo("in/a.jpg", 1), photo("in/b.jpg", 2)
    count("in")
    spare = a.rename("spare")
    b.rename(a)
    spare.rename(b)
    _, rows, err = count("in")
    assert ([row["count"] for row in rows.values()], err.count("already counted")) == (["2", "1"], 2)


def test_a_folder_from_a_version_that_noted_no_hashes_is_kept_whole(count, photo):
    photo("a.jpg")
    count("a.jpg")
    Path("out/.count.json").unlink()
    old = contents("out")
    assert count("a.jpg")[0] == 0
    assert contents("out/earlier/1") == old
    shutil.rmtree("out/earlier")
    count("a.jpg")
    assert contents("out") == old


def test_a_second_run_on_one_folder_waits_for_the_first(count, photo, monkeypatch):
    photo("a.jpg")
    waiting = threading.Event()
    monkeypatch.setattr(count_folder, "complain", lambda _: waiting.set())
    with ThreadPoolExecutor(1) as pool:
        with count_folder.CountFolder(Path("out")).lock():
            second = pool.submit(count, "a.jpg")
            assert waiting.wait(30)
            assert contents("out") == {}
        assert second.result()[0] == 0


@pytest.mark.parametrize("name", ["b.jpg.marked.jpg", "b.jpg.json", "report.html"])
def test_a_full_disk_is_named_and_leaves_no_half_file(count, photo, monkeypatch, name):
    def sync_until_full(descriptor):
        if any(
            os.path.samestat(os.fstat(descriptor), path.stat()) for path in Path("out").rglob(f"{name}.*")
        ):
            raise OSError(errno.ENOSPC, "No space left on device")

    photo("in/a.jpg")
    count("in")
    before = contents("out")
    photo("in/b.jpg", 2)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync_until_full)
        status, _, err = count("in")
    assert status == 1 and f"{name}: the disk is full" in err
    after = contents("out")
    assert after["report.html"] == before["report.html"]
    assert all(after.values()) and not any(path.endswith(".partial") for path in after)
    status, rows, err = count("in")
    assert (status, len(rows)) == (0, 2) and "in/a.jpg: 1 (already counted)" in err


@pytest.mark.parametrize("photographs", [0, 1])
def test_a_broken_video_is_named_as_not_counted(count, photo, tmp_path, photographs):
    (tmp_path / "in/clips").mkdir(parents=True)
    (tmp_path / "in/clips/row4.MP4").write_bytes(b"\0\0\0\x18ftypmp42")
    if photographs:
        photo("in/a.jpg")
    status, rows, err = count("in")
    assert status == 1 and "in/clips/row4.MP4: not a video that can be read" in err
    assert rows["in/clips/row4.MP4"]["count"] == ""
    assert "Not counted: in/clips/row4.MP4" in Path("out/report.html").read_text()
    total = Path("out/totals.csv").read_text().splitlines()[1]
    assert total.startswith('"all",1,1,' if photographs else '"all","","",')
    assert Path("out/boxes/a.jpg.json").is_file() == bool(photographs)
