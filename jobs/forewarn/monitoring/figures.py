"""What monitoring finds. These models are its JSON report, and hold no patient's value."""

from datetime import date, datetime
from enum import StrEnum

from pydantic import Field

from forewarn_models.statistics.estimate import Estimate
from forewarn_schemas.documents import Strict


class Kind(StrEnum):
    """From the least specific to the most. A variable's one alert has the most specific kind that applies."""

    SHIFT = "shift"
    FAILED_CHECK = "failed_check"
    NEW_DEVICE = "new_device"
    FEED_GONE = "feed_gone"
    UNIT_CHANGE = "unit_change"

    @property
    def rank(self) -> int:
        return list(Kind).index(self)


class Group(StrEnum):
    VARIABLES = "variables"
    SCORES = "scores"
    IMAGES = "images"
    HEADERS = "headers"
    FLOW = "flow"
    OUTCOMES = "outcomes"
    QUALITY = "quality"


class Alert(Strict):
    variable: str
    kind: Kind
    group: Group
    description: str
    factor: float | None = None  # of a unit change: new value = factor * old value + offset
    offset: float | None = None
    since: date | None = None
    effect_on_scores: float | None = None  # the mean change in risk, over the exams since then
    severe: bool = False
    new: bool = True
    opened_at: datetime | None = None


class Reading(Strict):
    """One signal in its window."""

    signal: str
    variable: str
    group: Group
    exams: int
    days: int | None = None
    test: str | None = None  # None if there is too little to test
    p: float | None = None  # corrected for all the report's signals
    effect: float | None = None
    changed: bool = False
    shares: dict[str, tuple[float, float]] = {}  # by bin: of the reference, and of the window


class Check(Strict):
    suite: str
    subject: str
    expectation: str
    passed: bool
    observed: str


class Trend(Strict):
    days: list[date]
    values: list[float]
    reference: float | None
    is_share: bool = False


class Outlook(Strict):
    """One month: what its risks imply, and then the same for the exams that an audit has labelled, beside the truth."""

    month: str
    exams: int
    expected_event_rate: float
    expected_auc: float
    audited: int
    audited_expected_event_rate: float | None = None
    audited_expected_auc: float | None = None
    audited_event_rate: Estimate = Estimate()
    audited_auc: Estimate = Estimate()


class DriftReport(Strict):
    as_of: datetime
    model_version: str
    main_target: str
    reference: str
    reference_exams: int
    exams: int  # decided in the days that windows can reach
    days: int
    notices: list[str]
    warnings: list[str]
    alerts: list[Alert]  # the greatest effect first
    closed: list[str]
    signals: list[Reading]
    checks: list[Check]
    trends: dict[str, Trend]
    expected: list[Outlook]
    report: str | None = None


class PeriodDrift(Strict):
    period: str
    exams: int
    alerts: list[Alert]
    signals: list[Reading] = Field([], exclude=True)
