"""False alarms and detection of `forewarn drift`, beside Evidently's default preset on the same windows.

    python benchmarks/drift_alerts.py BUNDLE [--stony-brook patients.csv] [--runs 500] [--years 20] [--only false,found]

Any bundle with images will do, such as the demo's. Every run draws a new reference.
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import typer

import forewarn
from drifting import IMAGE_FAULTS, NOW, Pool, changed
from forewarn.monitoring.alerts import alert_of, ranked
from forewarn.monitoring.feeds import Survey
from forewarn.monitoring.figures import Alert
from forewarn.monitoring.monitor import Monitor
from forewarn.monitoring.signals import signal_frames, with_patient_numbers
from forewarn.monitoring.volume import VOLUME, check_volume
from forewarn_models.bundle import Bundle, open_bundle
from forewarn_schemas.config import Drift
from forewarn_schemas.variables import DICTIONARY

SIZES, REFERENCE, A_DAY = (10, 50, 500, 5000), 1000, 11
_EVIDENTLY_RUNS, _WINDOWS_PER_REFERENCE = 5, 20
_RULES, _NO_FAULT = Drift(), Survey().set_aside
_NOT_FOR_EVIDENTLY = ("to_patient_id", "visit_start_datetime")
Fault = Callable[[pl.Expr], pl.Expr]


def evidently_flags(before: pl.DataFrame, now: pl.DataFrame) -> set[str]:
    """It raises an error on an empty column, so those are left out for it. It is told which are categories."""
    from evidently import DataDefinition, Dataset, Report
    from evidently.presets import DataDriftPreset

    names = [name for name in before.columns if name in now and before[name].count() and now[name].count()]
    frames = [rows.select(names).with_columns(pl.col(pl.Boolean).cast(pl.String)).to_pandas() for rows in (now, before)]
    words = [name for name in names if not before[name].dtype.is_numeric()]
    kinds = DataDefinition(categorical_columns=words, numerical_columns=[n for n in names if n not in words])
    frames = [Dataset.from_pandas(frame, kinds) for frame in frames]
    with warnings.catch_warnings(action="ignore"):
        tests = Report([DataDriftPreset()], include_tests=True).run(*frames).dict()["tests"]
    return {test["metric_config"]["params"].get("column", "") for test in tests if test["status"] == "FAIL"} - {""}


def ledger_alerts(
    bundle: Bundle, reference: pl.DataFrame, window: pl.DataFrame, aside: pl.DataFrame = _NO_FAULT, beside: bool = False
) -> tuple[list[Alert], set[str]]:
    window, aside = (rows.with_columns(patient_id="new " + pl.col("patient_id")) for rows in (window, aside))
    signals, *frames = signal_frames(reference, window, NOW, bundle.manifest, DICTIONARY, aside, _RULES.min_exams)
    before, now = map(with_patient_numbers, frames)
    monitor = Monitor(signals, before, _RULES)
    alerts = ranked((alert_of(f, monitor, 11) for f in monitor.check(now, others=1) if f.changed), {}, NOW, _RULES)
    plain = [signal.name for signal in signals if not signal.is_presence]
    return alerts, evidently_flags(before.select(plain), now) if beside else set()


def table_alerts(
    rows: pl.DataFrame, rng: np.random.Generator, size: int, runs: int, fault: tuple[str, Fault] | None = None
) -> Iterator[tuple[list[Alert], set[str]]]:
    """Half of the patients are the reference, and windows are drawn with replacement from the other half."""
    for first in range(0, runs, _WINDOWS_PER_REFERENCE):
        shuffled = rows[rng.permutation(len(rows))]
        reference, others = shuffled[: len(rows) // 2], shuffled[len(rows) // 2 :]
        windows = others[rng.integers(len(others), size=size * _WINDOWS_PER_REFERENCE)].with_columns(
            period=pl.int_range(pl.len()) // size
        )
        windows = windows.with_columns(fault[1](pl.col(fault[0])).alias(fault[0])) if fault else windows
        with tempfile.TemporaryDirectory() as folder:
            reference.write_parquet(f"{folder}/reference.parquet")
            windows.write_parquet(f"{folder}/current.parquet")
            periods = forewarn.drift_tables(f"{folder}/reference.parquet", f"{folder}/current.parquet", period="period")
        for number, period in enumerate(periods):
            beside = first + number < _EVIDENTLY_RUNS
            yield (
                period.alerts,
                evidently_flags(reference.drop(_NOT_FOR_EVIDENTLY), windows.filter(period=number)) if beside else set(),
            )


def show(
    name: str,
    runs: list[tuple[list[Alert], set[str]]],
    right: Callable[[Alert], bool] = lambda _: True,
    column: str | None = None,
) -> None:
    ours = np.mean([any(map(right, alerts)) for alerts, _ in runs])
    flags = [flagged for _, flagged in runs[:_EVIDENTLY_RUNS]]
    columns = np.mean(list(map(len, flags)))
    theirs = sum(column in flagged if column else bool(flagged) for flagged in flags)
    print(
        f"{name:44} {ours:6.1%} of {len(runs)}; Evidently {theirs} of {len(flags)}, in {columns:.0f} columns",
        flush=True,
    )


def false_alerts_in_a_year(bundle: Bundle, pool: Pool, rng: np.random.Generator) -> int:
    reference, days, raised, still_open = pool.draw(rng, REFERENCE), 365 + _RULES.max_days, 0, dict[str, Alert]()
    exams = pool.draw(rng, A_DAY * days, days)
    signals, before, year = signal_frames(reference, exams, NOW, bundle.manifest, DICTIONARY, _NO_FAULT, len(exams))
    monitor = Monitor(signals, with_patient_numbers(before), _RULES)
    for ago in range(364, -1, -1):
        now = with_patient_numbers(
            year.with_columns(pl.col("days_ago") - ago).filter(pl.col("days_ago").is_between(0, _RULES.max_days - 1))
        )
        findings, today = monitor.check(now, still_open, others=1), NOW - timedelta(days=ago)
        _, volume = check_volume(
            now, today, _RULES, 1 + sum(f.signal.weight for f in findings if f.change), VOLUME in still_open
        )
        alerts = ranked(
            [*(alert_of(f, monitor, 11) for f in findings if f.changed), *filter(None, [volume])],
            still_open,
            today,
            _RULES,
        )
        raised, still_open = raised + sum(alert.new for alert in alerts), {alert.variable: alert for alert in alerts}
    return raised


def scored(pool: Pool, rng: np.random.Generator, count: int) -> pl.DataFrame:
    """A window as the ledger's are: it holds `count` exams with features, and the excluded ones among them."""
    rows = pool.draw(rng, 2 * count).sort(pl.col("patient_id").cast(int))
    return rows.filter((pl.col("status") == "scored").cum_sum() <= count).sort("as_of")


