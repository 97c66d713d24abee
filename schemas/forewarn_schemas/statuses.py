"""The coded values that the ledger and every output use."""

from enum import StrEnum


class Mode(StrEnum):
    LIVE = "live"
    BACKFILL = "backfill"


class Status(StrEnum):
    WAITING = "waiting"
    ELIGIBLE = "eligible"  # a cohort decision; scoring turns it into one of the others
    EXCLUDED = "excluded"
    QUARANTINED = "quarantined"
    SCORED = "scored"


class Reason(StrEnum):
    """Why an exam has no score."""

    NO_ENCOUNTER = "no_encounter"
    AFTER_ADVERSE_EVENT = "after_adverse_event"
    EVENT_BEFORE_SCORE = "event_before_score"
    NO_POSITIVE_TEST = "no_positive_test"
    NO_BIRTH_DATE = "no_birth_date"
    UNDER_AGE = "under_age"
    OTHER_SETTING = "other_setting"
    NOT_FIRST_EXAM = "not_first_exam"
    NO_REPORT = "no_report"
    STILL_IN_HOSPITAL = "still_in_hospital"

    BAD_EXAM_ROW = "bad_exam_row"
    GONE_FROM_SOURCE = "gone_from_source"
    REQUEUED = "requeued"
    SCORING_FAILED = "scoring_failed"

    ARCHIVE_UNAVAILABLE = "archive_unavailable"
    WRONG_PATIENT = "wrong_patient"
    IMAGE_MISSING = "image_missing"
    OUTSIDE_IMAGE_ROOT = "outside_image_root"
    UNREADABLE = "unreadable"
    UNSUPPORTED_ENCODING = "unsupported_encoding"
    TOO_LARGE = "too_large"
    TOO_SMALL = "too_small"
    CUT_SHORT = "cut_short"
    FLAT = "flat"
    CONTRADICTORY = "contradictory"
    NOT_GREYSCALE = "not_greyscale"
    MULTI_FRAME = "multi_frame"
    OTHER_MODALITY = "other_modality"
    OTHER_BODY_PART = "other_body_part"
    NOT_FRONTAL = "not_frontal"
    FOR_PROCESSING = "for_processing"
    OUT_OF_SCOPE = "out_of_scope"
    INVERTED = "inverted"

    @property
    def may_pass(self) -> bool:
        """Whether a later attempt can succeed with nothing mended."""
        return self in (Reason.IMAGE_MISSING, Reason.SCORING_FAILED)


class Label(StrEnum):
    VOID = "void"
    PENDING = "pending"
    POSITIVE = "positive"
    CENSORED = "censored"
    NEGATIVE = "negative"


class Cause(StrEnum):
    """What lies behind a label, where that is not a kind of event or a disposition."""

    BEFORE_SCORE = "_before_score"  # follows the kind of event
    LEFT_OUT = "_left_out"  # follows the kind of event that the target's `unless` names
    HORIZON_ENDED = "horizon_ended"
    NOT_MATURE = "not_mature"
    EVENT_DAY_STRADDLES = "event_day_straddles"
    UNDATED_EVENT = "undated_event"
    STAY_NOT_IN_SOURCE = "stay_not_in_source"
    DISCHARGED = "discharged"
    NO_EVENT = "no_event"


class Part(StrEnum):
    """A patient's side of the training split."""

    DEVELOPMENT = "development"
    CALIBRATION = "calibration"
    TEST = "test"
