"""The package as users get it, away from the checkout. Its dependencies are the test environment's."""

import os
import shutil
import subprocess
import sys

from fmserve import Model
from fmserve.store import open_store
from tests.manual import blocks, run_script
from tests.servers import Server
from tests.support import ROOT, need_program


def install(source, target):
    command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--no-compile"]
    subprocess.run([*command, "--target", target, source], check=True, timeout=120)
    return {path.relative_to(target): path.read_bytes() for path in (target / "fmserve").rglob("*") if path.is_file()}


def test_from_a_wheel_or_a_git_url_the_demo_needs_no_extra_and_the_loops_guide_runs(tmp_path, monkeypatch):
    git, repository = need_program("git", "git"), tmp_path / "repository"
    # The working tree as a commit of its own, so that changes not yet committed are tested too.
    repository.mkdir()
    tree = [
        git,
        f"--git-dir={repository}/.git",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
    ]
    subprocess.run([git, "init", "-q", repository], check=True)
    subprocess.run([*tree, "add", "app", "pyproject.toml", "README.md", "LICENSE"], cwd=ROOT, check=True)
    subprocess.run([*tree, "commit", "-qm", "The package", "--no-gpg-sign"], check=True)
    subprocess.run([sys.executable, "-m", "build", "-qwn", "-o", tmp_path / "dist", ROOT], check=True, timeout=120)
    (wheel,) = (tmp_path / "dist").iterdir()
    site = tmp_path / "site"
    assert install(wheel, site) == install(f"git+file://{repository}", tmp_path / "from-git")

    for compiled in (ROOT / "app").rglob("*.nb[ci]"):  # Numba goes by the sources' content, and this saves a minute.
        (folder := site / compiled.parent.relative_to(ROOT / "app")).mkdir(exist_ok=True)
        shutil.copy(compiled, folder)
    (site / "sitecustomize.py").write_text("import sys; sys.modules.update(pyarrow=None, matplotlib=None)")
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.chdir(tmp_path)
    assert subprocess.check_output([sys.executable, "-c", "import fmserve; print(fmserve.__file__)"]).startswith(
        os.fsencode(site)
    )
    subprocess.run([site / "bin/fmserve", "demo"], check=True, timeout=240)
    with Server("model_store", command=[site / "bin/fmserve"]) as server:
        disney, loans = server.predict(features={"occupation": "student", "city": "Shanghai"}, ads=["disney", "loans"])[
            "p_click"
        ]
        assert disney > 2 * loans
        assert server.answers("/")
    refusal = subprocess.run([site / "bin/fmserve", "catalog", "ads.csv", "--id", "id"], capture_output=True, text=True)
    assert "needs the `train` extra" in refusal.stderr

    (site / "sitecustomize.py").unlink()
    follow_the_loops_guide([site / "bin/fmserve"], tmp_path)


def follow_the_loops_guide(command, folder):
    """From after its first line, in a folder that has the demo."""
    script = "".join(blocks(ROOT / "docs/loop.md", "sh")).removeprefix("fmserve demo\n")
    script = script.replace("demo-traffic", "demo-traffic --url http://127.0.0.1:8000 --auctions 6000")
    printed = run_script(script, folder, command=command)
    with open_store(str(folder / "model_store")) as store:
        state = store.state()
    challenger, (promoted,) = Model.load(folder / "next.fm"), state.rolled_back
    assert f"The trial of {challenger.version}" in printed
    assert (state.get(promoted).parent, state.held, len(state.history)) == (challenger.version, True, 3)
    rain, sun = challenger.predict({"occupation": "student", "ad": "disney"}, [{"weather": "rain"}, {"weather": "sun"}])
    assert rain > 1.5 * sun
