"""`GET` and `PATCH /v1/settings`: the settings that can be changed while the daemon runs."""

import logging
from dataclasses import replace
from typing import Annotated, Self

from fastapi import FastAPI, Query, Request
from pydantic import ConfigDict, Field, model_validator
from typing_extensions import TypedDict

from walnut_edge.api.json_body import json_body_schema, read_json_body
from walnut_edge.api.openapi import problems
from walnut_edge.api.problems import Problem, RequestCode
from walnut_edge.capture.exposure import Exposure, NoExposureControlError
from walnut_edge.common.settings import Table
from walnut_edge.pipeline.pipeline import Pipeline

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 1024
MAX_EXPOSURE_US = 1_000_000
THRESHOLD = "The lowest score that is reported."
FIXED = "A fixed exposure. Null while it is automatic."
CEILING = "A ceiling on the automatic exposure, for a Pi camera. Null if there is none."


class RunningSettings(TypedDict):
    """What was last asked for. Each result says what it was made with."""

    threshold: Annotated[float, Field(description=THRESHOLD)]
    exposure_us: Annotated[int | None, Field(description=FIXED)]
    max_exposure_us: Annotated[int | None, Field(description=CEILING)]
    exposure_control: Annotated[bool, Field(description="Whether this source's exposure can be set.")]


class SettingsChange(Table):
    """A key that is left out keeps its value."""

    model_config = ConfigDict(strict=True)

    threshold: float | None = Field(default=None, gt=0, lt=1, description=f"{THRESHOLD} Null is the model's.")
    exposure_us: int | None = Field(default=None, gt=0, le=MAX_EXPOSURE_US, description=FIXED)
    max_exposure_us: int | None = Field(default=None, ge=100, le=MAX_EXPOSURE_US, description=CEILING)
    exposure_control: bool = Field(default=False, description="Ignored, so that a reply can be sent back.")

    @model_validator(mode="after")
    def _one_exposure(self) -> Self:
        if self.exposure_us and self.max_exposure_us:
            raise ValueError("give exposure_us or max_exposure_us, not both")
        return self

    def applied_to(self, exposure: Exposure) -> Exposure:
        """Returns the exposure after this change. A fixed exposure and a ceiling replace each other."""
        if self.exposure_us or self.max_exposure_us:
            return Exposure(self.exposure_us, self.max_exposure_us)
        if "exposure_us" in self.model_fields_set:
            exposure = replace(exposure, fixed_us=None)
        if "max_exposure_us" in self.model_fields_set:
            exposure = replace(exposure, ceiling_us=None)
        return exposure


class NoQuery(Table):
    """Refuses every parameter, because a setting in the URL would otherwise be ignored."""


def add_settings_routes(app: FastAPI, pipeline: Pipeline) -> None:
    @app.get("/v1/settings")
    async def settings(_: Annotated[NoQuery, Query()]) -> RunningSettings:
        """The threshold and the exposure."""
        return _running_settings(pipeline)

    @app.patch(
        "/v1/settings", responses=problems(400, 408, 409, 413), openapi_extra=json_body_schema(SettingsChange)
    )
    async def change_settings(request: Request, _: Annotated[NoQuery, Query()]) -> RunningSettings:
        """Changes the threshold or the exposure until the daemon restarts. A refusal changes nothing."""
        _apply(await read_json_body(request, SettingsChange, MAX_BODY_BYTES), pipeline)
        return _running_settings(pipeline)


def _running_settings(pipeline: Pipeline) -> RunningSettings:
    exposure = pipeline.source.exposure
    return {
        "threshold": pipeline.analyser.threshold,
        "exposure_us": exposure.fixed_us if exposure else None,
        "max_exposure_us": exposure.ceiling_us if exposure else None,
        "exposure_control": exposure is not None,
    }


def _apply(change: SettingsChange, pipeline: Pipeline) -> None:
    if pipeline.source.kind == "replay":
        raise Problem(RequestCode.NOT_IN_REPLAY, "a replay takes another threshold only from its config")
    before = _running_settings(pipeline)
    exposure = pipeline.source.exposure or Exposure()
    if (wanted := change.applied_to(exposure)) != exposure:
        try:
            pipeline.source.set_exposure(wanted)
        except NoExposureControlError as error:
            raise Problem(RequestCode.NO_EXPOSURE_CONTROL, str(error)) from None
    if "threshold" in change.model_fields_set:
        pipeline.analyser.threshold = change.threshold or pipeline.detector.info.threshold
    if (after := _running_settings(pipeline)) != before:
        log.info("settings changed to %s", after)
