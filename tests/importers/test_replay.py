import gzip

import numpy as np
import pytest

from tests.importers import golden
from tests.importers.golden import ALPHAFM_TEXT, CASES, FIELD_SIZES, LIBFM, SPARK, TORCHFM, XLEARN_BINARY, written


@pytest.mark.parametrize("case", CASES.values(), ids=str)
def test_the_trainers_own_rows_pass(case):
    comparison = case.imported(check=case.check).comparison
    assert (comparison.rows, comparison.mismatches) == (200, 0)
    assert 0 < comparison.largest_difference <= case.tolerance


@pytest.mark.parametrize(
    ("case", "wrong", "advice"),
    [
        (LIBFM, {"link": "probit"}, "They all match with --link logistic."),
        (CASES["libfm-als/model.txt"], {"link": "logistic"}, "They all match with --link probit."),
        (CASES["libfm-als/model.txt"], {"link": None}, "The checked rows match with --link probit"),
        (golden.FASTFM, {"link": "logistic"}, "They all match with --link probit."),
        (XLEARN_BINARY, {"normalize": False}, "They all match with --normalize."),
        (CASES["xlearn-fm-nonorm/model.txt"], {"normalize": True}, "They all match with --no-normalize."),
        (CASES["xlearn-fm-ftrl-padded/model.bin"]._replace(file="model.txt"), {}, "import xLearn's binary file"),
        (TORCHFM, {"field_sizes": FIELD_SIZES[::-1]}, "line 1: f0 has the id 8, and --field-sizes gives it"),
        (TORCHFM, {"field_sizes": [150, 150]}, "line 1: found 8 ids, and --field-sizes gives 2 fields"),
    ],
)
def test_a_mismatch_names_the_setting_that_would_match(case, wrong, advice):
    assert advice in case.refusal(check=case.check, **wrong)


def test_one_prediction_that_is_slightly_off_fails(tmp_path):
    predictions = LIBFM.expected()
    predictions[150] += 2e-4
    path = written(tmp_path / "out", "\n".join(map(str, predictions)))
    refusal = LIBFM.refusal(check=(LIBFM.check[0], path))
    assert refusal.startswith("1 of 200 rows")
    assert "line 151 scores" in refusal
    assert "No other setting matches" in refusal


def test_numbered_rows_are_checked_under_a_vocabulary(tmp_path):
    names = written(tmp_path / "names", "ad=1\t0\n")
    assert LIBFM.model(vocabulary=names, check=LIBFM.check).version == LIBFM.model(vocabulary=names).version
    assert "--link logistic" in LIBFM.refusal(vocabulary=names, check=LIBFM.check, link="probit")


def test_alphafms_two_columns_gzipped_with_crlf(tmp_path):
    output = "".join(f"-1 {p:.6f}\r\n" for p in ALPHAFM_TEXT.expected())
    check = ALPHAFM_TEXT.check[0], written(tmp_path / "out", gzip.compress(output.encode()))
    assert ALPHAFM_TEXT.imported(check=check).comparison.rows == 200


@pytest.mark.parametrize(("case", "rows"), [(XLEARN_BINARY, "# no label\n9999:1\n"), (ALPHAFM_TEXT, "1 new:1\n")])
def test_a_row_of_unknown_features_scores_the_bias(case, rows, tmp_path):
    bias_alone = str(case.model().predict([]).item())
    check = written(tmp_path / "rows", rows), written(tmp_path / "out", bias_alone)
    assert case.imported(check=check).comparison.rows == 1


@pytest.mark.parametrize(("number", "separator"), [("%.18e", ","), ('"%d"', ";"), ("%d", "\t")])
def test_torchfms_ids_as_other_programs_save_them(number, separator, tmp_path):
    ids = np.loadtxt(TORCHFM.check[0], delimiter=",")
    np.savetxt(tmp_path / "ids", ids, number, separator, footer=separator * 7, comments="")
    assert TORCHFM.imported(check=(tmp_path / "ids", TORCHFM.check[1])).comparison.rows == 200


def test_xlearns_nan_for_a_row_of_zeros_is_passed_over(tmp_path):
    rows = written(tmp_path / "rows", "0 5:0\n" + XLEARN_BINARY.check[0].read_text())
    output = written(tmp_path / "out", "-nan\n" + XLEARN_BINARY.check[1].read_text())
    assert XLEARN_BINARY.imported(check=(rows, output)).comparison.rows == 200


@pytest.mark.parametrize(
    ("case", "rows", "predictions", "message"),
    [
        (LIBFM, "0 1:1\n0 2:1\n0 3:1\n", "0.5\n", "has 3 rows, but"),
        (LIBFM, "0 1:1\n", "0.5\n0.5\n", "has 2 predictions"),
        (LIBFM, "", "", "there are no rows to check"),
        (LIBFM, "0 1:1\n\n0 ad:1\n", "0.5\n0.5\n", "rows: line 3: expected a whole number"),
        (LIBFM, "0 1:2:1\n", "0.5\n", "rows: line 1: expected feature:number"),
        (LIBFM, "0 1:1\n0 1:1e20\n", "0.5\n0.5\n", "rows: line 2: the number is past the limit"),
        (LIBFM, "0 1:1\n", "nan\n", "out: line 1: expected a probability"),
        (XLEARN_BINARY, "0 1:1\n", "-1.2\n", "--sigmoid"),
        (SPARK, "0 0:1\n", "0.5\n", "count from 1"),
    ],
)
def test_files_that_cannot_be_replayed_are_refused(case, rows, predictions, message, tmp_path):
    assert message in case.refusal(check=(written(tmp_path / "rows", rows), written(tmp_path / "out", predictions)))
