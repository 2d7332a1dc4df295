import shutil

import pytest

from walnut_edge.capture.frame import SourceError
from walnut_edge.images import read_image

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
TOKEN = "a-token-for-the-tests"
BOX_EDGE = """() => {
  const view = document.getElementById("view"), scale = view.width / 640;
  return [...view.getContext("2d").getImageData(100 * scale, 116 * scale, 1, 1).data];
}"""


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def phone(browser):
    with browser.new_context(viewport={"width": 360, "height": 740}, device_scale_factor=3) as context:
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
    assert phone.evaluate("document.documentElement.scrollWidth") == 360

    with phone.expect_download() as download:
        phone.get_by_text("Download this frame").click()
    saved = read_image(download.value.path())
    assert abs(saved.astype(int) - scene((100, 100))).mean() < 4

    phone.get_by_text("API reference").click()
    expect(phone.get_by_role("heading", name="GET /v1/detections")).to_be_visible()
    assert all(url.startswith((str(api.base_url), "data:")) for url in urls)


def test_a_fault_takes_the_picture_down_and_stays_text(phone, serve, scene):
    api = serve()
    api.show(scene((100, 100)))
    phone.goto(str(api.base_url))
    expect(phone.locator("#state")).to_have_text("1 in view")
    api.show(SourceError("<b>clip</b>.mp4 is gone"))
    expect(phone.get_by_role("alert")).to_have_text("<b>clip</b>.mp4 is gone")
    expect(phone.locator("#faults")).to_contain_text("<b>clip</b>")
    assert phone.evaluate(BOX_EDGE) == [0, 0, 0, 0]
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
