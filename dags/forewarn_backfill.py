"""Scores the exams acquired from `start` to `end` as the hourly job would have. A retry resumes where it stopped."""

from datetime import timedelta
from typing import Any

from airflow.sdk import Param, dag, get_current_context, task

import forewarn


@dag(
    schedule=None,
    max_active_runs=1,
    params={
        "start": Param(type="string", description="First day or time of acquisition, such as 2020-03-01."),
        "end": Param(type="string", description="Last day or time of acquisition, inclusive."),
    },
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    tags=["forewarn"],
)
def forewarn_backfill() -> None:
    @task(multiple_outputs=False)
    def backfill() -> dict[str, Any]:
        params = get_current_context()["params"]
        settings = forewarn.load_settings()
        summary = forewarn.backfill(settings, params["start"], params["end"], progress=forewarn.log_progress())
        print(summary.message)
        return summary.model_dump(mode="json")

    backfill()


forewarn_backfill()
