"""A client for the daemon. It imports only the standard library."""

import json
import re
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

from walnut_edge.errors import WalnutError

if TYPE_CHECKING:
    from walnut_edge.api.schemas import LiveResult, UploadResult

_NETWORK_S = 5.0


class NoResult(WalnutError):
    """A request failed. `code` is the API's problem code, or `unreachable`, `bad-reply` or `not-live`."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(f"{code}: {detail}")
        self.code = code


class Client:
    """Calls a daemon. It refuses results from the demo or a recording unless `allow_not_live` is set."""

    def __init__(
        self, url: str = "http://127.0.0.1:8000", token: str | None = None, *, allow_not_live: bool = False
    ) -> None:
        self._url = url.rstrip("/")
        self._token = (token or "").strip()  # A token read from a file ends in a newline.
        self._allow_not_live = allow_not_live

    def detections(
        self,
        *,
        after: "LiveResult | None" = None,
        fresh: bool = False,
        max_age_ms: float | None = None,
        timeout_s: float = 2.0,
    ) -> "LiveResult":
        """Returns the newest result: later than `after` if given, and exposed after this call if `fresh`."""
        query: dict[str, object] = {"fresh": fresh, "timeout_ms": timeout_s * 1000}
        if after:
            query |= {"after_seq": after["seq"], "session_id": after["session_id"]}
        if max_age_ms is not None:
            query["max_age_ms"] = max_age_ms
        result: LiveResult = self._request(f"/v1/detections?{urlencode(query)}", None, timeout_s)
        if not (result["live"] or self._allow_not_live):
            cause = f"the source is '{result['source']}', which is not the real world now"
            raise NoResult("not-live", f"{cause}; for a trial, set allow_not_live")
        return result

    def detect(self, image: bytes, timeout_s: float = 60.0, threshold: float | None = None) -> "UploadResult":
        """Uploads the bytes of an image file, and returns the walnuts in it."""
        if not isinstance(image, (bytes, bytearray, memoryview)):
            raise NoResult(
                "bad-image", f"detect needs the bytes of an image file, not {type(image).__name__}"
            )
        query = "" if threshold is None else f"?{urlencode({'threshold': threshold})}"
        result: UploadResult = self._request(f"/v1/detect{query}", image, timeout_s)
        return result

    def status(self) -> Any:
        """Returns the JSON of `/v1/status`."""
        return self._request("/v1/status", None, 0)

    def age_ms(self, result: "LiveResult") -> float:
        """Asks the daemon's clock how old a result's frame is now, however long the result has been kept."""
        status = self.status()
        if status["session_id"] != result["session_id"]:
            raise NoResult("stale", "the daemon has restarted since this result")
        return 1000 * (float(status["monotonic_s"]) - result["captured_monotonic_s"])

    def _request(self, path: str, body: bytes | None, timeout_s: float) -> Any:
        # Check the token here, because the error from http.client would show it.
        if not re.fullmatch(r"[!-~]*", self._token):
            raise NoResult("unauthorized", "the token is wrong: it must be ASCII characters without spaces")
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        try:
            url = urlsplit(self._url)
            if url.scheme not in ("http", "https"):
                raise NoResult("unreachable", f"{self._url} does not begin with http:// or https://")
            connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
            with closing(connect(url.netloc, timeout=timeout_s + _NETWORK_S)) as connection:
                connection.connect()
                # An upload may be refused before it has all been sent, and the refusal can still be read.
                with suppress(ConnectionError):
                    connection.request("GET" if body is None else "POST", url.path + path, body, headers)
                with connection.getresponse() as reply:
                    answer = json.load(reply)
            if reply.status != 200:
                raise NoResult(answer["code"], answer["detail"])
            return answer
        except (OSError, HTTPException) as error:
            raise NoResult("unreachable", f"{self._url}: {error}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise NoResult("bad-reply", f"{self._url} is not a Walnut Edge daemon") from error
