import pytest

from walnut_edge.labels.draft_file import read_draft

expect = pytest.importorskip("playwright.sync_api").expect
SURE, FAINT = (100, 100, 0.9), (300, 100, 0.4)


@pytest.fixture
def open_page(browser):
    """`open_page(url, **options)` opens the page on its first tile."""
    contexts, errors = [], []

    def start(url, **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1000, "height": 600}} | options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(str(url))
        expect(page.locator("#done")).to_be_enabled()
        expect(page.locator("#empty")).to_be_hidden()
        return page

    yield start
    for context in contexts:
        context.close()
    assert not errors


def spot(page, x, y):
    """Returns where a point of the 640x360 picture is on the screen."""
    stage = page.locator("#stage").bounding_box()
    scale = min(stage["width"] / 640, stage["height"] / 360)
    return stage["x"] + stage["width"] / 2 + (x - 320) * scale, stage["y"] + stage["height"] / 2 + (
        y - 180
    ) * scale


def saved(page, picture):
    """Returns each saved box's status and corners, to the nearest 2 px."""
    expect(page.locator("#saved")).to_have_text("Saved")
    draft = read_draft(picture)
    corners = (2 * (draft.corners() * (320, 180, 320, 180)).round()).tolist()
    return [(box.status, *each) for box, each in zip(draft.boxes, corners, strict=True)]


def test_by_mouse(review, open_page, drafted, tmp_path):
    picture = drafted("<i>a.png", SURE, FAINT)
    page = open_page(review(tmp_path).base_url)
    expect(page.locator("#where")).to_have_text("1 nut · <i>a.png")
    start = saved(page, picture)

    def drag(begin, end):
        page.mouse.move(*spot(page, *begin))
        page.mouse.down()
        page.mouse.move(*spot(page, *end), steps=2)
        page.mouse.up()

    page.mouse.click(*spot(page, 116, 116))
    drag((316, 116), (336, 156))
    drag((352, 172), (362, 192))
    page.mouse.click(*spot(page, 516, 116))
    drag((100, 300), (60, 250))
    assert saved(page, picture) == [
        ("rejected", 100, 100, 132, 132),
        ("accepted", 320, 140, 362, 192),
        ("accepted", 492, 92, 540, 140),
        ("accepted", 60, 250, 100, 300),
    ]
    page.get_by_role("button", name="All correct").click()
    expect(page.locator("#empty")).to_contain_text("Every tile is checked")
    assert read_draft(picture).is_checked
    page.reload()
    for _ in range(6):
        page.get_by_role("button", name="Undo").click()
    assert saved(page, picture) == start
    assert not read_draft(picture).is_touched


def test_by_keyboard(review, open_page, drafted, tmp_path):
    picture = drafted("a.png", SURE, FAINT)
    page = open_page(review(tmp_path).base_url)
    keys = "n r n a ArrowRight Shift+ArrowDown Escape Shift+ArrowDown Shift+ArrowDown Space Control+z"
    for key in keys.split():
        page.keyboard.press(key)
    assert saved(page, picture) == [("rejected", 100, 100, 132, 132), ("accepted", 304, 98, 336, 134)]
    page.keyboard.press("y")
    page.keyboard.press("Enter")
    assert [status for status, *_ in saved(page, picture)] == ["rejected", "accepted", "accepted"]
    assert read_draft(picture).is_checked


def test_by_touch_on_a_phone(review, open_page, drafted, tmp_path):
    picture = drafted("a.png", SURE, FAINT)
    page = open_page(review(tmp_path).base_url, viewport={"width": 390, "height": 720}, has_touch=True)
    device = page.context.new_cdp_session(page)

    def swipe(*steps):
        for kind, points in zip(("touchStart", "touchMove", "touchEnd"), (*steps, ()), strict=True):
            fingers = [
                dict(zip("xy", spot(page, *point), strict=True), id=n) for n, point in enumerate(points)
            ]
            device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})

    page.get_by_role("button", name="Box 1 is a nut").tap()  # the more doubtful
    page.touchscreen.tap(*spot(page, 516, 216))
    swipe([(116, 116)], [(156, 216)])
    swipe([(316, 116), (400, 116)], [(250, 116), (470, 116)])
    expect(page.locator("#zoom")).to_have_attribute("aria-pressed", "true")
    assert [box[:3] for box in saved(page, picture)] == [
        ("accepted", 140, 200),
        ("accepted", 300, 100),
        ("accepted", 500, 200),
    ]
    expect(page.locator("#done")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_kill_loses_nothing_and_later_edits_are_saved_on_a_restart(
    launch_review, open_page, drafted, tmp_path
):
    picture = drafted("a.png", SURE, FAINT)
    process, url = launch_review(tmp_path)
    page = open_page(url)
    page.mouse.click(*spot(page, 116, 116))
    expect(page.locator("#saved")).to_have_text("Saved")
    process.kill()
    process.wait()
    assert [box.status for box in read_draft(picture).boxes] == ["rejected", "proposed"]
    page.mouse.click(*spot(page, 316, 116))
    expect(page.locator("#saved")).to_have_text("Not saved yet")
    launch_review(tmp_path, url.rpartition(":")[2])
    assert [status for status, *_ in saved(page, picture)] == ["rejected", "accepted"]
