"""The manual's examples run, and its links lead somewhere."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from fmserve import Model, publish
from fmserve.serving.settings import Settings
from tests.manual import blocks, run_script
from tests.servers import Server
from tests.support import ROOT, need_program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def after_the_demo(script, demo_folder, folder):
    """The rest of a script, in a copy of what its `fmserve demo` leaves. That command runs once for all tests."""
    shutil.copytree(demo_folder, folder, dirs_exist_ok=True)
    return run_script(script.split("fmserve demo --log clicks.csv")[1], folder)


def replies(printed):
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


@pytest.fixture(scope="module")
def server(demo_folder):
    need_program("curl", "curl")
    with Server(demo_folder / "model_store", admin_token="") as running:
        yield running


def test_every_curl_example_and_the_line_that_the_server_prints(server, demo_folder):
    examples = [block for page in PAGES for block in blocks(page, "sh") if block.startswith("curl")]
    examples += re.findall(r"^curl .*", server.log, re.MULTILINE)
    assert len(examples) > 8
    for example in examples:
        reply = json.loads(run_script(example, demo_folder, port=server.port))
        assert reply["version"]
        assert reply.get("ignored", []) == (["weather"] if "weather" in example else [])
        assert all(reply[key] for key in reply.keys() & {"p_click", "ads", "neighbours", "pairs", "vectors"})


def test_the_readme_shows_what_the_demo_answers(server, demo_folder):
    example = next(block for block in blocks(PAGES[0], "sh") if block.startswith("curl"))
    reply = json.loads(run_script(example, demo_folder, port=server.port))
    shown = json.loads(blocks(PAGES[0], "json")[0])
    assert (reply.keys(), reply["p_click"]) == (shown.keys(), pytest.approx(shown["p_click"], rel=0.2))


def test_the_readme_goes_from_a_log_to_a_live_model(demo_folder, tmp_path):
    (script,) = [block for block in blocks(PAGES[0], "sh") if "fmserve train" in block]
    after_the_demo(script, demo_folder, tmp_path)
    assert Model.load(tmp_path / "model_store").version == Model.load(tmp_path / "model.fm").version


def test_the_guide_to_serving_a_model(tmp_path):
    printed = run_script("".join(blocks(ROOT / "docs/serving.md", "sh")), tmp_path)
    first = Model.load(tmp_path / "model.fm")
    scores = first.predict({"city": "Oslo"}, [{"ad": "disney"}, {"ad": "loans"}])
    assert replies(printed) == [{"version": first.version, "p_click": pytest.approx(scores)}]
    assert Model.load(tmp_path / "my_store").version == first.version != Model.load(tmp_path / "next.fm").version


def test_the_guide_to_training_a_model(demo_folder, tmp_path):
    printed = after_the_demo("".join(blocks(ROOT / "docs/first-model.md", "sh")), demo_folder, tmp_path)
    (reply,) = replies(printed)
    assert (reply["version"], reply.get("ignored")) == (Model.load(tmp_path / "model.fm").version, None)
    assert all(term in printed.lower() for term in ("predicted / observed", "normalised entropy"))
    assert (tmp_path / "quality.png").is_file()


def test_the_guide_to_being_on_call(tmp_path):
    """Its other commands need a container engine."""
    good, bad = (publish(Model.build(bias, [0], [[0]], ["ad=a"]), tmp_path / "model_store") for bias in (0, 0.1))
    commands = [block for block in blocks(ROOT / "docs/deploy.md", "sh") if block.startswith("fmserve")]
    with Server(tmp_path / "model_store") as server:
        assert server.predict(features={"ad": "a"})["version"] == bad
        run_script("".join(commands).replace("VERSION", good), tmp_path, port=server.port)
        assert server.predict(features={"ad": "a"})["version"] == good
    assert publish(Model.build(0.01, [0], [[0]], ["ad=a"]), tmp_path / "model_store") != good


@pytest.mark.parametrize(("page", "family"), [("importing", "fm"), ("networks", "network")])
def test_the_examples_of_importing(page, family, tmp_path):
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    run_script(blocks(ROOT / f"docs/{page}.md", "sh")[0], tmp_path)
    assert Model.load(tmp_path / "model_store").family.name == family


def test_the_example_of_a_network_on_an_fm(tmp_path):
    (script,) = blocks(ROOT / "docs/networks.md", "python")
    printed = subprocess.check_output([sys.executable, "-W", "error", "-c", script], cwd=tmp_path, timeout=240)
    fm_loss, network_loss = map(float, printed.split())
    assert network_loss == pytest.approx(fm_loss, abs=0.02)
    assert Model.load(tmp_path / "my_store").family.name == "network"


def test_the_python_example(tmp_path):
    (script,) = blocks(ROOT / "docs/python.md", "python")
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=240)
    assert (tmp_path / "my_store/catalogs").is_dir()


def test_the_example_of_tritons_client(server):
    python = need_program(ROOT / ".venv-clients/bin/python", "make .venv-clients/installed")
    (script,) = blocks(ROOT / "docs/inference-protocol.md", "python")
    command = [python, "-c", script.replace("8000", str(server.port))]
    printed = subprocess.run(command, check=True, capture_output=True, text=True, timeout=240).stdout
    assert len(re.findall(r"0\.\d+", printed)) == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], target


def test_every_setting_is_documented():
    documented = set(re.findall(r"FMSERVE_(\w+)", (ROOT / "docs/operations.md").read_text()))
    assert documented == {name.upper() for name in Settings.model_fields}
