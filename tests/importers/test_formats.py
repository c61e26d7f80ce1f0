"""What is particular to each format. Matching the trainers and refusing cut files are in test_convert.py."""

import io
import shutil
import struct
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

from tests.importers.golden import (
    ALPHAFM_BINARY,
    ALPHAFM_TEXT,
    CASES,
    FASTFM,
    LIBFM,
    SPARK,
    TORCHFM,
    XLEARN_BINARY,
    XLEARN_TEXT,
    with_bytes,
    with_line,
    written,
)

NAN = struct.pack("<f", np.nan)
W0, W, V = 0.5, np.arange(4.0), np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize(
    ("case", "number", "line", "message"),
    [
        (LIBFM, 2, "nan", "line 2: 'nan' is not a finite number"),
        (LIBFM, 2, None, "line 2: expected 1 line(s) under '#global bias W0', found 0"),
        (LIBFM, 9, "1e39", "line 9: '1e39' is not a finite number that float32 can hold"),
        (LIBFM, 9, "0,5", "line 9: '0,5' is not"),
        (LIBFM, 9, "", "line 9: expected 1 number(s), found 0"),
        (LIBFM, 9, "#global bias W0", "line 9: '#global bias W0' is no section that libFM writes at this place"),
        (LIBFM, 400, "1 2 3 4", "line 400: expected 5 number(s), found 4"),
        (LIBFM, 400, "1 2 -inf 4 5", "line 400: '-inf' is not"),
        (LIBFM, 620, None, "line 620: expected 308 line(s)"),
        (CASES["libfm-sgd-k0/model.txt"], 620, None, "line 620: expected 308 line(s)"),
        (CASES["libfm-sgd-nolinear/model.txt"], 50, "", "line 50: expected 5 number(s), found 0"),
        (XLEARN_TEXT, 5, None, "line 5: expected xLearn's 'i_3:', found 'i_4:'"),
        (XLEARN_TEXT, 303, "v_1: 1 2 3 4 -nan", "line 303: '-nan' is not"),
        (XLEARN_TEXT, 601, None, "line 601: expected 300 lines of factors, found 299"),
        (ALPHAFM_TEXT, 1, "bias 1", "line 1: expected 3 number(s)"),
        (ALPHAFM_TEXT, 7, "ad=1 1 2 3", "line 7: expected 18 number(s), found 3"),
        (ALPHAFM_TEXT, 7, "user=15e0" + " 0" * 18, "(line 2) and 'user=15e0' (line 7) are the same feature"),
    ],
)
def test_a_damaged_line_is_named(case, number, line, message, tmp_path):
    assert message in case.refusal(written(tmp_path / "model", with_line(case, number, line)))


@pytest.mark.parametrize(
    ("case", "offset", "data", "message"),
    [
        (XLEARN_BINARY, 0, struct.pack("<Q", 1 << 60), "byte 0: expected the kind of model"),
        (XLEARN_BINARY, 31, struct.pack("<I", 1 << 31), "byte 31: the header is damaged"),
        (XLEARN_BINARY, 31, struct.pack("<6I", 1 << 29, 0, 4, 1, 1 << 29, 1 << 31), "byte 21663: the file ends"),
        (XLEARN_BINARY, 63, NAN, "byte 63: nan in the linear weights"),
        (XLEARN_BINARY, 21663, b"x", "byte 21663: the model ends here"),
        (ALPHAFM_BINARY, 16, struct.pack("<Q", 1 << 60), "byte 8: the header is damaged"),
        (ALPHAFM_BINARY, 24, struct.pack("<Q", 1 << 60), "the file ends inside a feature's name"),
        (ALPHAFM_BINARY, 24, struct.pack("<Q", 9), "the model ends here"),
        (ALPHAFM_BINARY, 40, bytes(8), "byte 40: the header says that alphaFM did not finish"),
        (ALPHAFM_BINARY, 208, b"\xff", "byte 206: this feature's name is not UTF-8"),
        (TORCHFM, 0, struct.pack("<Q", 1 << 60), "byte 0: a header of"),
        (TORCHFM, 256, NAN, "byte 256: nan in embedding.embedding.weight"),
        (FASTFM, 5000, b"1234", "the array 'V_' is damaged: Bad CRC-32"),
    ],
)
def test_damaged_bytes_are_named(case, offset, data, message, tmp_path):
    assert message in case.refusal(written(tmp_path / "model", with_bytes(case, offset, data)))


