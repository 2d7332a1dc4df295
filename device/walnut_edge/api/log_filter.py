"""Keeps a flood of failing requests from filling the log."""

import logging
import time

REPEAT_S = 60.0


class RepeatFilter(logging.Filter):
    """Passes each library's log statement at most once in `REPEAT_S`, for each kind of exception."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until_s: dict[object, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("walnut_edge"):
            return True
        statement = record.pathname, record.lineno, record.exc_info and record.exc_info[0]
        now_s = time.monotonic()
        if now_s < self._quiet_until_s.get(statement, now_s):
            return False
        self._quiet_until_s[statement] = now_s + REPEAT_S
        return True
