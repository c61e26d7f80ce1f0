"""What is particular to FuxiCTR's folders and to hashed models. Matching the trainers is in test_convert.py."""

import pickle
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from fmserve import Model
from fmserve.errors import InputError
from fmserve.importers.trainers.fuxictr.fields import PRINT_SCALES
from tests.cli.commands import run
from tests.importers.golden import CASES, TORCHFM

DCN, DEEPFM, FM = (CASES[f"fuxictr-{model}/"] for model in ("dcnv2", "deepfm", "fm"))
SKLEARN, SPARK = CASES["sklearn-hashed/model.npz"], CASES["spark-hashed/model"]


def edited(case, tmp_path, pattern, old, new):
    """A copy of the case's folder, with a text replaced in one file."""
    folder = tmp_path / "model"
    shutil.copytree(case.path, folder, dirs_exist_ok=True)
    (path,) = folder.glob(pattern)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return folder


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        (DCN, {"scales": []}, "(?s)normalizers of 'price', 'seen'.*feature_processor.pkl"),
        (DCN, {"scales": ["price=1,0"]}, "with a scale above 0"),
        (DCN, {"scales": ["quality=0,1"]}, r"normalizer \('price', 'seen'\), so not 'quality=0,1'"),
        (DCN, {"scales": ["price=0,1", "seen=0,11"], "check": DCN.check}, "do not match.*Check --scale"),
        (SKLEARN, {"alternate_sign": None}, "Give --alternate-sign"),
        (SKLEARN, {"alternate_sign": False, "check": SKLEARN.check}, "do not match.*--alternate-sign"),
        (SKLEARN, {"hasher": "vw"}, "--hash takes sklearn"),
        (SKLEARN, {"fields": [], "numeric": []}, "which fields were hashed"),
        (SKLEARN, {"fields": ["price"]}, "'price' is given twice"),
        (SKLEARN, {"check": (TORCHFM.check[0], SKLEARN.check[1])}, "line 1: expected one JSON object"),
        (SPARK, {"numeric": ["hour"]}, "--numeric names 'hour'"),
        (SPARK, {"doubles": ["price"]}, "--double names 'price'"),
        (SPARK, {"doubles": [], "check": SPARK.check}, "Check --numeric and --double"),
    ],
)
def test_what_the_files_do_not_record_is_asked_for_and_checked(case, options, message):
    assert re.search(message, case.refusal(**options))


@pytest.mark.parametrize(
    ("case", "file", "old", "new", "message"),
    [
        (DCN, "model_config.yaml", "model: DCNv2", "model: xDeepFM", "'xDeepFM' is not served"),
        (DCN, "model_config.yaml", "mixture: false", "mixture: true", "DCNMix, is not served"),
        (DCN, "model_config.yaml", ": relu", ": tanh", "activation 'tanh'"),
        (DCN, "model_config.yaml", "binary_classification", "regression", "the task is 'regression'"),
        (DCN, "model_config.yaml", "cross_layers: 2", "cross_layers: 1", "holds 'crossnet.cross_layers.1.bias'"),
        (DCN, "model_config.yaml", "structure: parallel", "structure: stacked", "lacks stacked_dnn.mlp.0.weight"),
        (DCN, "model_config.yaml", "DCNv2_clicks:", "b: {model: FM, dataset_id: clicks}\na:", "as in b.safetensors"),
        (FM, "model_config.yaml", "model: FM", "model: FM\n  use_features: [ad, add]", "lacks 'add'"),
        (FM, "feature_map.json", "MaskedAveragePooling", "KMaxPooling", "'tags' has the feature_encoder"),
        (FM, "feature_vocab.json", '"__OOV__": 10', '"__OOV__": 11', "not of one dataset"),
        (FM, "dataset_config.yaml", "max_len: 5", "max_len: 4", "give 'tags' a different type or max_len"),
        (FM, "dataset_config.yaml", "type: sequence", "type: categorical", "give 'tags' a different type"),
        (FM, "dataset_config.yaml", "name: city", "name: town", "lacks the column 'city'"),
        (FM, "dataset_config.yaml", "max_len: 5", "preprocess: mine", "computes 'tags' with 'mine'"),
        (SPARK, "stages/0_*/metadata/part*", ".FeatureHasher", ".HashingTF", "this one is 'HashingTF', 'FMClass"),
        (SPARK, "stages/0_*/metadata/part*", ":97", ":98", "writes 98 features"),
        (SPARK, "stages/0_*/metadata/part*", '"inputCols"', '"columns"', "metadata is damaged"),
    ],
)
def test_a_folder_that_is_not_served_or_does_not_fit_is_refused(case, file, old, new, message, tmp_path):
    assert message in case.refusal(edited(case, tmp_path, file, old, new))


