"""Kills the driver at random moments, and fills the disk, then checks that a rerun leaves what an unbroken run does.

    python benchmarks/crashes.py [--kills 50] [--seed 0]

Each job is killed within a moment of a random one of its writes, since a kill while it starts up proves nothing. A
backfill and the hourly job run side by side. The full disk is a small tmpfs, which needs `unshare`.
"""

import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl
import typer
from polars.testing import assert_frame_equal

import forewarn
from forewarn.store import ledger
from forewarn.store.tables import LEDGER
from forewarn.synthetic.hospital import START
from forewarn_schemas.config import Settings

HOUR = START + timedelta(days=12)
TINY = 'extends = "demo"\nsplit.min_events = 2\ngmic.max_steps = 6\ndrc.max_steps = 6\ngbm.trees = 20\n'
_OF_THE_RUN = ("run_id", "scored_at", "recorded_at", "sequence")


def settings_of(home: Path, store: Path, *, pinned: bool = True) -> Settings:
    scoring = {"model": home / "model" if pinned else None, "live_from": START, "commit_every": 4}
    return Settings.model_validate(
        {"source": {"path": home / "warehouse"}, "store": {"path": store}, "scoring": scoring}
    )


JOBS: dict[str, Callable[[Path, Path], object]] = {
    "score": lambda home, store: forewarn.score(settings_of(home, store), HOUR),
    "backfill": lambda home, store: forewarn.backfill(settings_of(home, store), START, HOUR, as_of=HOUR),
    "promote": lambda home, store: forewarn.promote(settings_of(home, store, pinned=False), home / "model"),
    "audit": lambda home, store: forewarn.audit(settings_of(home, store), HOUR),
    "drift": lambda home, store: forewarn.drift(settings_of(home, store), HOUR),
}


def doomed(job: str, home: Path, store: Path, writes: int, delay: float) -> None:
    """The kill comes `delay` seconds after the start of one of the job's writes to the store."""

    def writing() -> None:
        nonlocal writes
        if (writes := writes - 1) == 0:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()

    def write_deltalake(*arguments: Any, **options: Any) -> None:
        writing()
        real(*arguments, **options)

    def opened(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and str(arguments[0]).startswith(str(store)) and arguments[2] & os.O_WRONLY:
            writing()

    real = vars(ledger)["write_deltalake"]
    vars(ledger)["write_deltalake"] = write_deltalake
    sys.addaudithook(opened)
    JOBS[job](home, store)


def killed(jobs: dict[str, int], home: Path, store: Path, rng: random.Random) -> int:
    """Runs `jobs` side by side, each for at most so many writes, and counts those that were killed."""
    context = multiprocessing.get_context("spawn")
    runs = [
        context.Process(target=doomed, args=(job, home, store, rng.randint(1, writes), rng.uniform(0, 0.02)))
        for job, writes in jobs.items()
    ]
    for run in runs:
        run.start()
    for run in runs:
        run.join()
        assert run.exitcode in (0, -signal.SIGKILL), f"A job failed by itself, with {run.exitcode}."
    return sum(run.exitcode != 0 for run in runs)


def check_whole(store: Path) -> None:
    """All that is in view is whole, and no key is there twice."""
    opened = ledger.Ledger(store)
    for version in opened.versions():
        opened.bundle(version)
    for table in LEDGER.values():
        assert not opened.scan(table).select(table.key).collect().is_duplicated().any(), table.name
    for report in (store / "reports").glob("[!.]*"):
        assert json.loads(report.read_bytes()) if report.suffix == ".json" else "</html>" in report.read_text()


def finished(home: Path, store: Path) -> list[pl.DataFrame]:
    for job in ("score", "backfill"):
        JOBS[job](home, store)
    check_whole(store)
    tables = (forewarn.export(settings_of(home, store), table=name) for name in ("scores", "statuses", "image_outputs"))
    return [rows.drop(_OF_THE_RUN, strict=False) for rows in tables]


def fill_disk(home: Path, store: Path) -> str:
    """Backfills onto a disk with room for the bundle and little else, then copies the store off it."""
    room = sum(path.stat().st_size for path in (home / "model").iterdir()) + 500_000
    (disk := store.with_name("disk")).mkdir()
    script = 'mount -t tmpfs -o size="$1" none "$2" && { "${@:4}"; cp -a "$2/store" "$3"; }'
    (config := store.with_name("full.toml")).write_text("scoring.commit_every = 4")
    options = [f"--config={config}", f"--warehouse={home}/warehouse", f"--model={home}/model", f"--store={disk}/store"]
    job = [sys.executable, "-m", "forewarn", "backfill", f"--from={START}", f"--to={HOUR}", f"--as-of={HOUR}", *options]
    command = ["unshare", "-rm", "bash", "-c", script, "-", str(room), str(disk), str(store), *job]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()[-1]


def main(kills: int = 50, seed: int = 0) -> None:
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as name:
        home, counts = Path(name), dict.fromkeys(("scoring", "promotion", "reports"), 0)
        forewarn.simulate(home / "warehouse", patients=150, image_size=96)
        (home / "tiny.toml").write_text(TINY)
        forewarn.train(settings_of(home, home / "training"), home / "model", home / "tiny.toml")
        expected, store = finished(home, home / "unbroken"), home / "broken"

        while counts["scoring"] < kills * 0.5:
            counts["scoring"] += killed({"score": 16, "backfill": 16}, home, store, rng)
            check_whole(store)
        print(
            f"Stored between the kills: {len(forewarn.export(settings_of(home, store)))} of {len(expected[0])} scores"
        )
        for found, wanted in zip(finished(home, store), expected, strict=True):
            assert_frame_equal(found, wanted, check_exact=True, check_column_order=False)
        while counts["reports"] < kills * 0.2:
            counts["reports"] += killed({"audit": 4, "drift": 4}, home, store, rng)
            check_whole(store)
        for job in ("audit", "drift"):
            JOBS[job](home, store)
        check_whole(store)
        while sum(counts.values()) < kills:
            counts["promotion"] += killed({"promote": 28}, home, fresh := home / "fresh", rng)
            check_whole(fresh)
            if not forewarn.list_models(settings_of(home, fresh, pinned=False)).decisions:
                JOBS["promote"](home, fresh)
            assert [model.role for model in forewarn.list_models(settings_of(home, fresh, pinned=False)).models] == [
                "champion"
            ]
            shutil.rmtree(fresh)
        print(f"Nothing was lost, doubled or half-written after these kills: {counts}")

        print("On a full disk:", fill_disk(home, home / "full"))
        for found, wanted in zip(finished(home, home / "full"), expected, strict=True):
            assert_frame_equal(found, wanted, check_exact=True, check_column_order=False)
        print("With room again, a rerun gave the same ledger.")


if __name__ == "__main__":
    typer.run(main)
