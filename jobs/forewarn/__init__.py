"""Forewarn's public API. Each name loads its libraries on first use, so importing this package is quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from forewarn.progress import log_progress as log_progress
from forewarn_schemas.errors import ForewarnError as ForewarnError
from forewarn_schemas.errors import NothingScoredError as NothingScoredError

if TYPE_CHECKING:
    from forewarn.audits.job import audit as audit
    from forewarn.audits.job import reader_cases as reader_cases
    from forewarn.audits.table import audit_table as audit_table
    from forewarn.cohort.table import build_cohort as build_cohort
    from forewarn.explanations import explain as explain
    from forewarn.images import predict as predict
    from forewarn.images import preview as preview
    from forewarn.local_airflow import dags_folder as dags_folder
    from forewarn.scoring.jobs import backfill as backfill
    from forewarn.scoring.jobs import score as score
    from forewarn.store.operations import export as export
    from forewarn.store.operations import requeue as requeue
    from forewarn.store.operations import status as status
    from forewarn.store.operations import worklist as worklist
    from forewarn.synthetic.demo import run_demo as run_demo
    from forewarn.synthetic.hospital import simulate as simulate
    from forewarn.training import train as train
    from forewarn_schemas.config import load_settings as load_settings

_HOMES = {
    "forewarn.audits.job": ("audit", "reader_cases"),
    "forewarn.audits.table": ("audit_table",),
    "forewarn.explanations": ("explain",),
    "forewarn.cohort.table": ("build_cohort",),
    "forewarn.images": ("predict", "preview"),
    "forewarn.local_airflow": ("dags_folder",),
    "forewarn.scoring.jobs": ("backfill", "score"),
    "forewarn.store.operations": ("export", "requeue", "status", "worklist"),
    "forewarn.synthetic.demo": ("run_demo",),
    "forewarn.synthetic.hospital": ("simulate",),
    "forewarn.training": ("train",),
    "forewarn_schemas.config": ("load_settings",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'forewarn' has no attribute {name!r}")
