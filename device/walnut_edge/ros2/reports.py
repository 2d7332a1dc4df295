"""Passes a controller's picks and failures to the daemon."""

from collections.abc import Sequence
from typing import Literal

from pydantic import ValidationError

from walnut_edge.client import Client, NoResult
from walnut_edge.common.settings import Table
from walnut_edge.common.validation import first_fault

State = Literal["picked", "failed", "open"]
# Two nuts' centres are at least twice this far apart, so a point this near to one is nearer than to another.
MAX_MISS_M = 0.0175


class ReportMessage(Table):
    id: int
    state: State
    session_id: str  # Ids start again when the daemon restarts, so an id alone could name another nut.


def report_by_id(client: Client, text: str) -> dict[str, object]:
    """Sends a `ReportMessage` in JSON, and returns the daemon's reply."""
    try:
        message = ReportMessage.model_validate_json(text)
    except ValidationError as error:
        raise NoResult("bad-parameter", first_fault(error)) from None
    return dict(client.report(message.id, message.state, message.session_id))


def report_by_position(client: Client, position_m: Sequence[float], state: State) -> dict[str, object]:
    """Reports on the target at a point in the base frame, and returns the daemon's reply."""
    # The gripper often covers the lens at a pick, which must not lose the report.
    reply = client.targets(
        state=["open", "failed", "missing"],
        near_m=position_m,
        within_m=MAX_MISS_M,
        allow_stale=True,
    )
    if not reply["targets"]:
        raise NoResult("not-found", f"no unpicked target is within {1000 * MAX_MISS_M:g} mm of that point")
    nearest = min(reply["targets"], key=lambda target: target["distance_m"])
    return dict(client.report(nearest["id"], state, reply["session_id"]))
