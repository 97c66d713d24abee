"""Forewarn's public API. Each name loads its libraries on first use, so importing this package is quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from forewarn.garbage import seldom_collected
from forewarn.progress import log_progress as log_progress
from forewarn_schemas.errors import ForewarnError as ForewarnError
from forewarn_schemas.errors import NothingScoredError as NothingScoredError

if TYPE_CHECKING:
    from forewarn.archives.receiver import receiving as receiving
    from forewarn.audits.job import audit as audit
    from forewarn.audits.job import reader_cases as reader_cases
    from forewarn.audits.table import audit_table as audit_table
    from forewarn.cohort.table import build_cohort as build_cohort
    from forewarn.explanations import explain as explain
    from forewarn.images import predict as predict
    from forewarn.images import preview as preview
    from forewarn.local_airflow import dags_folder as dags_folder
    from forewarn.monitoring.job import drift as drift
    from forewarn.monitoring.tables import drift_tables as drift_tables
    from forewarn.onboarding.check import check as check
    from forewarn.onboarding.init import init as init
    from forewarn.outputs.job import publish as publish
    from forewarn.predictions import predict_table as predict_table
    from forewarn.scoring.jobs import backfill as backfill
    from forewarn.scoring.jobs import score as score
    from forewarn.scoring.replay import replay as replay
    from forewarn.store.erasure import erase as erase
    from forewarn.store.maintenance import maintain as maintain
    from forewarn.store.operations import export as export
    from forewarn.store.operations import requeue as requeue
    from forewarn.store.operations import status as status
    from forewarn.store.operations import worklist as worklist
    from forewarn.store.registry import list_models as list_models
    from forewarn.store.registry import promote as promote
    from forewarn.store.registry import retire as retire
    from forewarn.store.registry import rollback as rollback
    from forewarn.store.registry import shadow as shadow
    from forewarn.synthetic.demo import run_demo as run_demo
    from forewarn.synthetic.hospital import simulate as simulate
    from forewarn.training.ablation import ablate as ablate
    from forewarn.training.distillation import distill as distill
    from forewarn.training.importing import import_model as import_model
    from forewarn.training.job import train as train
    from forewarn.training.job import train_challenger as train_challenger
    from forewarn.training.precision import in_float32 as in_float32
    from forewarn.training.pretraining import pretrain as pretrain
    from forewarn.training.recalibration import recalibrate as recalibrate
    from forewarn_schemas.config import load_settings as load_settings

_HOMES = {
    "forewarn.archives.receiver": ("receiving",),
    "forewarn.onboarding.check": ("check",),
    "forewarn.onboarding.init": ("init",),
    "forewarn.outputs.job": ("publish",),
    "forewarn.audits.job": ("audit", "reader_cases"),
    "forewarn.audits.table": ("audit_table",),
    "forewarn.cohort.table": ("build_cohort",),
    "forewarn.explanations": ("explain",),
    "forewarn.images": ("predict", "preview"),
    "forewarn.local_airflow": ("dags_folder",),
    "forewarn.monitoring.job": ("drift",),
    "forewarn.monitoring.tables": ("drift_tables",),
    "forewarn.predictions": ("predict_table",),
    "forewarn.scoring.jobs": ("backfill", "score"),
    "forewarn.scoring.replay": ("replay",),
    "forewarn.store.erasure": ("erase",),
    "forewarn.store.maintenance": ("maintain",),
    "forewarn.store.operations": ("export", "requeue", "status", "worklist"),
    "forewarn.store.registry": ("list_models", "promote", "retire", "rollback", "shadow"),
    "forewarn.synthetic.demo": ("run_demo",),
    "forewarn.synthetic.hospital": ("simulate",),
    "forewarn.training.ablation": ("ablate",),
    "forewarn.training.distillation": ("distill",),
    "forewarn.training.precision": ("in_float32",),
    "forewarn.training.importing": ("import_model",),
    "forewarn.training.job": ("train", "train_challenger"),
    "forewarn.training.pretraining": ("pretrain",),
    "forewarn.training.recalibration": ("recalibrate",),
    "forewarn_schemas.config": ("load_settings",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            with seldom_collected():
                return getattr(import_module(module), name)
    raise AttributeError(f"module 'forewarn' has no attribute {name!r}")
