"""Airflow on one machine, with Forewarn's DAGs."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from forewarn_schemas.config import CONFIG_VARIABLE, config_path, load_settings
from forewarn_schemas.errors import ConfigError, ForewarnError

_HOST = "127.0.0.1"
_STOP_SECONDS = 30


def dags_folder() -> Path:
    """The DAG files: inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / "dags" if (package / "dags").is_dir() else package.parents[1] / "dags"


def airflow_environment(config: Path, home: Path, port: int) -> dict[str, str]:
    """The caller's own `AIRFLOW__` variables win over these."""
    defaults = {
        "AIRFLOW__CORE__DAGS_FOLDER": str(dags_folder()),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
        "AIRFLOW__CORE__PARALLELISM": "2",
        "AIRFLOW__API__BASE_URL": f"http://{_HOST}:{port}",
    }
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return defaults | os.environ | {"AIRFLOW_HOME": str(home), CONFIG_VARIABLE: str(config), "PATH": path}


def run_airflow(config: Path | None, home: Path | None, port: int, echo: Callable[[str], object] = print) -> None:
    """Run until interrupted. `airflow standalone` is not used, because it serves task logs on every interface."""
    if find_spec("airflow") is None:
        raise ConfigError("Airflow is not installed: install Forewarn's `airflow` extra.")
    file = config_path(config).absolute()
    settings = load_settings(file)
    from forewarn.store.ledger import Ledger
    from forewarn.store.registry import serving_model

    if serving_model(settings) is None or settings.scoring.live_from is None:
        raise ConfigError(f"The hourly DAG needs a promoted model, and `live_from` under [scoring] in {file}.")
    home = (home or Ledger(settings.store.path).work / "airflow").absolute()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    environment = airflow_environment(file, home, port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with ExitStack() as running:

        def start(*command: str) -> subprocess.Popen[bytes]:
            log = running.enter_context((home / f"{command[0]}.log").open("ab"))
            arguments = [sys.executable, "-m", "airflow", *command]
            process = subprocess.Popen(arguments, env=environment, stdout=log, stderr=log, start_new_session=True)
            running.callback(_stop, process)
            return process

        try:
            if start("db", "migrate").wait():
                raise ForewarnError(f"Airflow could not set up its database; see {home / 'db.log'}.")
            services = {
                "api-server": start("api-server", "--host", _HOST, "--port", str(port)),
                "dag-processor": start("dag-processor"),
                "scheduler": start("scheduler", "--skip-serve-logs"),
            }
            echo(f"Airflow is starting at http://{_HOST}:{port}. Press Ctrl-C to stop it.")
            echo(f"Sign in as admin; the password is in {home / 'simple_auth_manager_passwords.json.generated'}.")
            while not (ended := [name for name, process in services.items() if process.poll() is not None]):
                time.sleep(0.5)
            raise ForewarnError(f"Airflow's {ended[0]} stopped; see {home / ended[0]}.log.")
        except KeyboardInterrupt:
            echo("Stopping Airflow.")


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
