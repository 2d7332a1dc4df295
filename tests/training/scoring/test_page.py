"""`eval.html`, in Chromium at the size of a phone."""

import json

import cv2
import numpy as np
import pytest

from walnut_edge.cli import main
from walnut_edge.labels.prelabels import yolo_lines
from walnut_training.scoring import page as page_module

expect = pytest.importorskip("playwright.sync_api").expect
RIGHT, DIM, LOOSE, UNSEEN, UNLABELLED = ((x, 100, x + 32, 132) for x in (20, 124, 228, 332, 436))
TAG = "</script><script>alert(1)</script>" + "long" * 20


@pytest.fixture
def walnut_eval(tmp_path, squares, toy_model, capsys):
    """Scores one picture that has every kind of mistake, and returns the JSON."""
    image = squares(640, 480, [RIGHT, LOOSE, UNLABELLED]) | squares(640, 480, [DIM], (0, 0, 170))
    cv2.imwrite(str(tmp_path / "<b>.png"), image)
    labels = np.array([RIGHT, DIM, np.add(LOOSE, (-12, -12, 12, 12)), UNSEEN]) / (640, 480, 640, 480)
    (tmp_path / "<b>.txt").write_bytes(yolo_lines(labels, [0] * 4))
    (tmp_path / "tags.csv").write_text(f"picture,light\n<b>,{TAG}\n")

    def run(*options):
        command = ["eval", "--data", str(tmp_path), "--split", "all", "--model", str(toy_model), "--json"]
        assert main([*command, *options]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def open_report(browser, walnut_eval, tmp_path):
    """Opens the page, and checks afterwards that it raised no error and fetched nothing."""
    with browser.new_context(viewport={"width": 390, "height": 720}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.endswith("/eval.html") or faults.append(request.url))

        def open_page(*options):
            walnut_eval("--out", str(tmp_path), *options)
            page.goto((tmp_path / "eval.html").as_uri())
            return page

        yield open_page
        assert not faults


def causes(page, gallery):
    return sorted(page.locator(f"#{gallery} figure:visible strong").all_inner_texts())


def test_moving_the_threshold_gives_what_eval_prints_at_it(open_report, walnut_eval):
    page = open_report("--threshold", "0.505")
    assert causes(page, "missed") == ["No box", "Score too low", "The box fits badly"]
    assert causes(page, "wrong") == ["No label", "The box fits badly"]
    page.locator("#threshold").fill("4")
    page.get_by_label("Raise the threshold").click()
    expect(page.locator("code", has_text="--threshold 0.1")).to_be_visible()
    printed = walnut_eval("--threshold", "0.1")
    figures = [f"{printed[key]:.1f}" for key in ("precision", "recall", "f1", "map50", "count_error")]
    assert page.locator("tbody tr").first.locator("td").all_inner_texts() == ["4", "2", "2", *figures]
    assert causes(page, "missed") == ["No box", "The box fits badly"]
    expect(page.locator(".cut-short:visible")).to_have_count(0)


@pytest.mark.parametrize(("width", "height"), [(390, 720), (720, 390)])
def test_a_miss_opens_larger_with_its_label_and_box_and_all_fits_a_phone(open_report, width, height):
    page = open_report()
    page.set_viewport_size({"width": width, "height": height})
    assert page.evaluate(
        "[document.documentElement, scores.parentNode].every(e => e.scrollWidth <= e.clientWidth)"
    )
    expect(page.locator("tbody th").last).to_have_text(f"light={TAG}")
    card = page.locator("#missed figure", has_text="fits badly")
    expect(card).to_contain_text("IoU 0.32 <b>.png at 244, 116")
    card.get_by_role("button").click()
    crop, label, box = (page.locator(f"dialog {part}").bounding_box() for part in ("img", ".label", ".box"))
    assert crop["width"] > 1.7 * card.bounding_box()["width"]
    assert label["x"] < box["x"] < box["x"] + box["width"] < label["x"] + label["width"]
    expect(page.locator("#close")).to_be_in_viewport(ratio=1)
    page.get_by_label("Show boxes").uncheck()
    expect(page.locator("dialog svg")).to_be_hidden()
    page.locator("#close").click()
    expect(page.locator("dialog")).to_be_hidden()


def test_it_says_when_it_shows_only_some(open_report, monkeypatch):
    monkeypatch.setattr(page_module, "MAX_SHOWN", 2)
    page = open_report()
    expect(page.locator("#missed h2")).to_have_text("Missed fruit: 3")
    expect(page.locator(".cut-short:visible")).to_contain_text("it shows 2 of them")
