"""Access control: token authentication, and protection against requests from other sites."""

import hmac
import ipaddress
import re
from urllib.parse import parse_qs

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from walnut_edge.api.problems import Problem, RequestCode
from walnut_edge.api.settings import AccessSettings

PROBES = ("/health/live", "/health/ready")
LOGIN = "/login"
PAGES = ("/", "/docs", LOGIN)
COOKIE_S = 30 * 24 * 3600
MAX_FORM_BYTES = 1024
REPLY_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    # Browsers send no Origin when a page embeds a picture, so the reply itself must forbid that.
    (b"cross-origin-resource-policy", b"same-origin"),
    (
        b"content-security-policy",
        b"default-src 'self'; img-src data:; style-src 'self' 'unsafe-inline'; "
        b"form-action 'self'; frame-ancestors 'none'",
    ),
]
NEEDS_TOKEN = Problem(RequestCode.UNAUTHORIZED, "send the token as 'Authorization: Bearer TOKEN'")
WRONG_TOKEN = Problem(RequestCode.UNAUTHORIZED, "the token is wrong")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class AccessMiddleware:
    """Refuses other sites' pages and, if a token is set, callers without it. Adds security headers."""

    def __init__(self, app: ASGIApp, settings: AccessSettings, login_page: str = "login.html") -> None:
        self._app = app
        self._login_page = login_page
        self._hosts = {host.lower() for host in (settings.host, *settings.allowed_hosts)}
        self._token = settings.token.get_secret_value() if settings.token else ""
        # Browsers send a cookie to every port of a host, so the cookie must not be the token itself.
        self._cookie = hmac.digest(self._token.encode(), b"cookie", "sha256").hex()
        self._cookie_name = f"walnut_{settings.port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *REPLY_HEADERS]
            await send(message)

        answer = await self._intercept(Request(scope, receive)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send_with_headers)

    async def _intercept(self, request: Request) -> Response | None:
        """Returns a refusal or a login reply, or None to pass the request on to the app."""
        path = request.scope["path"]
        if refusal := self._cross_site_refusal(request):
            return Problem(RequestCode.FORBIDDEN, refusal).response()
        if path == LOGIN:
            signing_in = self._token and request.method == "POST"
            return await self._log_in(request) if signing_in else RedirectResponse("/", 303)
        if not self._token or path in PROBES:
            return None
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _matches_secret(offered, self._token):
            return None
        if _matches_secret(request.cookies.get(self._cookie_name, ""), self._cookie):
            return None
        if path in PAGES and "text/html" in request.headers.get("accept", ""):
            return _ask_for_token(self._login_page, path)
        return (WRONG_TOKEN if scheme.lower() == "bearer" and offered else NEEDS_TOKEN).response()

    def _cross_site_refusal(self, request: Request) -> str | None:
        """Returns the reason to refuse a request that may come from another site's page, or None."""
        headers = request.headers
        authority = headers.get("host", "").lower()
        host = re.sub(r":\d+$", "", authority)
        # This stops DNS rebinding, where a site points its own name at 127.0.0.1. A token stops it too.
        if not (self._token or is_loopback(host) or host in self._hosts):
            return f"the host {host!r} is not in allowed_hosts"
        origin = headers.get("origin")
        other_origin = origin is not None and origin.lower().partition("://")[2] != authority
        other_site = headers.get("sec-fetch-site") in ("same-site", "cross-site")
        followed_link = headers.get("sec-fetch-dest") == "document" and request.scope["path"] in PAGES
        if other_origin or (other_site and not followed_link):
            return "requests from another site's page are refused"
        return None

    async def _log_in(self, request: Request) -> Response:
        headers = request.headers
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_FORM_BYTES:
            return NEEDS_TOKEN.response()
        form = parse_qs((await request.body()).decode("latin-1"))
        # Only our own pages are accepted, so that the form cannot send a browser to another site.
        page = next((page for page in PAGES if [page] == form.get("page")), "/")
        if not _matches_secret(form.get("token", [""])[0].strip(), self._token):
            return _ask_for_token(self._login_page, page, refused=True)
        response = RedirectResponse(page, 303)
        response.set_cookie(self._cookie_name, self._cookie, COOKIE_S, httponly=True, samesite="strict")
        return response


def _ask_for_token(template: str, page: str, refused: bool = False) -> Response:
    """Returns the sign-in form, which leads on to `page`."""
    from walnut_edge.common.templates import load_template  # Imported here to keep start-up quick.

    shown = load_template("walnut_edge.api", template).render(page=page, refused=refused)
    return Response(shown, 401, {"WWW-Authenticate": "Bearer"}, "text/html")


def _matches_secret(offered: str, secret: str) -> bool:
    """Compares in constant time."""
    return hmac.compare_digest(offered.encode(), secret.encode())
