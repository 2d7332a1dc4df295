"""The reasons why the pipeline may have no result to give."""

from dataclasses import dataclass
from enum import StrEnum


class FaultCode(StrEnum):
    """Why the daemon has no result, for programs to branch on."""

    STARTING = "starting"
    STOPPING = "stopping"
    CANNOT_START = "cannot-start"
    WEDGED = "wedged"
    SOURCE_UNAVAILABLE = "source-unavailable"
    SOURCE_ENDED = "source-ended"
    DETECTOR_FAILED = "detector-failed"
    WRONG_CALIBRATION = "wrong-calibration"
    TOO_DARK = "too-dark"
    OVEREXPOSED = "overexposed"
    FEATURELESS = "featureless"
    BLURRED = "blurred"
    COVERED = "covered"
    COLOUR_CAST = "colour-cast"
    NOISY = "noisy"
    FROZEN = "frozen"
    STALE = "stale"


@dataclass(frozen=True)
class Fault:
    code: FaultCode
    detail: str  # a sentence for people
