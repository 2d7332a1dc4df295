import base64
import itertools

import cv2
import numpy as np
import pytest

from walnut_edge.capture.frame import SourceError
from walnut_edge.images import decode_image, read_image

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
TOKEN = "a-token-for-the-tests"
GREEN = ".badge.good"
# Keeps the rectangles behind the labels of the last drawing.
RECORD_LABELS = """
  const pen = CanvasRenderingContext2D.prototype, { drawImage, fillRect } = pen;
  pen.drawImage = function (...all) { window.plates = []; drawImage.apply(this, all); };
  pen.fillRect = function (...all) { window.plates.push(all); fillRect.apply(this, all); };
"""
BOX_EDGE = """() => {
  const view = document.getElementById("view"), scale = view.width / 640;
  return [...view.getContext("2d").getImageData(100 * scale, 116 * scale, 1, 1).data];
}"""


@pytest.fixture
def phone(browser):
    with browser.new_context(viewport={"width": 390, "height": 720}, device_scale_factor=2) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


def test_a_technician_logs_in_once_looks_and_saves_a_frame(phone, serve, scene):
    api, urls = serve(token=TOKEN), []
    api.show(scene((100, 100)))
    phone.on("request", lambda request: urls.append(request.url))
    phone.goto(str(api.base_url))
    for token in ("wrong", TOKEN):
        expect(phone.get_by_role("alert")).to_have_count(int(token == TOKEN))
        phone.get_by_label("Access token").fill(token)
        phone.get_by_role("button").click()
    expect(phone.locator("#state")).to_have_text("1 in view")
    phone.reload()
    expect(phone.locator("#state")).to_have_text("1 in view")
    assert phone.evaluate(BOX_EDGE) == [255, 92, 240, 255]
    assert phone.evaluate("document.documentElement.scrollWidth") == 390

    with phone.expect_download() as download:
        phone.get_by_text("Download this frame").click()
    saved = read_image(download.value.path())
    assert abs(saved.astype(int) - scene((100, 100))).mean() < 4

    phone.get_by_text("API reference").click()
    expect(phone.get_by_role("heading", name="GET /v1/detections")).to_be_visible()
    assert phone.evaluate("document.documentElement.scrollWidth") == 390
    assert all(url.startswith((str(api.base_url), "data:")) for url in urls)


def test_a_fault_takes_the_picture_down_and_stays_text(phone, serve, scene):
    api = serve()
    api.show(scene((100, 100)))
    phone.goto(str(api.base_url))
    expect(phone.locator("#state")).to_have_text("1 in view")
    expect(phone.locator(GREEN)).to_have_text(["Live", "1 in view"])
    api.show(SourceError("<b>clip</b>.mp4 is gone"))
    expect(phone.get_by_role("alert")).to_have_text("<b>clip</b>.mp4 is gone")
    expect(phone.locator("#faults")).to_contain_text("<b>clip</b>")
    assert phone.evaluate(BOX_EDGE) == [0, 0, 0, 0]
    expect(phone.locator(GREEN)).to_have_count(0)
    api.server.should_exit = True
    expect(phone.locator("#state")).to_have_text("No connection")


def test_another_origins_page_reads_nothing_even_after_login(phone, serve, scene):
    api, other = serve(token=TOKEN), serve()
    api.show(scene())
    phone.request.post(f"{api.base_url}/login", form={"token": TOKEN})
    assert phone.goto(f"{api.base_url}/v1/status").status == 200
    # Served with no policy of its own, so that only the daemon can refuse.
    phone.route(f"{other.base_url}/blank", lambda route: route.fulfill(content_type="text/html", body=""))
    phone.goto(f"{other.base_url}/blank")
    attempts = """(url) => Promise.allSettled([
      fetch(url + "/v1/detections", { credentials: "include" }),
      Object.assign(new Image(), { src: url + "/v1/frame.jpg" }).decode(),
    ]).then((results) => results.map((result) => result.status))"""
    assert phone.evaluate(attempts, str(api.base_url)) == ["rejected", "rejected"]


def look(phone, api):
    phone.goto(str(api.base_url))
    expect(phone.locator(GREEN)).to_have_count(2)


