import fcntl
import gc
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# These go first, so that no worker is left alone with one of them at the end.
LONG_FILES = [
    "tests/loop/retrain/test_two_days.py",
    "tests/test_install.py",
    "tests/server/test_swapping.py",
    "tests/server/test_workers.py",
    "tests/test_docs.py",
    "tests/training/test_trainer.py",
    "tests/store/test_store.py",
    "tests/server/test_faults.py",
    "tests/loadtest/test_run.py",
    "tests/server/console/test_answers.py",
    "tests/server/test_state_machine.py",
    "tests/server/console/test_status.py",
    "tests/cli/test_train.py",
    "tests/server/test_failovers.py",
    "tests/importers/test_served.py",
    "tests/server/console/test_page.py",
    "tests/server/test_inference.py",
    "tests/serving/test_prediction_log.py",
    "tests/store/test_s3.py",
    "tests/test_loop.py",
    "tests/training/test_warm_start.py",
    "tests/models/test_scorer.py",
]
WITHOUT_THE_EXTRA = "import sys; sys.modules.update(pyarrow=None, matplotlib=None); import fmserve.__main__"

# Hundreds of processes import the package, and compiling its source takes a quarter of each one's start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# By default the collector runs after every 700 new objects, which slows imports and property tests.
gc.set_threshold(20_000)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {file: place for place, file in enumerate(LONG_FILES)}
    items.sort(key=lambda item: places.get(item.nodeid.partition("::")[0], len(places)))


def pytest_collection_finish():
    """What was imported stays for good, so the collector need not go through it again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    """A copy of what `fmserve demo --log clicks.csv` leaves, without the train extra. All workers share one run."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with (shared / "demo.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / "demo").exists():
            folder = tmp_path_factory.mktemp("unfinished-demo")
            command = [sys.executable, "-c", WITHOUT_THE_EXTRA, "demo", "--log", "clicks.csv"]
            subprocess.run(command, cwd=folder, check=True, timeout=240)
            folder.rename(shared / "demo")
    return shutil.copytree(shared / "demo", tmp_path_factory.mktemp("demo-copy"), dirs_exist_ok=True)


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_outside():
    """A developer's FMSERVE_STORE may be a real store, and their AWS keys real ones. No test may use either."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("FMSERVE_", "AWS_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield
