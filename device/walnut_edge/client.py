"""A client for the daemon. It imports only the standard library."""

import json
import os
import re
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlencode, urlsplit

from walnut_edge.errors import WalnutError

if TYPE_CHECKING:
    from walnut_edge.api.schemas import LiveResult, UploadResult
    from walnut_edge.api.settings_routes import RunningSettings
    from walnut_edge.api.target_routes import ReportedTarget
    from walnut_edge.api.target_schemas import OneTarget, TargetList

_NETWORK_S = 5.0
_REUSE_S = 3.0  # The daemon closes a connection that has been idle for 5 s.
_MAX_IDLE = 4
_CLOCK_SAMPLES = 8
_CLOCK_SLACK_S = 0.001
_POSES_AT_ONCE = 2000

_Idle = tuple[HTTPConnection, float, int]  # with when it was last used, and by which process


class NoResult(WalnutError):
    """A request failed. `code` is the API's problem code, or `unreachable`, `bad-reply` or `not-live`."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(f"{code}: {detail}")
        self.code, self.detail = code, detail

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        """Lets the error pass from a worker process to its parent."""
        return type(self), (self.code, self.detail)


class Client:
    """Calls a daemon. It refuses results from the demo or a recording unless `allow_not_live` is set.

    `clock` gives the time, in seconds, that the caller's poses are stamped with. Threads may share a client.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        token: str | None = None,
        *,
        allow_not_live: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._url = url.rstrip("/")
        self._token = (token or "").strip()  # A token read from a file ends in a newline.
        self._allow_not_live = allow_not_live
        self._clock = clock
        self._clock_offset_s: float | None = None
        self._idle: deque[_Idle] = deque()
        weakref.finalize(self, _close_all, self._idle)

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
        result: LiveResult = self._request("GET", f"/v1/detections?{urlencode(query)}", None, timeout_s)
        self._check_live(result)
        return result

    def detect(self, image: bytes, timeout_s: float = 60.0, threshold: float | None = None) -> "UploadResult":
        """Uploads the bytes of an image file, and returns the walnuts in it."""
        if not isinstance(image, (bytes, bytearray, memoryview)):
            raise NoResult(
                "bad-image", f"detect needs the bytes of an image file, not {type(image).__name__}"
            )
        query = "" if threshold is None else f"?{urlencode({'threshold': threshold})}"
        result: UploadResult = self._request("POST", f"/v1/detect{query}", image, timeout_s)
        return result

    def status(self) -> Any:
        """Returns the JSON of `/v1/status`."""
        return self.request("GET", "/v1/status")

    def age_ms(self, result: "LiveResult") -> float:
        """Asks the daemon's clock how old a result's frame is now, however long the result has been kept."""
        status = self.status()
        if status["session_id"] != result["session_id"]:
            raise NoResult("stale", "the daemon has restarted since this result")
        return 1000 * (float(status["monotonic_s"]) - result["captured_monotonic_s"])

    def settings(self) -> "RunningSettings":
        """Returns the threshold and the exposure."""
        settings: RunningSettings = self.request("GET", "/v1/settings")
        return settings

    def change_settings(self, **changes: float | None) -> "RunningSettings":
        """Changes `threshold`, `exposure_us` or `max_exposure_us` until the daemon restarts."""
        settings: RunningSettings = self.request("PATCH", "/v1/settings", changes)
        return settings

    def sync_clock(self) -> float:
        """Measures and returns what must be added to a time on the caller's clock to give the daemon's."""
        samples = []
        for _ in range(_CLOCK_SAMPLES):
            sent_s = self._clock()
            daemon_s: float = self.request("GET", "/v1/clock")["monotonic_s"]
            trip_s = self._clock() - sent_s
            samples.append((abs(trip_s), daemon_s - sent_s - trip_s / 2))
        # The quickest round trip leaves the least doubt about when the daemon read its clock.
        offset_s = self._clock_offset_s = min(samples)[1]
        return offset_s

    def daemon_time_s(self, time_s: float | None = None) -> float:
        """Converts a time on the caller's clock, by default now, to the daemon's."""
        time_s, offset_s = self._clock() if time_s is None else time_s, self._clock_offset_s
        return time_s + (self.sync_clock() if offset_s is None else offset_s)

    def send_pose(
        self, translation_m: Iterable[float], rotation_xyzw: Iterable[float], time_s: float | None = None
    ) -> None:
        """Posts the flange's pose in the base frame, at a time on the caller's clock or else now."""
        self.send_poses([{"time_s": time_s, "translation_m": translation_m, "rotation_xyzw": rotation_xyzw}])

    def send_poses(self, poses: Iterable[Mapping[str, Any]]) -> None:
        """Posts poses that have the keys of `POST /v1/poses`, with `time_s` on the caller's clock."""
        now_s = self._clock()
        stamped = [{**pose, "time_s": now_s} if pose.get("time_s") is None else pose for pose in poses]
        for start in range(0, len(stamped), _POSES_AT_ONCE):
            batch = stamped[start : start + _POSES_AT_ONCE]
            try:
                self._post_poses(batch)
            except NoResult as error:
                self._clock_offset_s = None  # The daemon's machine may have restarted, with a new clock.
                if error.code != "bad-parameter":
                    raise
                self._post_poses(batch)

    def targets(self, **filters: object) -> "TargetList":
        """Returns the map. `filters` are the parameters of `GET /v1/targets`, and may be lists.

        With `allow_stale=True` any map is returned, and the caller must check its `live`.
        """
        query = urlencode({name: value for name, value in filters.items() if value is not None}, doseq=True)
        listed: TargetList = self.request("GET", f"/v1/targets?{query}")
        if not filters.get("allow_stale"):
            self._check_live(listed)
        return listed

    def target(self, target_id: int, session_id: str | None = None) -> "OneTarget":
        """Returns one target. With `session_id`, an id from before a restart is `not-found`."""
        query = f"?{urlencode({'session_id': session_id})}" if session_id else ""
        target: OneTarget = self.request("GET", f"/v1/targets/{target_id}{query}")
        self._check_live(target)
        return target

    def report(
        self, target_id: int, state: Literal["picked", "failed", "open"], session_id: str | None = None
    ) -> "ReportedTarget":
        """Reports a pick or a failure. With `session_id`, an id from before a restart is `not-found`."""
        body = {"state": state, "session_id": session_id}
        target: ReportedTarget = self.request("PATCH", f"/v1/targets/{target_id}", body)
        return target

    def clear_targets(self) -> int:
        """Empties the map, and returns how many targets it held."""
        return int(self.request("DELETE", "/v1/targets")["cleared"])

    def request(self, method: str, path: str, json_body: object = None) -> Any:
        """Calls any route, and returns its JSON. Arrays and NumPy's numbers may stand in `json_body`."""
        body = None if json_body is None else json.dumps(json_body, default=_as_json).encode()
        return self._request(method, path, body, 0)

    def _check_live(self, reply: Mapping[str, Any]) -> None:
        if not (reply["live"] or self._allow_not_live):
            cause = f"the source is '{reply['source']}', which is not the real world now"
            raise NoResult("not-live", f"{cause}; for a trial, set allow_not_live")

    def _post_poses(self, poses: list[Mapping[str, Any]]) -> None:
        offset_s = self.daemon_time_s(0)
        body = {"poses": [{**pose, "time_s": pose["time_s"] + offset_s} for pose in poses]}
        sent_s = self._clock()
        arrived_s = self.request("POST", "/v1/poses", body)["monotonic_s"] - offset_s
        # The request must have arrived while it was under way. If not, a clock has drifted or been set.
        if not sent_s - _CLOCK_SLACK_S <= arrived_s <= self._clock() + _CLOCK_SLACK_S:
            self._clock_offset_s = None

    def _request(self, method: str, path: str, body: bytes | None, timeout_s: float) -> Any:
        # Check the token here, because the error from http.client would show it.
        if not re.fullmatch(r"[!-~]*", self._token):
            raise NoResult("unauthorized", "the token is wrong: it must be ASCII characters without spaces")
        try:
            # A kept connection may have been closed, so it carries only requests that can safely be repeated.
            if (method == "GET" or path == "/v1/poses") and (kept := self._take_idle()):
                with suppress(ConnectionError):
                    return self._exchange(kept, method, path, body, timeout_s)
            return self._exchange(self._connect(timeout_s), method, path, body, timeout_s)
        except (OSError, HTTPException) as error:
            raise NoResult("unreachable", f"{self._url}: {error}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise NoResult("bad-reply", f"{self._url} is not a Walnut Edge daemon") from error

    def _connect(self, timeout_s: float) -> HTTPConnection:
        url = urlsplit(self._url)
        if url.scheme not in ("http", "https"):
            raise NoResult("unreachable", f"{self._url} does not begin with http:// or https://")
        connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
        connection = connect(url.netloc, timeout=timeout_s + _NETWORK_S)
        connection.connect()
        return connection

    def _take_idle(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                connection, used_s, process = self._idle.pop()
                if time.monotonic() - used_s < _REUSE_S and process == os.getpid():
                    return connection
                connection.close()
        return None

    def _exchange(
        self, connection: HTTPConnection, method: str, path: str, body: bytes | None, timeout_s: float
    ) -> Any:
        """Makes one request. The connection is kept if that succeeds, and is closed otherwise."""
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        try:
            connection.sock.settimeout(timeout_s + _NETWORK_S)
            # An upload may be refused before it has all been sent, and the refusal can still be read.
            with suppress(ConnectionError):
                connection.request(method, urlsplit(self._url).path + path, body, headers)
            with connection.getresponse() as reply:
                answer = json.load(reply)
            if reply.status != 200:
                raise NoResult(answer["code"], answer["detail"])
        except BaseException:
            connection.close()
            raise
        if not reply.will_close and len(self._idle) < _MAX_IDLE:
            self._idle.append((connection, time.monotonic(), os.getpid()))
        else:
            connection.close()
        return answer


def _as_json(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _close_all(idle: deque[_Idle]) -> None:
    for connection, *_ in idle:
        connection.close()
