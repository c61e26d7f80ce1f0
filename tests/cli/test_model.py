import numpy as np

from fmserve import Model
from tests import plain
from tests.cli.commands import printed_by
from tests.support import call_fmserve


def test_inspect_describes_a_model_without_showing_its_values(tmp_path):
    model = plain.make_model(negative_rate=0.1)
    model.save(tmp_path / "m.fm")
    lines = [" ".join(line.split()) for line in printed_by("inspect", tmp_path / "m.fm").splitlines()]
    assert {f"version {model.version}", "factors 4", "negative rate 0.1"} < set(lines)
    assert {"city 7 categories, a row for rare values", "age buckets, a row for missing values"} < set(lines)
    assert "Zürich" not in "".join(lines)


def test_inspect_names_a_damaged_file(tmp_path):
    (tmp_path / "m.fm").write_text("not a model")
    result = call_fmserve("inspect", tmp_path / "m.fm", check=False)
    assert result.returncode == 1
    assert "m.fm: it is not an fmserve model" in result.stderr


def test_export_writes_each_name_beside_its_vector(tmp_path):
    names = ["b=tab\there", "a=上海", "@cmd=1+1", "price", "a=two\nlines"]
    model = Model.build(0, np.arange(5), np.random.default_rng(0).normal(size=(5, 3)), names)
    model.save(tmp_path / "m.fm")
    call_fmserve("export", tmp_path / "m.fm", "-o", tmp_path / "out")

    with np.load(tmp_path / "out/embeddings.npz") as arrays:
        assert arrays["names"].tolist() == names
        assert np.array_equal(arrays["vectors"], model.V)
    assert np.array_equal(np.loadtxt(tmp_path / "out/vectors.tsv", np.float32, delimiter="\t"), model.V)
    assert (tmp_path / "out/metadata.tsv").read_text().splitlines() == [
        "feature\tfield", "b=tab\\there\tb", "a=上海\ta", "'@cmd=1+1\t'@cmd", "price\tprice", "a=two\\nlines\ta",
    ]  # fmt: skip
