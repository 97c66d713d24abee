"""The verdict, in plain words."""

import polars as pl

from forewarn.audits.cases import Cases
from forewarn.audits.figures import Verdict
from forewarn_models.bundle import Manifest
from forewarn_models.statistics import verdict as rules
from forewarn_models.statistics.estimate import MIN_EVENTS
from forewarn_models.statistics.verdict import RECENT_WEEKS, Evidence, Finding
from forewarn_schemas.recipe import Margins


def _figures(now: Evidence, reference: Evidence) -> dict[str, str]:
    return {
        "auc": f"AUC is {now.auc:.3f}, against {reference.auc:.3f} in testing",
        "calibration": (
            f"there were {now.observed_over_expected:.2f} times as many events as predicted, "
            f"against {reference.observed_over_expected:.2f} in testing"
        ),
    }


def verdict(cases: Cases, manifest: Manifest) -> Verdict:
    if not manifest.held_out:
        text = "This model has no test figures to compare with. `forewarn recalibrate` gives it some."
        return Verdict(finding=Finding.TOO_EARLY, explanation=text)
    margins, reference = manifest.recipe.margins, manifest.held_out[manifest.recipe.main_target.name].evidence
    if reference is None:
        text = (
            f"The model's test set has under {MIN_EVENTS} patients with an event, so there is nothing to compare with."
        )
        return Verdict(finding=Finding.TOO_EARLY, explanation=f"{text} Retrain it on more patients.")
    # The test patients gave the reference, and would always agree with it.
    as_tested, retested = cases.rows["as_tested"].to_numpy(), cases.rows["in_test_set"].to_numpy()
    elsewhere = ~cases.rows["setting"].cast(pl.String).is_in(manifest.test_settings).fill_null(False).to_numpy()
    elsewhere &= bool(manifest.test_settings)
    comparable = cases[as_tested & ~retested & ~elsewhere]
    if len(as_tested) and not as_tested.any():
        text = "Other rules chose these patients than chose the model's test patients, so its figures do not apply."
        return Verdict(finding=Finding.TOO_EARLY, explanation=f"{text} Train it with the population that it scores.")

    weeks = comparable.rows["day"].cast(pl.Int32).to_numpy() / 7
    periods = rules.periods(comparable.sample.patients, comparable.risks, comparable.events, weeks)
    finding, events = rules.judge(periods, reference, margins), comparable.sample.patients_among(comparable.events)
    needed = rules.events_needed(periods, events, reference, margins) if finding is Finding.TOO_EARLY else None
    sentences = [_findings(finding, periods, events, reference, margins)]
    if needed:
        sentences.append(f"About {needed:,} more patients with an event are needed.")
    elif finding is Finding.TOO_EARLY:
        sentences.append(
            f"With {reference.events:,} patients with an event, the model's own test figures are too uncertain for any "
            "number of new events to show that it is holding; a large fall would still show. "
            "Retrain it on more patients."
        )
    left_out = {
        "of the test patients themselves": retested,
        "made under other population rules": ~as_tested & ~retested,
        "from other settings than the model was tested in": elsewhere & as_tested & ~retested,
    }
    sentences += [f"This leaves out {rows.sum():,} scores {why}." for why, rows in left_out.items() if rows.any()]
    return Verdict(
        finding=finding,
        explanation=" ".join(sentences),
        events_needed=needed,
        reference=reference,
        periods=tuple(periods),
    )


def _findings(finding: Finding, periods: list[Evidence], events: int, reference: Evidence, margins: Margins) -> str:
    if not events:
        return "No patient with a mature outcome has had an event yet."
    if not periods:
        return f"Only {events:,} patients with a mature outcome have had an event so far."
    spans = list(zip(("Over the whole period", f"In the last {RECENT_WEEKS} weeks"), periods, strict=False))
    for span, period in spans:
        if criteria := rules.failed(period, reference, margins):
            figures = ", and ".join(_figures(period, reference)[name] for name in criteria)
            return f"{span}, {figures}. That is beyond the margin set in advance, and more than chance explains."
    text = f"With {events:,} patients with an event, {', and '.join(_figures(periods[0], reference).values())}."
    if finding is Finding.HOLDING:
        return f"{text} Both are shown to be within the margins set in advance."
    if len(periods) > 1 and (criteria := rules.beyond_margin(periods[1], reference, margins)):
        figures = ", and ".join(_figures(periods[1], reference)[name] for name in criteria)
        return f"{text} {spans[1][0]}, {figures}: beyond the margin, though chance could still explain it."
    if rules.beyond_margin(periods[0], reference, margins):
        return f"{text} That is beyond a margin, though chance could still explain it."
    return f"{text} A loss beyond the margins is not shown, and not yet ruled out."