def test_libfm_without_its_last_section_is_cut_short(tmp_path):
    text = LIBFM.path.read_text().partition("#pairwise")[0]
    assert "line 312: the file ends before" in LIBFM.refusal(written(tmp_path / "model", text))


def test_xlearn_keeps_padding_only_where_it_was_trained():
    assert XLEARN_BINARY.model().V.shape == (300, 5)
    assert CASES["xlearn-fm-ftrl-padded/model.bin"].model().V.shape == (300, 8)


def test_xlearn_text_needs_a_check_only_where_padding_can_be_lost():
    assert "give --check" in CASES["xlearn-fm-ftrl-padded/model.bin"]._replace(file="model.txt").refusal()
    assert not CASES["xlearn-fm-ftrl/model.txt"].imported().notes
    assert not XLEARN_TEXT.imported(check=XLEARN_TEXT.check).notes


def test_xlearn_text_without_factors_is_said_to_be_linear():
    assert "read as a linear model" in "".join(CASES["xlearn-linear/model.txt"].imported().notes)


def test_xlearn_regression_is_refused(tmp_path):
    whole = XLEARN_BINARY.path.read_bytes()
    path = written(tmp_path / "model", whole[:10] + struct.pack("<Q", 7) + b"squared" + whole[31:])
    assert "regression model" in XLEARN_BINARY.refusal(path)


def test_alphafm_may_have_a_feature_called_bias_and_no_factors(tmp_path):
    model = ALPHAFM_TEXT.model(written(tmp_path / "model", "bias -1 9 9\nbias 0.5 9 9\ncittà=a\u00a0b 2 9 9\n"))
    assert (model.w0, model.V.shape) == (-1, (2, 0))
    assert model.predict({"bias": 2, "città": "a\u00a0b"}) == pytest.approx(1 / (1 + np.exp(-2)))


def saved_npz(tmp_path, save=np.savez, **arrays):
    save(tmp_path / "model.npz", **arrays)
    return tmp_path / "model.npz"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("arrays", "link"),
    [
        ({"w0": W0, "w": W, "V": V}, "logistic"),
        ({"w0": [W0], "w": W[:, None].astype(int), "V": np.asfortranarray(V, ">f4"), "note": "x"}, "logistic"),
        ({"w0_": W0, "w_": W, "V_": V.T}, "probit"),
        ({"w0_": W0, "w_": W, "V_": V.T.astype("f2", order="C")}, "probit"),
    ],
)
def test_npz_layouts_give_the_same_weights(arrays, link, save, tmp_path):
    model = FASTFM.model(saved_npz(tmp_path, save, **arrays))
    assert (model.w0, model.w.tolist(), model.V.tolist(), model.link) == (W0, W.tolist(), V.tolist(), link)


def test_npz_takes_another_link_and_no_factors(tmp_path):
    assert FASTFM.model(link="logistic").link == "logistic"
    model = FASTFM.model(saved_npz(tmp_path, w0=W0, w=W, V=V[:, :0]), link="probit")
    assert (model.link, model.V.shape) == ("probit", (4, 0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"V": V.T}, "V must have the shape [4, k] to fit w, and has [3, 4]. Save its transpose"),
        ({"w": V}, "w must have the shape [n]"),
        ({"w0": W}, "w0 must be one number"),
        ({"w0": np.nan}, "w0 is nan"),
        ({"V": np.asfortranarray(np.where(V == 7, 1e300, V))}, "V[2, 1] is 1e+300"),
        ({"w": W.astype(complex)}, "w must hold real numbers"),
        ({"w": W.astype(object)}, "'w' holds pickled objects"),
        ({"names": {"a": 1}}, "'names' holds pickled objects"),
        ({"w0_": W0, "w_": W, "V_": V.T}, "expected the arrays w0, w and V, or"),
    ],
)
def test_npz_faults_are_named(change, message, tmp_path):
    assert message in FASTFM.refusal(saved_npz(tmp_path, **{"w0": W0, "w": W, "V": V} | change))


