"""Audits the configured model every Monday. A verdict of "degraded" fails the last task, so notifications fire."""

from datetime import UTC, datetime, timedelta

from airflow.sdk import CronDataIntervalTimetable, dag, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

import forewarn


@dag(
    schedule=CronDataIntervalTimetable("30 5 * * 1", timezone="UTC"),
    start_date=datetime(2020, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    tags=["forewarn"],
)
def forewarn_audit() -> None:
    @task(multiple_outputs=False)
    def audit(data_interval_end: datetime | None = None) -> dict[str, str]:
        try:
            result = forewarn.audit(forewarn.load_settings(), data_interval_end, progress=forewarn.log_progress())
        except forewarn.NothingScoredError as error:
            raise AirflowSkipException(str(error)) from None
        return {
            "finding": result.verdict.finding.value,
            "why": result.verdict.explanation,
            "report": str(result.report),
        }

    @task(retries=0)
    def verdict(audited: dict[str, str]) -> None:
        message = "{finding}: {why} See {report}".format(**audited)
        if audited["finding"] == "degraded":
            raise AirflowFailException(message)
        print(message)

    verdict(audit())  # type: ignore[arg-type]


forewarn_audit()
