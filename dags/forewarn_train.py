"""Trains a challenger and puts it in shadow. People promote; this never does. A retry resumes where it stopped."""

from datetime import timedelta

from airflow.sdk import Param, dag, get_current_context, task

import forewarn


@dag(
    schedule=None,
    max_active_runs=1,
    params={"recipe": Param("gmic-ensemble", type="string", description="A built-in recipe, or a TOML file.")},
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    tags=["forewarn"],
)
def forewarn_train() -> None:
    @task(multiple_outputs=False)
    def train() -> dict[str, str]:
        recipe, by = get_current_context()["params"]["recipe"], "forewarn_train DAG"
        summary = forewarn.train_challenger(forewarn.load_settings(), recipe, by=by, progress=forewarn.log_progress())
        print(f"Model {summary.model_version} is a challenger. Its card is {summary.card}")
        return {"model_version": summary.model_version, "card": str(summary.card)}

    train()


forewarn_train()
