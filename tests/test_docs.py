"""The manual's examples run, and its links lead somewhere."""

import json
import re
import subprocess
import sys

import pytest

from fmserve import Model
from fmserve.serving.settings import Settings
from tests.servers import Server
from tests.support import ROOT, need_program, run_fmserve

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def shell(script, folder):
    commands = f"""set -e
        fmserve() {{ "{sys.executable}" -m fmserve "$@"; }}
        curl() {{ command curl -f --noproxy "*" "$@"; }}
    """
    result = subprocess.run(["bash", "-c", commands + script], cwd=folder, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, script + result.stderr
    return result.stdout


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
        reply = json.loads(shell(example.replace("http://127.0.0.1:8000", server.url), demo_folder))
        assert reply["version"]
        assert reply.get("ignored", []) == (["weather"] if "weather" in example else [])
        assert all(reply[key] for key in reply.keys() & {"p_click", "ads", "neighbours", "pairs", "vectors"})


def test_the_readme_shows_what_the_demo_answers(server, demo_folder):
    example = next(block for block in blocks(PAGES[0], "sh") if block.startswith("curl"))
    reply = json.loads(shell(example.replace("http://127.0.0.1:8000", server.url), demo_folder))
    shown = json.loads(blocks(PAGES[0], "json")[0])
    assert (reply.keys(), reply["p_click"]) == (shown.keys(), pytest.approx(shown["p_click"], rel=0.2))


def test_the_readme_goes_from_a_log_to_a_live_model(tmp_path):
    (script,) = [block for block in blocks(PAGES[0], "sh") if "fmserve train" in block]
    shell(script.replace(". .venv/bin/activate", ""), tmp_path)
    assert len(run_fmserve("versions", cwd=tmp_path).stdout.splitlines()) == 3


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
