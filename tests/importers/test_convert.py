import gzip
import pickle
import random
import re
import shutil

import numpy as np
import pytest

from fmserve import files
from fmserve.errors import InputError, ModelError
from fmserve.importers import binary
from fmserve.importers.convert import import_model
from fmserve.importers.options import ImportOptions
from tests.importers import golden
from tests.importers.golden import BINARY_FILES, CASES, FASTFM, GOLDEN, LIBFM, TEXT_FILES, TORCHFM, written

FILES = TEXT_FILES + BINARY_FILES
PLACE = r"(line|byte) \d+"


@pytest.mark.parametrize("case", CASES.values(), ids=str)
def test_scores_match_the_trainer(case):
    scores = case.model().predict(candidates=case.requests())
    np.testing.assert_allclose(scores, case.expected(), rtol=0, atol=case.tolerance)


@pytest.mark.parametrize("case", FILES, ids=str)
def test_neither_gzip_nor_the_path_changes_the_model(case, tmp_path):
    zipped = written(tmp_path / "anything", gzip.compress(case.path.read_bytes()))
    assert case.model(zipped).version == case.model().version


@pytest.mark.parametrize("case", [*FILES, CASES["libfm-sgd-k0/model.txt"]], ids=str)
@pytest.mark.parametrize("block_bytes", [1, 333])
def test_where_blocks_end_does_not_change_the_model(case, block_bytes, monkeypatch):
    version = case.model().version
    for module in (files, binary):
        monkeypatch.setattr(module, "BLOCK_BYTES", block_bytes)
    assert case.model().version == version


@pytest.mark.parametrize("case", TEXT_FILES, ids=str)
def test_a_text_model_survives_windows(case, tmp_path):
    saved = b"\xef\xbb\xbf" + case.path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n"
    assert case.model(written(tmp_path / "model", saved)).version == case.model().version


@pytest.mark.parametrize("case", FILES, ids=str)
def test_a_cut_file_is_refused_with_its_place(case, tmp_path):
    whole = case.path.read_bytes()
    sizes = [0, 1, 9, 30, len(whole) - 2, len(whole) - 1, *random.Random(1).sample(range(len(whole)), 30)]
    for size in sizes:
        if case in TEXT_FILES and whole[:size].endswith(b"\n"):
            continue  # the formats' own tests say what can be seen of a cut between lines
        assert re.search(PLACE, case.refusal(written(tmp_path / "cut", whole[:size]))), size


@pytest.mark.parametrize("case", FILES, ids=str)
@pytest.mark.parametrize("damage", [lambda z: z[:-3], lambda z: z[:900], lambda z: z[:-8] + bytes(4) + z[-4:]])
def test_damaged_gzip_is_refused(case, damage, tmp_path):
    path = written(tmp_path / "model.gz", damage(gzip.compress(case.path.read_bytes())))
    assert re.search(r"gzip data is cut short or damaged before byte \d+", case.refusal(path))


@pytest.mark.parametrize("case", FILES, ids=str)
def test_garbled_bytes_give_a_message_or_a_model_and_never_a_crash(case, tmp_path):
    whole, rng, refused = case.path.read_bytes(), random.Random(2), 0
    for _ in range(100):
        at = rng.choice([rng.randrange(200), rng.randrange(len(whole)), len(whole) - rng.randrange(1, 200)])
        try:
            case.model(written(tmp_path / "garbled", golden.with_bytes(case, at, rng.randbytes(2))))
        except (InputError, ModelError) as error:
            refused += str(error).startswith(str(tmp_path))
    assert refused >= 5


@pytest.mark.parametrize("case", FILES, ids=str)
@pytest.mark.parametrize("named", ["libfm", "libffm", "xlearn", "alphafm", "torchfm", "npz", "spark"])
def test_a_file_of_another_format_names_the_right_command(case, named):
    if named == case.format:
        assert case.model().factors > 2
    else:
        assert re.search(f"`fmserve import [^.]*{case.format}`", case._replace(format=named).refusal())


@pytest.mark.parametrize(
    ("format_name", "file", "words"),
    [
        ("npz", "myfm-gibbs/params.npz", "myFM.*samples.*fmserve train"),
        ("torchfm", "torchfm-fm/model.pt", "(?s)pickle.*safetensors"),
        ("npz", "torchfm-fm/model.pt", "(?s)pickle.*safetensors"),
        ("libfm", "spark-fm/model", "found a folder"),
        ("vw", "libfm-sgd/model.txt", "The formats are libfm, "),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(format_name, file, words):
    with pytest.raises(InputError, match=words):
        import_model(format_name, GOLDEN / file, ImportOptions())


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_is_refused_and_never_run(protocol, tmp_path):
    witness = tmp_path / "witness"
    witness.mkdir()

    class Payload:
        def __reduce__(self):
            return shutil.rmtree, (str(witness),)

    assert "loading a pickle can run code" in FASTFM.refusal(
        written(tmp_path / "fm", pickle.dumps(Payload(), protocol))
    )
    assert witness.exists()


def test_what_a_file_does_not_record_is_asked_for():
    assert "--link probit" in LIBFM.refusal(link=None)
    assert "--no-normalize" in golden.XLEARN_TEXT.refusal(normalize=None)
    assert "--no-normalize" in golden.XLEARN_BINARY.refusal(normalize=None)
    assert "--field-sizes" in TORCHFM.refusal(field_sizes=None)


@pytest.mark.parametrize(
    ("case", "option", "said"),
    [
        (LIBFM, {"normalize": True}, "--normalize"),
        (LIBFM, {"field_sizes": [1, 2]}, "--field-sizes"),
        (CASES["xlearn-linear/model.bin"], {"normalize": True}, "--normalize"),
        (LIBFM, {"kind": "wd"}, "--kind"),
        (golden.LIBFFM, {"fields": ["a"]}, "--fields"),
        (TORCHFM, {"pools": ["a=sum"]}, "--pool"),
        (golden.ALPHAFM_TEXT, {"vocabulary": GOLDEN / "README.md"}, "--vocabulary"),
    ],
)
def test_an_option_without_effect_is_accepted_and_mentioned(case, option, said):
    imported = case.imported(**option)
    assert imported.model.version == case.model(normalize=None).version
    assert any(note.startswith(f"{said} has no effect") for note in imported.notes)


@pytest.mark.parametrize("case", [golden.XLEARN_BINARY, golden.ALPHAFM_TEXT, golden.SPARK, TORCHFM], ids=str)
def test_a_link_that_the_trainer_cannot_have_used_is_refused(case):
    assert case.model(link="logistic").version == case.model().version
    assert "always predicts with the logistic link" in case.refusal(link="probit")


def test_the_negative_rate_corrects_scores_after_the_check():
    p = LIBFM.expected()
    scores = LIBFM.model(negative_rate=0.1, check=LIBFM.check).predict(candidates=LIBFM.requests())
    np.testing.assert_allclose(scores, p / (p + (1 - p) / 0.1), rtol=1e-4)


@pytest.mark.parametrize("rate", [0, -1, 1.5, float("nan")])
def test_a_negative_rate_that_is_no_share_is_refused(rate):
    assert "--negative-rate" in LIBFM.refusal(negative_rate=rate)
