import pytest

TOKEN = "a-token-for-the-tests"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "Pi.example", "origin": "https://pi.example"}, 200),
        ({"host": "other.example"}, 403),
        ({"host": "localhost.other.example"}, 403),
        ({"host": "localhost:8000", "origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, 403),
        ({"sec-fetch-site": "same-site", "sec-fetch-dest": "document"}, 403),
    ],
)
def test_only_our_own_pages_get_an_answer(serve, headers, status):
    reply = serve(allowed_hosts=["pi.example"]).get("/v1/status", headers=headers)
    assert reply.status_code == status
    assert reply.headers["cross-origin-resource-policy"] == "same-origin"
    assert "access-control-allow-origin" not in reply.headers


def test_a_link_from_another_site_opens_the_page(serve):
    reply = serve().get("/", headers={"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"})
    assert reply.status_code == 200
    assert "frame-ancestors 'none'" in reply.headers["content-security-policy"]


def test_everything_but_the_probes_needs_the_token(serve):
    api = serve(token=TOKEN)
    bearer = {"authorization": f"Bearer {TOKEN}"}
    paths = [
        *api.get("/openapi.json", headers=bearer).json()["paths"],
        "/",
        "/docs",
        "/page.js",
        "/openapi.json",
    ]
    for headers in (
        {},
        {"authorization": "Bearer wrong"},
        {"authorization": b"Bearer \xe9"},
        {"cookie": "walnut_0="},
    ):
        open_paths = {path for path in paths if api.get(path, headers=headers).status_code != 401}
        assert open_paths == {"/health/live", "/health/ready"}
    assert "hand-fed" not in api.get("/health/ready").text
    assert TOKEN not in api.get("/v1/status", headers=bearer).raise_for_status().text


def test_the_token_buys_a_cookie_that_other_sites_cannot_use(serve):
    api = serve(token=TOKEN)
    for wrong in ("", "é", "x" * 2000):
        assert api.post("/login", data={"token": wrong}).status_code == 401
    cookie = api.post("/login", data={"token": TOKEN}).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and TOKEN not in cookie
    assert api.get("/v1/status").status_code == 200
    assert api.post("/v1/detect", headers={"origin": "http://other.example"}).status_code == 403


def test_signing_in_leads_back_to_our_own_page_only(serve):
    api = serve(token=TOKEN)
    for page, target in [("/docs", "/docs"), ("//other.example", "/"), ("", "/")]:
        assert api.post("/login", data={"token": TOKEN, "page": page}).headers["location"] == target
    assert api.get("/login").headers["location"] == serve().get("/login").headers["location"] == "/"
