import subprocess
import sys

import numpy as np
import pytest

from fmserve.cli.main import main
from fmserve.models.model import Model
from tests.importers.golden import (
    ALPHAFM_BINARY,
    DEEPCTR,
    FASTFM,
    FIELD_SIZES,
    LIBFFM,
    LIBFM,
    SPARK,
    TORCHFM,
    XLEARN_BINARY,
    written,
)
from tests.support import call_fmserve


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `fmserve import` in this process, and returns its status and standard error."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fmserve", "import", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, capsys.readouterr().err

    return run


def test_an_import_shows_progress_and_says_what_it_assumed(tmp_path):
    output = tmp_path / "model.fm"
    result = call_fmserve("import", "libfm", LIBFM.path, "-o", output, "--link", "logistic", "--check", *LIBFM.check)
    model = Model.load(output)
    assert result.stdout == ""
    for said in ("Reading the weights", "100%", model.version, "Negative rate 1:", "All 200 rows match"):
        assert said in result.stderr
    np.testing.assert_allclose(model.predict(candidates=LIBFM.requests()), LIBFM.expected(), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("case", "flags"),
    [
        (XLEARN_BINARY, ["--normalize"]),
        (TORCHFM, ["--field-sizes", ",".join(map(str, FIELD_SIZES))]),
        (TORCHFM, ["--field-sizes", FIELD_SIZES]),
        (ALPHAFM_BINARY, ["--no-normalize", "--link", "logistic"]),
        (
            DEEPCTR,
            ["--kind=DeepFM", "--fields=user,ad, site,city,device,hour", "--pool=tags=mean", "--numeric=price,age"],
        ),
        (LIBFFM, []),
        (SPARK, []),
        (FASTFM, []),
    ],
)
def test_options_reach_the_model(case, flags, command, tmp_path):
    status, said = command(case.format, case.path, "-o", tmp_path / "m.fm", "--negative-rate", 0.25, *flags)
    assert status == 0
    assert "Negative rate 0.25:" in said
    assert Model.load(tmp_path / "m.fm").version == case.model(negative_rate=0.25).version


@pytest.mark.parametrize(
    ("case", "flags", "message"),
    [
        (LIBFM, [], "--link"),
        (LIBFM, ["--link", "probit", "--check", *LIBFM.check], "--link logistic"),
        (LIBFM, ["--link", "logistic", "--vocabulary", "absent.tsv"], "absent.tsv: No such file"),
        (XLEARN_BINARY, [], "--no-normalize"),
        (TORCHFM, ["--field-sizes", "90,0,x"], "--field-sizes takes whole numbers"),
    ],
)
def test_a_failure_leaves_the_output_as_it_was(case, flags, message, command, tmp_path):
    output = written(tmp_path / "model.fm", "yesterday's")
    status, said = command(case.format, case.path, "-o", output, *flags)
    assert (status, output.read_text(), list(tmp_path.iterdir())) == (1, "yesterday's", [output])
    assert message in said


def test_the_output_cannot_be_an_input_or_lie_nowhere(command, tmp_path):
    source = written(tmp_path / "params.npz", FASTFM.path.read_bytes())
    assert "would overwrite this input" in command("npz", source, "-o", source)[1]
    assert source.read_bytes() == FASTFM.path.read_bytes()
    assert "a folder that exists" in command("npz", source, "-o", tmp_path / "absent" / "m.fm")[1]


def test_only_spark_needs_the_train_extra(tmp_path):
    def without_extra(case):
        script = "import sys; sys.modules.update(pyarrow=None, matplotlib=None); import fmserve.cli.main as m; m.main()"
        arguments = ["import", case.format, case.path, "-o", tmp_path / "m.fm"]
        return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)

    assert without_extra(FASTFM).returncode == 0
    assert "needs the `train` extra" in without_extra(SPARK).stderr