def test_npz_does_not_allocate_what_a_header_claims(tmp_path):
    path, header = saved_npz(tmp_path, w0=W0, w=W), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (4, 1 << 50)})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("V.npy", header.getvalue() + V.tobytes())
    assert "and there are 96" in FASTFM.refusal(path)


def torchfm_with(tmp_path, change):
    tensors = change(safetensors.numpy.load_file(TORCHFM.path))
    return written(tmp_path / "model", safetensors.numpy.save(tensors, {"format": "pt"}))


def test_torchfm_in_float64_is_the_same_model(tmp_path):
    path = torchfm_with(tmp_path, lambda tensors: {key: value.astype(float) for key, value in tensors.items()})
    assert TORCHFM.model(path).version == TORCHFM.model().version


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors | {"gate.weight": V}, "holds 'gate.weight', which torchfm's Factorization"),
        (lambda tensors: {"linear.bias": tensors["linear.bias"]}, "lacks embedding.embedding.weight"),
        (
            lambda tensors: tensors | {"linear.fc.weight": V},
            "expected linear.fc.weight to have the shape [300, 1], found [4, 3]",
        ),
    ],
)
def test_other_torchfm_networks_are_refused(change, message, tmp_path):
    assert message in TORCHFM.refusal(torchfm_with(tmp_path, change))


def test_a_torchfm_id_past_its_field_does_not_read_the_next_field():
    model = TORCHFM.model()
    past, absent, next_field = model.predict({"f2": 1}, [{"f0": 90}, {}, {"f1": 0}])
    assert past == absent != next_field


def test_torchfm_field_sizes_must_add_up():
    assert "adds up to 160, but the model has 300 rows" in TORCHFM.refusal(field_sizes=[90, 70])


@pytest.fixture
def spark(tmp_path):
    return shutil.copytree(SPARK.path, tmp_path / "model")


def rewrite_spark(folder, change):
    (path,) = folder.glob("data/*.parquet")
    table = pq.read_table(path)
    (row,) = table.to_pylist()
    change(row)
    pq.write_table(pa.Table.from_pylist([row], table.schema), path)


def test_spark_column_major_factors_and_a_sparse_linear_vector(spark):
    def change(row):
        values = np.array(row["linear"]["values"])
        row["linear"].update(type=0, size=len(values), indices=np.flatnonzero(values), values=values[values != 0])
        row["factors"].update(isTransposed=False, values=np.reshape(row["factors"]["values"], (-1, 5)).T.ravel())

    rewrite_spark(spark, change)
    assert SPARK.model(spark).version == SPARK.model().version


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row.update(intercept=np.nan), "value 0 of intercept is nan"),
        (lambda row: row["factors"].update(numRows=1 << 30), "expected a dense matrix"),
        (lambda row: row["linear"].update(values=[1.0]), "expected 300 linear weights"),
        (lambda row: row["linear"].update(type=0, size=300, indices=[-1], values=[1.0]), "indices of the linear"),
        (lambda row: row.update(factors=None), "no FM's Parquet"),
    ],
)
def test_spark_faults_are_named(change, message, spark):
    rewrite_spark(spark, change)
    assert message in SPARK.refusal(spark)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:9000] + b"1234" + data[9004:]])
def test_damaged_parquet_is_refused(damage, spark):
    (path,) = spark.glob("data/*.parquet")
    path.write_bytes(damage(path.read_bytes()))
    assert "cut short, damaged" in SPARK.refusal(spark)


@pytest.mark.parametrize(
    ("found", "message"),
    [("FMRegressionModel", "regression model"), ("GBTModel", "found 'GBTModel'")],
)
def test_other_spark_models_are_refused(found, message, spark):
    (path,) = spark.glob("metadata/part-*")
    path.write_text(path.read_text().replace("FMClassificationModel", found))
    assert message in SPARK.refusal(spark)
    assert "there is no metadata/part-00000" in SPARK.refusal(spark / "data")
