"""Reports drift and data quality every day. A new severe alert fails the last task, so notifications fire."""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import CronDataIntervalTimetable, dag, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

import forewarn


@dag(
    schedule=CronDataIntervalTimetable("30 4 * * *", timezone="UTC"),
    start_date=datetime(2020, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    tags=["forewarn"],
)
def forewarn_drift() -> None:
    @task(multiple_outputs=False)
    def drift(data_interval_end: datetime | None = None) -> dict[str, Any]:
        try:
            result = forewarn.drift(forewarn.load_settings(), data_interval_end, scheduled=True)
        except forewarn.NothingScoredError as error:
            raise AirflowSkipException(str(error)) from None
        severe = [f"{alert.variable} ({alert.kind})" for alert in result.alerts if alert.severe and alert.new]
        return {"open": len(result.alerts), "new_and_severe": severe, "report": result.report}

    @task(retries=0)
    def alerts(found: dict[str, Any]) -> None:
        if severe := found["new_and_severe"]:
            raise AirflowFailException(f"New severe alerts: {', '.join(severe)}. See {found['report']}")
        print("{open} alerts are open, and none is both new and severe. See {report}".format(**found))

    alerts(drift())  # type: ignore[arg-type]


forewarn_drift()
