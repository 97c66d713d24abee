"""Compacts the ledger every Sunday, between two hourly runs. No row changes."""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta

from airflow.sdk import CronDataIntervalTimetable, dag, task
from airflow.sdk.exceptions import AirflowSkipException

import forewarn


@dag(
    schedule=CronDataIntervalTimetable("30 3 * * 0", timezone="UTC"),
    start_date=datetime(2020, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    tags=["forewarn"],
)
def forewarn_maintenance() -> None:
    @task(multiple_outputs=False)
    def maintain() -> dict[str, int]:
        try:
            return asdict(forewarn.maintain(forewarn.load_settings()))
        except forewarn.NothingScoredError as error:
            raise AirflowSkipException(str(error)) from None

    maintain()


forewarn_maintenance()