def is_a(variable: str, kind: str, factor: float | None = None) -> Callable[[Alert], bool]:
    return lambda alert: (alert.variable, alert.kind, alert.factor) == (variable, kind, factor)


def main(
    bundle: Path, stony_brook: Path | None = None, runs: int = 500, years: int = 20, only: str = "false,years,found"
) -> None:
    model, rng = open_bundle(bundle), np.random.default_rng()
    pool, real = (
        Pool(model, 2000),
        pl.read_csv(stony_brook, null_values="NA", infer_schema_length=None) if stony_brook else None,
    )
    for size in SIZES if "false" in only else ():
        found = [
            ledger_alerts(model, pool.draw(rng, REFERENCE), pool.draw(rng, size), beside=run < _EVIDENTLY_RUNS)
            for run in range(runs)
        ]
        show(f"No drift, synthetic, {size} exams", found)
        if real is not None:
            show(f"No drift, Stony Brook, {size} rows", list(table_alerts(real, rng, size, runs)))
    if "years" in only:
        counts = [false_alerts_in_a_year(model, pool, rng) for _ in range(years)]
        print(f"False alerts a year at {A_DAY} exams a day: {np.mean(counts):.2f}, over {years} years", flush=True)
    if "found" not in only:
        return
    faults: dict[str, tuple[str, str, Fault, str, float | None]] = {
        "1,000-fold unit change": ("d_dimer", "48058-2", lambda value: value / 1000, "unit_change", 0.001),
        "Celsius turning Fahrenheit": ("temperature", "8331-1", lambda value: value * 1.8 + 32, "unit_change", 1.8),
        "Lost lab feed": ("creatinine", "2160-0", lambda value: value * None, "feed_gone", None),
        "One-SD shift in heart rate": ("heart_rate", "76282-3", lambda value: value + value.std(), "shift", None),
    }
    for name, (variable, code, fault, kind, factor) in faults.items():
        found = [
            ledger_alerts(
                model,
                pool.draw(rng, REFERENCE),
                *changed(scored(pool, rng, 50), variable, fault),
                run < _EVIDENTLY_RUNS,
            )
            for run in range(runs // 2)
        ]
        show(f"{name}, synthetic", found, is_a(variable, kind, factor), f"value {variable}")
        if real is not None:
            column = next(column for column in real.columns if column.startswith(code))
            show(
                f"{name}, Stony Brook",
                list(table_alerts(real, rng, 50, runs // 2, (column, fault))),
                is_a(column, kind, factor),
                column,
            )
    for name, right, column in (
        ("inverted", lambda a: "inverted" in a.description, "quarantine"),
        ("new scanner", is_a("device", "new_device"), "device"),
    ):
        faulty = Pool(model, 300, *IMAGE_FAULTS[name], seed=1)
        found = []
        for run in range(runs // 2):
            some = faulty.draw(rng, 25).with_columns(patient_id="other " + pl.col("patient_id"))
            window = pl.concat([pool.draw(rng, 25), some], how="vertical_relaxed").sort("as_of")
            found.append(ledger_alerts(model, pool.draw(rng, REFERENCE), window, beside=run < _EVIDENTLY_RUNS))
        show(f"Half of the images: {name}, synthetic", found, right, column)


if __name__ == "__main__":
    typer.run(main)