def test_signing_in_at_the_reference_stays_there(phone, serve):
    api = serve(token=TOKEN)
    phone.goto(f"{api.base_url}/docs")
    expect(phone.get_by_text("sudo walnut listen")).to_be_visible()
    phone.get_by_label("Access token").fill(TOKEN)
    phone.get_by_role("button").click()
    expect(phone.locator("#errors")).to_contain_text("older than max_age_ms")
    phone.goto(f"{api.base_url}/login")
    expect(phone.locator("#state")).to_have_text("Starting")


def test_a_paused_picture_is_never_green_and_still_shows_faults(phone, serve, scene):
    api = serve()
    api.show(scene((100, 100)))
    look(phone, api)
    phone.get_by_text("Pause").click()
    expect(phone.locator("#source")).to_contain_text("Paused")
    assert phone.locator(GREEN).count() == 0
    api.show(SourceError("unplugged"))
    expect(phone.locator("#state")).to_have_text("Source unavailable")
    api.server.should_exit = True
    expect(phone.locator("#state")).to_have_text("No connection")


def test_a_picture_expires_while_the_daemon_hangs(phone, serve, scene):
    api = serve()
    api.show(scene((100, 100)))
    look(phone, api)
    phone.evaluate("window.fetch = () => new Promise(() => {}); null")
    expect(phone.locator(GREEN)).to_have_count(0)
    assert phone.evaluate(BOX_EDGE) == [0, 0, 0, 0]


def test_labels_never_overprint_and_can_be_hidden(phone, serve, scene):
    api = serve()
    api.show(scene(*[(x, y) for x in range(4, 600, 48) for y in range(4, 320, 48)]))
    phone.add_init_script(RECORD_LABELS)
    phone.goto(str(api.base_url))
    expect(phone.locator("#crowding")).to_contain_text("of 91 labels fit")
    plates = phone.evaluate("window.plates")
    assert len(plates) > 15
    for (x, y, width, height), (other_x, other_y, other_width, _) in itertools.combinations(plates, 2):
        assert abs(y - other_y) >= height or x + width < other_x or other_x + other_width < x
    phone.get_by_role("button", name="Labels").click()
    assert phone.evaluate("window.plates") == []


def test_the_focus_bar_is_short_when_blurred_and_ignores_a_covered_lens(phone, serve, scene):
    api, focus = serve(), phone.locator("#focus")

    def show(picture):
        api.show(picture)
        return api.pipeline.snapshot.info.quality["sharpness"]

    def bar_share():
        return phone.evaluate("parseFloat(document.getElementById('sharpness-now').style.width) / 100")

    blurred = show(cv2.GaussianBlur(scene((100, 100), (300, 200)) * np.uint8(2), (0, 0), 5))
    phone.goto(str(api.base_url))
    expect(focus).to_contain_text(f"{blurred:.3f}, best")
    assert bar_share() < 0.3
    show(scene() // 32)
    expect(phone.locator("#state")).to_have_text("Too dark")
    assert focus.text_content() == f"\N{EN DASH}, best {blurred:.3f}"
    sharp = show(scene())
    expect(focus).to_have_text(f"{sharp:.3f}, best {sharp:.3f}")
    assert bar_share() > 0.4


@pytest.mark.parametrize("turned", [False, True], ids=["wide picture", "tall picture"])
def test_the_controls_stay_on_screen_either_way_up(phone, serve, scene, turned):
    api = serve()
    for picture in (SourceError("unplugged " * 40), scene() * 0, scene() | 255):
        api.show(picture)
    api.show(scene().swapaxes(0, 1).copy() if turned else scene())
    look(phone, api)
    expect(phone.locator("#faults li")).to_have_count(3)
    for width, height in [(390, 720), (720, 390)]:
        phone.set_viewport_size({"width": width, "height": height})
        for part in phone.locator("#view, #sharpness, #controls button, #state").all():
            expect(part).to_be_in_viewport(ratio=0.99)


def test_a_large_source_is_shown_small_and_saved_whole(phone, serve, scene):
    api = serve()
    api.show(cv2.resize(scene(), (2560, 1440), interpolation=cv2.INTER_NEAREST))
    with phone.expect_response("**/v1/preview*") as reply:
        look(phone, api)
    jpeg = base64.b64decode(reply.value.json()["jpeg_base64"])
    assert decode_image(jpeg).shape[1] <= 640
    phone.get_by_text("Pause").click()
    with phone.expect_download() as download:
        phone.get_by_text("Download this frame").click()
    assert read_image(download.value.path()).shape == (1440, 2560, 3)
