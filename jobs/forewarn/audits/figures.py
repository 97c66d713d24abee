"""What an audit finds. These models are its JSON report, and hold counts and statistics only."""

from datetime import date, datetime

from forewarn_models.bundle import HeldOut
from forewarn_models.statistics.calibration import Bin, CalibrationFigures
from forewarn_models.statistics.delong import Comparison
from forewarn_models.statistics.estimate import Curve, Estimate
from forewarn_models.statistics.ranking import Ranking
from forewarn_models.statistics.survival import LogRank
from forewarn_models.statistics.thresholds import OperatingPoint
from forewarn_models.statistics.verdict import Evidence, Finding
from forewarn_schemas.documents import Strict
from forewarn_schemas.population import Target
from forewarn_schemas.recipe import Margins, ThresholdAims


class Counts(Strict):
    exams: int
    patients: int
    events: int  # exams that an event followed


class Group(Counts):
    scores: dict[str, Ranking]
    observed_over_expected: Estimate


class LeadTime(Strict):
    """Hours from the first alert to the event, over the events that had an alert."""

    events: int
    median: float
    lower_quartile: float
    upper_quartile: float


class Use(OperatingPoint):
    alerts_a_day: float | None
    lead_time: LeadTime | None


class Performance(Counts):
    """One target. Dictionaries are keyed by score, whose first is the one under audit."""

    all_exams: dict[str, Ranking]
    first_exams: dict[str, Ranking]
    roc: dict[str, Curve]
    precision_recall: dict[str, Curve]
    over_time: dict[str, Group]
    calibration: CalibrationFigures | None  # None for a score that is not a probability
    use: dict[str, Use]
    net_benefit: dict[str, Curve]


class RiskGroup(Counts):
    free_of_event: Curve  # Kaplan-Meier


class CurveTime(Strict):
    paper_concordance: Estimate  # among exams that an event followed
    auc: Estimate  # time-dependent
    reliability: tuple[Bin, ...]


class Survival(Counts):
    c_index: Estimate  # Harrell's
    times: dict[str, CurveTime]
    groups: dict[str, RiskGroup]
    log_rank: LogRank | None


class Flow(Strict):
    """`exams` is `not_scored` plus `scored`; `scored` is `apart` plus `followed`; each target's labels sum to that."""

    exams: int
    not_scored: dict[str, int]
    scored: int
    apart: dict[str, int]
    followed: int
    labels: dict[str, dict[str, dict[str, int]]]  # target -> label -> cause -> exams


class Revision(Strict):
    """Mature labels of an earlier audit that have changed, and that audit's figures then and as they would be now."""

    earlier_as_of: datetime
    changes: dict[str, int]
    auc: tuple[float | None, float | None]
    observed_over_expected: tuple[float | None, float | None]


class Verdict(Strict):
    finding: Finding
    explanation: str
    events_needed: int | None = None
    reference: Evidence | None = None
    periods: tuple[Evidence, ...] = ()  # all exams, then the recent ones


class Standing(Counts):
    """One model, on the exams that every model with this target scored."""

    model: str
    ranking: Ranking


class LowRisk(Counts):
    """Of the stays that were still free of events some hours after they began."""

    hours: int
    shares: dict[str, dict[str, Estimate]]  # score -> NPV -> the share called low-risk


class Section(Strict):
    """The prospective scores, or the backfilled ones."""

    verdict: Verdict
    flow: Flow
    days: tuple[date, date] | None  # of the audited exams
    approximate: bool
    targets: dict[str, Performance]
    apart: dict[str, Group]
    news2_missing: dict[str, int]  # audited exams without each part
    against_parts: dict[str, Comparison]
    survival: Survival | None
    subgroups: dict[str, dict[str, Group]]  # empty where the whole breakdown is suppressed
    comparisons: dict[str, dict[str, Comparison]]  # rival -> target
    standings: dict[str, list[Standing]]  # by target, best first
    low_risk: list[LowRisk]
    revisions: dict[str, Revision]  # by target


class Audit(Strict):
    as_of: datetime
    model_version: str
    recipe: str
    unit: str  # what one score is of
    has_curve: bool
    notices: list[str]
    warnings: list[str]
    verdict: Verdict  # of the first section
    main_target: str
    targets: tuple[Target, ...]
    margins: Margins
    threshold_aims: ThresholdAims
    min_cell: int
    events_complete_through: datetime | None
    tested_on: str
    held_out: dict[str, HeldOut]
    sections: dict[str, Section]
    report: str | None = None  # where the page was written


class TableAudit(Counts):
    score: str
    label: str
    auc: Estimate
    pr_auc: Estimate
    c_index: Estimate | None
    comparison: Comparison | None
    left_out: dict[str, int]
    by_patient: bool
    min_cell: int
    performance: Performance
    survival: Survival | None
    subgroups: dict[str, dict[str, Group]]
    report: str | None = None