@pytest.mark.parametrize("name", ["feature_map.json", "feature_vocab.json", "dataset_config.yaml", "model.safetensors"])
def test_a_cut_or_absent_file_is_named_and_nothing_is_written(name, tmp_path):
    folder = shutil.copytree(DCN.path, tmp_path / "model")
    whole = (folder / name).read_bytes()
    for size in (0, len(whole) // 3, len(whole) * 9 // 10, None):
        (folder / name).unlink() if size is None else (folder / name).write_bytes(whole[:size])
        with pytest.raises(InputError, match=name.removeprefix("model")):
            run("import", "fuxictr", folder, "--scale=price=0,1", "--scale=seen=0,1", "-o", tmp_path / "model.fm")
    assert not (tmp_path / "model.fm").exists()


@pytest.mark.parametrize("structure", ["crossnet_only", "stacked", "stacked_parallel"])
def test_the_other_structures_of_dcnv2(structure, tmp_path):
    """Each is worked out here from the file's own tensors, and the vectors that the golden model matches with."""
    tensors, random = safetensors.numpy.load_file(DCN.path / "model.safetensors"), np.random.default_rng(0)
    shapes = {"stacked_dnn.mlp.0": (7, 32)} if "stacked" in structure else {}
    shapes["fc"] = 1, {"crossnet_only": 32, "stacked": 7, "stacked_parallel": 19}[structure]
    for name, shape in shapes.items():
        tensors |= {f"{name}.weight": random.normal(0, 0.3, shape), f"{name}.bias": random.normal(0, 0.3, shape[0])}
    tensors = {key: tensor for key, tensor in tensors.items() if "parallel" in structure or "parallel" not in key}
    folder = edited(DCN, tmp_path, "model_config.yaml", "structure: parallel", f"structure: {structure}")
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")

    def layer(name, h):
        return h @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    x = x0 = Model(DCN.model().container).embed(DCN.check[0]).astype(np.float64)
    for depth in range(2):
        x = x + x0 * layer(f"crossnet.cross_layers.{depth}", x)
    if "stacked" in structure:
        x = layer("stacked_dnn.mlp.0", x).clip(0)
    if "parallel" in structure:
        x = np.hstack([x, layer("parallel_dnn.mlp.3", layer("parallel_dnn.mlp.0", x0).clip(0)).clip(0)])
    expected = 1 / (1 + np.exp(-layer("fc", x)[:, 0]))
    assert DCN.model(folder).predict(candidates=DCN.requests()) == pytest.approx(expected, abs=2e-6)


def test_a_sequence_may_be_sent_as_fuxictr_s_own_text():
    rows = [row | {"tags": "|".join(row.get("tags") or ())} for row in DEEPFM.requests()]
    assert DEEPFM.model().predict(candidates=rows) == pytest.approx(DEEPFM.expected(), abs=2e-6)


def test_an_fm_without_sequences_is_a_plain_fm(tmp_path):
    features = "model: FM\n  use_features: [user, price, ad, city, seen, größe, quality]"
    folder = edited(FM, tmp_path, "model_config.yaml", "model: FM", features)
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    safetensors.numpy.save_file(
        {key: tensors[key] for key in tensors if "tags" not in key}, folder / "model.safetensors"
    )
    model, rows = FM.model(folder), [row | {"tags": []} for row in FM.requests()]
    assert model.family.name == "fm"
    assert model.predict(candidates=rows) == pytest.approx(FM.model().predict(candidates=rows), abs=1e-6)


def test_the_lines_that_print_the_scales(tmp_path, monkeypatch, capsys):
    """FuxiCTR 2.3.10 keeps a scaler's `transform`, and earlier versions the scaler."""
    column = [[1.0], [5.0]]
    fitted = {"a::normalizer": StandardScaler().fit(column).transform, "b::normalizer": MinMaxScaler().fit(column)}
    processor = SimpleNamespace(processor_dict={key: SimpleNamespace(normalizer=own) for key, own in fitted.items()})
    (tmp_path / "feature_processor.pkl").write_bytes(pickle.dumps(processor))
    monkeypatch.chdir(tmp_path)
    exec(f"if True:\n{PRINT_SCALES}")
    assert capsys.readouterr().out == "--scale a=3.0,2.0\n--scale b=1.0,4.0\n"


def test_a_column_of_spark_s_may_have_another_name_in_requests():
    model = SPARK.model(fields=["city=device.city", "price=imp.price"])
    rows = [
        {"device": {"city": row.pop("city", None)}, "imp": [{"price": row.pop("price", None)}]} | row
        for row in SPARK.requests()
    ]
    assert model.predict(candidates=rows) == pytest.approx(SPARK.expected(), abs=1e-6)
    assert "--fields names 'town'" in SPARK.refusal(fields=["town=device.city"])


def test_spark_says_which_types_it_assumes():
    notes = " ".join(SPARK.imported(numeric=["price"]).notes)
    assert (
        "strings or booleans: 'ad', 'city', 'größe', 'mobile', 'seen'" in notes
        and "no doubles: 'user', 'hour'" in notes
    )
