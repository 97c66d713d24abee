"""Scores new and waiting chest X-rays every hour, with the settings file that `FOREWARN_CONFIG` names."""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import CronDataIntervalTimetable, dag, task

import forewarn


# Missed hours need no runs of their own: the next run takes up their exams, each decided as of its own hour.
@dag(
    schedule=CronDataIntervalTimetable("0 * * * *", timezone="UTC"),
    start_date=datetime(2020, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    tags=["forewarn"],
)
def forewarn_hourly() -> None:
    @task(multiple_outputs=False)
    def score(data_interval_end: datetime | None = None) -> dict[str, Any]:
        summary = forewarn.score(forewarn.load_settings(), data_interval_end, progress=forewarn.log_progress())
        print(summary.message)
        return summary.model_dump(mode="json")

    score()


forewarn_hourly()
