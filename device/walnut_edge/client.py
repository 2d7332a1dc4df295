"""A client for the daemon. It imports only the standard library."""

import json
from http.client import HTTPException
from typing import TYPE_CHECKING, Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from walnut_edge.errors import WalnutError

if TYPE_CHECKING:
    from walnut_edge.service.replies import LiveResult, UploadResult

_NETWORK_S = 5.0


class NoResult(WalnutError):
    """`code` is the API's problem code, or `unreachable`, `bad-reply` or `not-live`."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(f"{code}: {detail}")
        self.code = code


class Client:
    """Refuses results from the demo or a recording unless `allow_not_live` is set."""

    def __init__(
        self, url: str = "http://127.0.0.1:8000", token: str | None = None, *, allow_not_live: bool = False
    ) -> None:
        self._url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._allow_not_live = allow_not_live
        self._opener = build_opener(ProxyHandler({}))  # The token is not for a proxy.

    def detections(
        self,
        *,
        after: "LiveResult | None" = None,
        fresh: bool = False,
        max_age_ms: float | None = None,
        timeout_s: float = 2.0,
    ) -> "LiveResult":
        """The newest result: later than `after` if given, and exposed after this call if `fresh`."""
        query: dict[str, object] = {"fresh": fresh, "timeout_ms": timeout_s * 1000}
        if after:
            query |= {"after_seq": after["seq"], "session_id": after["session_id"]}
        if max_age_ms is not None:
            query["max_age_ms"] = max_age_ms
        result: LiveResult = self._ask(f"/v1/detections?{urlencode(query)}", None, timeout_s)
        if not (result["live"] or self._allow_not_live):
            raise NoResult("not-live", f"the source is '{result['source']}', which is not the real world now")
        return result

    def detect(self, image: bytes, timeout_s: float = 60.0) -> "UploadResult":
        """The walnuts in the bytes of an image file."""
        result: UploadResult = self._ask("/v1/detect", image, timeout_s)
        return result

    def status(self) -> Any:
        """The JSON of `/v1/status`."""
        return self._ask("/v1/status", None, 0)

    def _ask(self, path: str, body: bytes | None, timeout_s: float) -> Any:
        request = Request(self._url + path, body, self._headers)
        try:
            try:
                reply = self._opener.open(request, timeout=timeout_s + _NETWORK_S)
            except HTTPError as refusal:
                reply = refusal
            with reply:
                answer = json.load(reply)
            if reply.status != 200:
                raise NoResult(answer["code"], answer["detail"])
            return answer
        except (OSError, HTTPException) as error:
            raise NoResult("unreachable", f"{self._url}: {error}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise NoResult("bad-reply", f"{self._url} is not a Walnut Edge daemon") from error
