import fcntl
import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

import forewarn
from forewarn import garbage

gc.set_threshold(garbage.THRESHOLD)
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the workers already fill the cores
# The processes that tests start are spared page faults, and Java the checking of Spark's classes.
os.environ["GLIBC_TUNABLES"] = (
    f"glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold={32 << 20}:glibc.malloc.trim_threshold={256 << 20}"
)
os.environ["SPARK_SUBMIT_OPTS"] = (
    "-XX:+UseTransparentHugePages -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis_settings.load_profile("seeded")

TINY_RECIPE = """
extends = "demo"
split = { min_events = 2 }
gmic = { max_steps = 6, batch_size = 4 }
drc = { max_steps = 6, batch_size = 4 }
gbm = { trees = 20 }
"""


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left alone with one at the end."""
    longest = [
        f"test_{name}"
        for name in (
            "demo",
            "airflow",
            "recipes",
            "services",
            "speedups",
            "audit",
            "scoring",
            "flat_models",
            "cli",
            "guide",
        )
    ]
    items.sort(key=lambda item: longest.index(item.path.stem) if item.path.stem in longest else len(longest))


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the public data in ../shared")
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A small synthetic hospital, with a barely trained model and the store that holds its split."""
    base = tmp_path_factory.getbasetemp()
    home = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trained"  # one for all the workers
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "model").exists():
            forewarn.simulate(home / "warehouse", patients=150, image_size=96)
            (home / "tiny.toml").write_text(TINY_RECIPE)
            settings = forewarn.load_settings(warehouse=home / "warehouse", store=home / "store")
            forewarn.train(settings, home / "model", home / "tiny.toml")
    return home


@pytest.fixture(scope="session")
def model(trained):
    return trained / "model"


@pytest.fixture
def model_copy(model, tmp_path):
    return shutil.copytree(model, tmp_path / "copy")
