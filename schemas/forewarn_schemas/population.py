"""Who is scored, what is predicted, and the windows that the time rules use."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from forewarn_schemas.documents import Strict
from forewarn_schemas.statuses import Reason
from forewarn_schemas.tables import ADVERSE_EVENTS

MAX_WAIT_HOURS = 24 * 30
Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_]*$")]


class PositiveTest(Strict):
    """Wait for a positive result of a yes-or-no variable, taken around the exam."""

    rule: Literal["positive_test"] = "positive_test"
    variable: str = "sars_cov_2"
    hours_before: NonNegativeFloat = 14 * 24
    hours_after: NonNegativeFloat = 24
    reason: Name = Reason.NO_POSITIVE_TEST.value


class MinimumAge(Strict):
    rule: Literal["minimum_age"] = "minimum_age"
    years: PositiveFloat = 18


class InSetting(Strict):
    rule: Literal["setting"] = "setting"
    settings: tuple[Literal["ed", "inpatient", "outpatient"], ...] = Field(min_length=1)


class FirstExam(Strict):
    """Only the first exam of each stay."""

    rule: Literal["first_exam"] = "first_exam"


class LookAhead(Strict):
    """The paper's rules that select on the future. They shape `cohort` and `train`, and never scoring."""

    rule: Literal["has_report", "discharged"]


Rule = Annotated[PositiveTest | MinimumAge | InSetting | FirstExam | LookAhead, Field(discriminator="rule")]


class Population(Strict):
    """`rules` follow the three that always hold: an encounter, no event before the exam, and none since."""

    rules: tuple[Rule, ...] = (PositiveTest(),)
    adverse_events: tuple[Name, ...] = Field(ADVERSE_EVENTS, min_length=1)
    wait_hours: int = Field(48, ge=0, le=MAX_WAIT_HOURS)
    stay_gap_hours: NonNegativeFloat = 6


class FeatureWindows(Strict):
    vitals_hours: PositiveFloat = 24
    labs_hours: PositiveFloat = 12
    labs_end: Literal["vitals", "point"] = "vitals"  # the newest vital sign, or the prediction point itself
    index_hours: PositiveFloat = 4
    body_days: PositiveFloat = 365


class Target(Strict):
    """Any of `events` (by default the population's adverse events) within `hours` of the prediction point."""

    name: Name
    hours: PositiveFloat = math.inf  # with neither this nor `until`, only a flat table can state its labels
    until: Literal["discharge"] | None = None
    unless: Name | None = None  # an event that takes the patient out of this target
    events: tuple[Name, ...] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _has_one_end(self) -> Self:
        if self.until and math.isfinite(self.hours):
            raise ValueError("a target takes `hours` or `until`, not both")
        return self


DEFAULT_TARGETS = tuple(Target(name=str(hours), hours=hours) for hours in (24, 48, 72, 96))
