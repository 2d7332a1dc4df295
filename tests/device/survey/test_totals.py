"""Totals, areas, yields, changes and the report, on an orchard whose nuts are known."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from walnut_edge import Detector
from walnut_edge.errors import WalnutError
from walnut_edge.survey import report, tables
from walnut_edge.survey.census import Census, Group, Nut, Sighting, Unrelated, VideoCount
from walnut_edge.survey.counter import PhotoCount, PhotoFailure
from walnut_edge.survey.gps import GpsPosition, from_metres
from walnut_edge.survey.results import CountingModel, make_results, read_request
from walnut_edge.survey.summary import terminal_summary
from walnut_edge.survey.totals import Counts

ORIGIN = GpsPosition(38.5, -121.7)
MARKED = Path("marked.jpg")


def at(east, north):
    return from_metres(np.array([[east, north]], float), ORIGIN)[0]


def degrees(*points):
    return [[position.longitude_deg, position.latitude_deg] for position in (at(*each) for each in points)]


def square(west, south, east, north):
    return [(west, south), (east, south), (east, north), (west, north), (west, south)]


def photograph(path, count, position=None, blind=None):
    return PhotoCount(path, count, 1, False, blind, position, MARKED, MARKED, False)


def flight(nuts_by_tree=(10, 20, 30, 0), folder="flight", blind=()):
    """Trees stand 8 m apart along y = 0. Photograph N is above tree N, and also shows tree N + 1."""
    paths = [f"{folder}/{tree}.jpg" for tree in range(len(nuts_by_tree))]
    nuts = [
        Nut(
            tuple(Sighting(path, 5, 6, 0.9) for path in paths[max(0, tree - 1) : tree + 1][::-1]),
            at(8 * tree + 2 * np.cos(turn), 2 * np.sin(turn)),
            1.5,
        )
        for tree, count in enumerate(nuts_by_tree)
        for turn in range(count)
    ]
    rows = [
        photograph(
            path, sum(nuts_by_tree[tree : tree + 2]), at(8 * tree, 0), "too-dark" if tree in blind else None
        )
        for tree, path in enumerate(paths)
    ]
    outlines = {
        path: tuple(at(*corner) for corner in square(8 * tree - 6, -6, 8 * tree + 4, 6)[:4])
        for tree, path in enumerate(paths)
    }
    return Counts(rows, Census((Group(tuple(paths), tuple(nuts)),), outlines=outlines))


def unrelated(counts_by_path):
    groups = [Group((path,), (Nut((Sighting(path, 1, 1, 1),)),) * n) for path, n in counts_by_path.items()]
    names = tuple(Unrelated(path, "it shares nothing with the others") for path in counts_by_path)
    return Counts([photograph(*pair) for pair in counts_by_path.items()], Census(tuple(groups), names))


def feature(kind, coordinates, **properties):
    return {
        "type": "Feature",
        "properties": properties,
        "geometry": {"type": kind, "coordinates": coordinates},
    }


def collection(*features, **members):
    return {"type": "FeatureCollection", "features": features, **members}


TREES = collection(*(feature("Point", degrees((8 * n, 0))[0], name=f"T{n}") for n in (0, 1, 2, 3, 9)))


@pytest.fixture
def total(tmp_path, monkeypatch, toy_model):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (200, 300, 3), np.uint8)).save(MARKED)
    model = CountingModel(Detector(toy_model, 1).info, "0", 0.5)

    def run(counts, *areas, hand=None, mass=None, earlier=None, distinct=None):
        files = [Path(name) for name in ("trees.geojson", "rows.geojson")[: len(areas)]]
        for file, document in zip(files, areas, strict=True):
            file.write_text(document if isinstance(document, str) else json.dumps(document), "utf-8")
        Path("hand.csv").write_text(hand or "", "utf-8")
        Path("earlier.csv").write_bytes(tables.totals_csv(earlier.rows) if earlier else b"")
        request = read_request(
            [Path(file.path) for file in (*counts.files, *counts.failures)],
            area_files=files,
            radius_m=5,
            hand_counts=hand and Path("hand.csv"),
            nut_mass_g=mass,
            compare=earlier and Path("earlier.csv"),
            distinct=distinct,
        )
        return make_results(counts, model, request)

    return run


def column(results, name="count"):
    rows = csv.DictReader(io.StringIO(tables.totals_csv(results.rows).decode()))
    rows = [row for row in rows if row["kind"] != "photograph"]
    return {row["group"]: row[name] and (row[name] if name == "note" else float(row[name])) for row in rows}


def test_a_covered_tree_with_no_nuts_is_zero_and_an_uncovered_one_is_unknown(total):
    results = total(flight(), TREES)
    assert column(results) == {"all": 60, "flight": 60, "T0": 10, "T1": 20, "T2": 30, "T3": 0, "T9": ""}
    assert column(results, "note")["T9"] == "not covered"
    assert terminal_summary(results).startswith("60 visible nuts in 4 photographs.")
    assert column(total(flight(blind=[3]), TREES))["T3"] == ""


def test_a_folder_below_its_photographs_own_count_says_why(total):
    nuts = (Nut((Sighting("a/0.jpg", 1, 1, 1),)),) * 5 + (Nut((Sighting("b/0.jpg", 1, 1, 1),)),) * 2
    rows = [photograph("a/0.jpg", 5), photograph("b/0.jpg", 3)]
    notes = column(total(Counts(rows, Census((Group(("a/0.jpg", "b/0.jpg"), nuts),)))), "note")
    assert notes == {
        "all": "",
        "a": "",
        "b": "one photograph has 3 boxes, but others do not confirm them all",
    }


def test_rows_and_blocks_share_their_nuts_with_trees(total):
    others = collection(
        feature("LineString", degrees((0, 0), (8, 0)), Name="near"),
        feature("MultiLineString", [degrees((0, 5), (8, 5))], Name="next"),
        feature("Polygon", [degrees(*square(4, -6, 20, 18))], Name="half"),
        feature("Polygon", [degrees(*square(-4, -4, 20, 4)), degrees(*square(5, -3, 11, 3))], Name="holed"),
        feature("LineString", [[*each, 12.5] for each in degrees(*square(-3, -3, 3, 3))], Name="ring"),
        feature("Polygon", [degrees((-4, -9), (20, 9), (20, -9), (-4, 9))], Name="bow tie"),
    )
    results = total(flight(), TREES, others)
    counts = column(results)
    assert [counts[name] for name in ("T1", "near", "next", "half", "holed", "ring")] == [
        20,
        30,
        "",
        50,
        40,
        10,
    ]
    assert 40 < counts["bow tie"] < 60
    assert column(results, "note")["half"] == "only 50% covered"
    nuts = json.loads(b"".join(tables.nuts_geojson(results.counts.nuts, results.rows)))["features"]
    assert nuts[0]["geometry"]["coordinates"] == degrees((2, 0))[0]
    assert (len(nuts), nuts[0]["properties"]["uncertainty_m"]) == (60, 1.5)
    assert nuts[0]["properties"]["areas"] == "T0; near; holed; ring; bow tie"
    areas = json.loads(b"".join(tables.totals_geojson(results.rows)))["features"]
    assert [area["properties"]["count"] for area in areas[:5]] == [10, 20, 30, 0, None]


def test_a_trees_own_radius_limits_its_nuts(total):
    trees = collection(
        feature("Point", degrees((0, 0))[0], name="small", radius_m="1,5"),
        feature("Point", degrees((8, 0))[0], name="usual", radius_m=None),
    )
    assert column(total(flight(), trees)) == {
        "all": 60, "flight": 60, "small": 0, "usual": 20, "outside the areas": 40
    }  # fmt: skip


@pytest.mark.parametrize(
    ("properties", "names"),
    [
        ([{"fid": 1, "Name": "Pin"}, {"fid": 2, "Name": "Pin"}], ["Pin", "Pin (2)"]),
        ([{"row": 1, "tree": 5}, {"row": 2, "tree": 5.0}], ["1-5", "2-5"]),
        ([{"fid": 1, "Baum": "Süd"}, {"fid": 2, "Baum": "Nord"}], ["Süd", "Nord"]),
        ([{"id": None, "styleUrl": "#a"}, {"id": None, "styleUrl": "#b"}], ["trees 1", "trees 2"]),
        ([{"name": "all"}, {"name": "=1+1"}], ["all (2)", "'=1+1"]),
    ],
)
def test_every_area_gets_a_name_of_its_own(total, properties, names):
    trees = collection(*(feature("Point", degrees((8 * n, 0))[0], **own) for n, own in enumerate(properties)))
    assert list(column(total(flight(), trees)))[2:4] == names


def test_a_polygon_with_its_pin_is_the_polygon(total):
    parts = [feature("Point", degrees((0, 0))[0]), feature("Polygon", [degrees(*square(-4, -4, 12, 4))])]
    geometry = {"type": "GeometryCollection", "geometries": [part["geometry"] for part in parts]}
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}
    document = collection({"id": "A", "properties": None, "geometry": geometry}, {"geometry": None}, crs=crs)
    assert column(total(flight(), "\ufeff" + json.dumps(document)))["A"] == 30


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (collection(feature("Point", [613000, 4262000])), "projected CRS"),
        (collection(crs={"properties": {"name": "urn:ogc:def:crs:EPSG::32610"}}), "32610, is projected"),
        (collection(feature("Point", [38.5, -121.7])), "swapped"),
        (collection(feature("Point", [1, 1]), feature("Point", [1, 1])), "same place"),
        (collection(feature("Polygon", [[1, 1]])), "not a valid point"),
        (collection(feature("Point", [1, 1], radius_m=-1)), "radius_m"),
        (collection(), "no points"),
        ("[]", "not GeoJSON"),
        ("{\n,", ":2: not valid JSON"),
    ],
)
def test_a_bad_file_of_areas_is_refused_with_its_cause(total, document, words):
    with pytest.raises(WalnutError, match=words):
        total(flight(), document)


def test_swapped_axes_that_are_both_in_range_are_found_by_the_pictures(total):
    counts = Counts([photograph("a.jpg", 0, GpsPosition(45.2, 5.4))], Census())
    assert "swapped" in total(counts, collection(feature("Point", [45.2, 5.4]))).faults[0]
    assert "no picture has a GPS" in total(unrelated({"a.jpg": 1}), TREES).faults[0]


def test_unrelated_photographs_are_added_only_on_the_users_word(total):
    counts = unrelated({"o/a/1.jpg": 5, "o/a/2.jpg": 7, "o/b/1.jpg": 4})
    assert column(total(counts)) == {"all": 7, "o/a": 7, "o/b": 4}
    assert column(total(counts), "at_most") == {"all": 16, "o/a": 12, "o/b": 4}
    assert terminal_summary(total(counts)).startswith("At least 7 visible nuts")
    assert '"o/a/2.jpg",7,7,"photograph","","not related' in tables.totals_csv(total(counts).rows).decode()
    assert column(total(counts, distinct="folders")) == {"all": 11, "o/a": 7, "o/b": 4}
    assert column(total(counts, distinct="files")) == {"all": 16, "o/a": 12, "o/b": 4}


def test_a_folder_with_nothing_usable_is_not_zero(total):
    rows = [PhotoFailure("all/a.jpg", "not a JPEG"), photograph("dark/a.jpg", 0, blind="too-dark")]
    results = total(Counts(rows, Census()))
    assert column(results) == {"all": "", "./all": "", "dark": ""}
    assert terminal_summary(results).startswith("No total")


def test_the_bounds_hold_for_any_folders(total):
    paths = st.builds("{}/{}.jpg".format, st.sampled_from(["a", "b", "a/c"]), st.integers(0, 3))

    @settings(max_examples=30, deadline=None, derandomize=True)
    @given(st.dictionaries(paths, st.integers(0, 9), min_size=1))
    def check(numbers):
        least, by_folder, by_file = (
            total(unrelated(numbers), distinct=word).overall.count for word in (None, "folders", "files")
        )
        assert max(numbers.values()) == least <= by_folder <= by_file == sum(numbers.values())

    check()


def test_yield_keeps_the_hand_counts_and_scales_the_rest(total):
    hand = "Tree;Nuts;Nut mass (g)\nt 0;33;10\nT01;57;10,0\nT2;;\nT9;500;\n"
    results = total(flight(), TREES, hand=hand)
    nuts, low, high = (column(results, f"yield_nuts{end}") for end in ("", "_low", "_high"))
    assert [nuts[name] for name in ("T0", "T1", "T2", "T3", "T9", "all")] == [33, 57, 90, 0, "", 180]
    assert low["T0"] == high["T0"] == 33 and 90 < low["all"] < 180 < high["all"] and high["T3"] > 0
    assert column(results, "yield_kg")["all"] == 1.8
    assert results.yield_basis.hidden_percent.value == pytest.approx(66.67, abs=0.01)
    assert "hand count is not used" in column(results, "note")["T9"]
    assert column(total(flight(), TREES, hand="tree,nuts\nT0,33\nT1,57", mass=20), "yield_kg")["all"] == 3.6
    assert column(total(flight(), TREES, hand="tree,nuts,kg\nT0,33,1\nT1,57,2"), "yield_kg")["all"] == 6


def test_a_tree_that_was_not_weighed_says_so(total):
    notes = column(total(flight(), TREES, hand="tree,nuts,kg\nT0,33,1\nT1,57,"), "note")
    assert (notes["T0"], notes["T1"]) == ("", "its nut mass is the others' mean")


def test_the_yield_of_a_partly_covered_block_allows_for_what_was_missed(total):
    blocks = collection(
        *(feature("Polygon", [degrees(*square(12, -6, 20, top))], name=f"to {top}") for top in (6, 9, 18))
    )
    results = total(flight(), TREES, blocks, hand="tree,nuts\nT0,30\nT1,60")
    assert [column(results, "yield_nuts_high")[f"to {top}"] for top in (6, 9, 18)] == [90, 114, ""]


def test_a_yield_of_unrelated_photographs_allows_for_any_overlap(total):
    counts = unrelated({f"o/tree_0{n}.jpg": 100 for n in range(1, 7)})
    hand = "tree,nuts\nTree 1,290\n2,310\ntree_03.jpg,300"
    assert column(total(counts, hand=hand, distinct="files"), "yield_nuts")["all"] == 1800
    unsure = total(counts, hand=hand).overall.yield_nuts
    assert unsure.low == 900 and unsure.high > 1800


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("T0,1,\nT11,2,", ":3: no area.* 'T11': is it 'T1'"),
        ("T0,1,\nt0,2,", "also at hand.csv:2"),
        ("T0,1,", "at least two"),
        ("T0,-1,\nT1,2,", "negative"),
        ("T0,1,0.012\nT1,2,", "would weigh 0.012 g"),
    ],
)
def test_a_bad_hand_count_is_refused_with_its_cause(total, rows, words):
    with pytest.raises(WalnutError, match=words):
        total(flight(), TREES, hand=f"tree,nuts,nut_mass_g\n{rows}")


@pytest.mark.parametrize(
    ("rows", "words"), [("T0,30\nT9,50", "fewer than two"), ("T0,9\nflight,99", "holds")]
)
def test_hand_counts_that_cannot_be_fitted_leave_the_totals(total, rows, words):
    results = total(flight(), TREES, hand=f"tree,nuts\n{rows}")
    assert words in results.faults[0] and results.overall.count == 60 and not results.overall.yield_nuts


def test_two_dates_are_compared_where_both_saw_the_same_ground(total):
    june = total(flight(folder="june"), TREES)
    july = total(flight((8, 20, 33, 0), folder="july"), TREES, earlier=june)
    assert column(july, "change") == {"all": 1, "july": 1, "T0": -2, "T1": 0, "T2": 3, "T3": 0, "T9": ""}
    assert column(july, "change_percent")["T0"] == -20
    short = column(total(flight((8, 20)), TREES, earlier=june), "change")
    assert (short["T0"], short["T2"], short["all"]) == (-2, "", "")


def test_folders_are_compared_below_each_dates_own(total):
    june = total(unrelated({"june/a/1.jpg": 5, "june/b/1.jpg": 7}), distinct="folders")
    both = unrelated({"x/july/a/1.jpg": 6, "x/july/b/1.jpg": 4})
    assert list(column(total(both, earlier=june, distinct="folders"), "change").values()) == [-2, 1, -3]
    one = total(unrelated({"july/b/1.jpg": 4}), earlier=june)
    assert column(one, "change") == {"all": "", "july/b": -3}


def write_report(results):
    path = Path("report.html").resolve()
    path.write_bytes(b"".join(report.render_report(Path(), results)))
    return path


def test_the_report_is_bounded_however_many_photographs_there_are(total, monkeypatch):
    monkeypatch.setattr(report, "MAX_REPORT_BYTES", 700_000)
    monkeypatch.setattr(report, "MAX_PICTURES", 40)
    page = write_report(total(flight((1,) * 100, blind=[77]))).read_text("utf-8")
    assert len(page.encode()) <= 700_000 < 40 * MARKED.stat().st_size
    assert page.count('class="viewer"') == 40 and "flight/77.jpg" in page and "40 of the 100" in page


def test_a_video_has_a_row_and_a_timeline(total):
    nuts = tuple(Nut((Sighting("row.mp4", 1, 1, 1, time_s),)) for time_s in (0.5, 0.6, 9))
    video = VideoCount("row.mp4", 3, 2, 10, 5, None, None, False, MARKED, MARKED)
    results = total(Counts([], Census((Group(("row.mp4",), nuts),), videos=(video,))))
    assert column(results) == {"all": 3, ".": 3, "row.mp4": 3}
    page = write_report(results).read_text("utf-8")
    assert "up to 2 a bar" in page and "2 nuts behind" in page and "there is no map" in page


@pytest.mark.parametrize(("width", "scripts"), [(1280, True), (390, True), (390, False)])
def test_every_point_opens_its_own_photograph(total, browser, width, scripts):
    counts = flight((3, 4, 5, 6, 7))
    twin = replace(counts.rows[0], path="flight/<b>twin.jpg")
    counts = Counts([*counts.rows, twin] if scripts else counts.rows, counts.census)
    page = browser.new_page(viewport={"width": width, "height": 720}, java_script_enabled=scripts)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.goto(write_report(total(counts)).as_uri())
    assert page.locator(".total").bounding_box()["y"] < 100
    assert page.locator("body").bounding_box()["width"] <= width
    for circle, file in zip(page.locator("circle").all(), counts.files, strict=True):
        circle.click(force=True)
        assert page.locator(".viewer:target figcaption b").inner_text() == file.path
        page.locator(".viewer:target [rel=up]").click()
    assert not faults
    page.close()


def test_the_tables_sort_and_the_map_zooms(total, browser):
    page = browser.new_page(viewport={"width": 390, "height": 720})
    page.goto(write_report(total(flight((9, 100, 30, 0)), TREES, hand="tree,nuts\nT0,33\nT1,257")).as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for order in ("T1 T2 T0 T3 T9", "T3 T0 T2 T1 T9"):
        page.locator("#totals").get_by_text("Visible nuts").click()
        assert [
            text[:2] for text in page.locator("#totals td:first-child").all_inner_texts()
        ] == order.split()
    tree = page.locator("svg.areas a", has_text="T1: 100").locator("path")
    before = tree.bounding_box()["width"]
    page.get_by_role("button", name="Zoom in").click()
    assert tree.bounding_box()["width"] == pytest.approx(2 * before, rel=0.05)
    tree.click()
    assert page.locator(".viewer:target figcaption b").inner_text() == "flight/1.jpg"
    page.keyboard.press("Escape")
    assert not page.locator(".viewer:target").count()
    empty_tree = page.locator("svg.areas a", has_text="T3: 0")
    assert (empty_tree.get_attribute("href"), page.locator("a", has_text="T9").get_attribute("href")) == (
        "#photo-3",
        None,
    )
    page.close()
