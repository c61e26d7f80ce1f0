import re

from fmserve.version import __version__
from tests.support import ROOT, run_fmserve


def test_the_command_prints_the_version_that_heads_the_changelog():
    newest = re.search(r"^## (.+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert run_fmserve("--version").stdout == f"fmserve {newest}\n" == f"fmserve {__version__}\n"
