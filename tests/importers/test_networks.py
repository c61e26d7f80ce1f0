"""What is particular to networks and field-aware models. Matching the trainers is in test_convert.py."""

import re
import struct

import numpy as np
import pytest
import safetensors.numpy

from fmserve.errors import ModelError
from tests.importers.golden import (
    CASES,
    DEEPCTR,
    DEEPFM,
    GOLDEN,
    LIBFFM,
    TORCHFM,
    XLEARN_FFM_TEXT,
    with_bytes,
    with_line,
    written,
)

NFM, TORCH_FFM = CASES["torchfm-nfm/model.safetensors"], CASES["torchfm-ffm/model.safetensors"]
DCN, TORCH_DCN = CASES["deepctr-dcn-matrix/model.safetensors"], CASES["torchfm-dcn/model.safetensors"]
PLAIN_DEEPCTR = CASES["deepctr-deepfm/model.safetensors"]


def changed(case, tmp_path, change):
    tensors = change(safetensors.numpy.load_file(case.path))
    return written(tmp_path / "model", safetensors.numpy.save({key: np.array(t) for key, t in tensors.items()}))


def without(*prefixes):
    return lambda tensors: {key: tensor for key, tensor in tensors.items() if not key.startswith(prefixes)}


def replacing(key, change):
    return lambda tensors: tensors | {key: np.ascontiguousarray(change(tensors.get(key)))}


def names_file(tmp_path, names):
    return written(tmp_path / "names.tsv", "".join(f"{name}\t{row}\n" for name, row in names))


@pytest.mark.parametrize("case", [TORCHFM, NFM, DEEPCTR], ids=str)
@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module.", "net."])
def test_a_wrapper_s_prefix_changes_nothing(case, prefix, tmp_path):
    path = changed(case, tmp_path, lambda tensors: {prefix + key: tensor for key, tensor in tensors.items()})
    assert case.model(path).version == case.model().version


@pytest.mark.parametrize("case", [DEEPFM, DEEPCTR], ids=str)
def test_deepfm_is_never_told_from_wide_and_deep_by_guessing(case):
    assert "Give --kind deepfm, or --kind wd" in case.refusal(kind=None)
    assert "The checked rows match with --kind deepfm" in case.refusal(kind=None, check=case.check)
    assert "They all match with --kind deepfm" in case.refusal(kind="wd", check=case.check)


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        (DEEPFM, {"kind": "fm"}, "holds 'mlp.mlp.0.bias', .* which torchfm's FactorizationMachineModel does not"),
        (DEEPFM, {"kind": "fnn"}, "holds 'linear.bias', 'linear.fc.weight'"),
        (DEEPFM, {"kind": "nfm"}, r"expected mlp.mlp.0.weight to have the shape \[any, 5\]"),
        (DEEPFM, {"kind": "pnn"}, "--kind for torchfm is one of fm, deepfm"),
        (DCN, {"kind": "deepfm"}, "--kind for this file is dcn"),
        (TORCH_DCN, {"field_sizes": [100, 60], "fields": []}, "gives 2 fields, but the model's shapes are those of 6"),
        (DEEPFM, {"field_sizes": [200, 95]}, "gives 2 fields, but the model's shapes are those of 6"),
        (TORCH_FFM, {"field_sizes": [200, 95]}, "gives 2 fields, but the model's shapes are those of 6"),
        (DEEPFM, {"fields": ["a"]}, "--fields gives 1 names"),
        (DEEPCTR, {"pools": []}, "'tags' must be placed"),
        (DEEPCTR, {"pools": ["tags=max"]}, "pooled by max are not served"),
        (DEEPCTR, {"pools": ["tags=mean", "user=sum"]}, "'user' is given twice"),
        (DEEPCTR, {"pools": ["tag=mean"]}, "no table for 'tag'. It has those of 'ad'"),
        (DEEPCTR, {"numeric": ["price"]}, "takes 2 dense number.s., and --numeric names 1"),
        (DEEPCTR, {"numeric": ["age", "price"], "check": DEEPCTR.check}, "Check the order of --fields"),
        (DEEPCTR, {"pools": ["tags=sum"], "check": DEEPCTR.check}, "how each list is pooled"),
        (DEEPCTR, {"linear_numeric": ["age", "age"]}, "linear part takes 2 dense number.s., and --linear-numeric"),
        (DEEPCTR, {"linear_numeric": ["age", "prize"]}, "names 'prize', which --numeric does not"),
        (LIBFFM, {"normalize": False}, "records that it was trained with normalisation"),
        (XLEARN_FFM_TEXT, {"normalize": None, "check": XLEARN_FFM_TEXT.check}, "match with --normalize"),
    ],
)
def test_options_that_do_not_fit_the_file_are_refused(case, options, message):
    assert re.search(message, case.refusal(**options))


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        (DEEPFM, without("mlp.mlp.5.running_var"), "lacks mlp.mlp.5.running_var"),
        (DEEPFM, replacing("mlp.mlp.1.running_var", np.negative), "negative variance"),
        (DEEPFM, replacing("mlp.mlp.4.weight", np.transpose), "mlp.mlp.4.weight to have the shape [any, 24]"),
        (DEEPFM, replacing("mlp.mlp.4.bias", lambda b: b + np.inf), "inf in mlp.mlp.4.bias"),
        (TORCH_FFM, without("ffm.embeddings.3."), "holds 'ffm.embeddings.4.weight'"),
        (DEEPCTR, replacing("dnn.activation_layers.0.weight", lambda _: [0.25]), "'dnn.activation_layers.0.weight'"),
        (DCN, replacing("crossnet.kernels", lambda W: W[:, :, :5]), "to hold vectors or square matrices"),
        (DCN, replacing("crossnet.bias", lambda b: b * np.nan), "nan in crossnet.bias"),
        (DCN, without("dnn."), "dnn_linear.weight to have the shape [1, 27]"),
        (TORCH_DCN, without("cn.b.1"), "lacks cn.b.1"),
        (TORCH_DCN, without("cn.w.1.", "cn.b.1"), "holds 'cn.b.2', 'cn.w.2.weight'"),
        (DEEPFM, replacing("cin.fc.weight", lambda _: [1.0]), "this is torchfm's xDeepFM, which is not served"),
        (DEEPCTR, without("dnn.bn.1."), "lacks dnn.bn.1.weight"),
        (DEEPCTR, replacing("dnn.linears.0.weight", lambda W: np.hstack([W, W[:, :6]])), "share an embedding_name"),
    ],
)
def test_a_mismatched_state_dict_is_refused_by_name(case, change, message, tmp_path):
    assert message in case.refusal(changed(case, tmp_path, change))


def test_dcnmix_is_refused_by_its_name():
    assert "DeepCTR's DCNMix, which is not served" in DCN.refusal(GOLDEN / "deepctr-dcnmix/model.safetensors")


def test_weights_that_could_overflow_are_refused(tmp_path):
    with pytest.raises(ModelError, match="before layer 3 are so large"):
        DEEPFM.model(changed(DEEPFM, tmp_path, replacing("mlp.mlp.4.weight", lambda W: W * 1e32)))


def test_layers_and_tables_go_by_their_numbers_and_not_their_spelling(tmp_path):
    """As text, `ffm.embeddings.10` comes before `ffm.embeddings.2`."""
    tables = np.random.default_rng(0).normal(0, 0.3, (12, 12, 2))
    tensors = {f"ffm.embeddings.{field}.weight": table for field, table in enumerate(tables)}
    tensors |= {"linear.bias": np.zeros(1), "linear.fc.weight": np.zeros((12, 1))}
    model = TORCH_FFM.model(changed(TORCH_FFM, tmp_path, lambda _: tensors), field_sizes=[1] * 12)
    pairs = sum(tables[j, i] @ tables[i, j] for i in range(12) for j in range(i))
    assert model.predict({f"f{field}": 0 for field in range(12)}) == pytest.approx(1 / (1 + np.exp(-pairs)), abs=1e-6)


def test_deepctr_says_what_it_assumes():
    for check in (None, DEEPCTR.check):
        notes = " ".join(DEEPCTR.imported(check=check).notes)
        assert "taken to be ReLU" in notes and "Id 0 in a list is padding" in notes


def test_deepctr_s_linear_part_may_take_the_dense_numbers_in_another_order(tmp_path):
    swapped = changed(DEEPCTR, tmp_path, replacing("linear_model.weight", lambda weights: weights[::-1]))
    assert "in the network's order: 'price', 'age'" in " ".join(DEEPCTR.imported(swapped).notes)
    assert "--linear-numeric" in DEEPCTR.refusal(swapped, check=DEEPCTR.check)
    imported = DEEPCTR.imported(swapped, linear_numeric=["age", "price"])
    assert imported.model.version == DEEPCTR.model().version and "network's order" not in " ".join(imported.notes)


def test_deepctr_s_linear_part_may_take_only_some_dense_numbers(tmp_path):
    zeroed = DEEPCTR.model(changed(DEEPCTR, tmp_path, replacing("linear_model.weight", lambda u: u * [[0], [1]] + 0)))
    shortened = changed(DEEPCTR, tmp_path, replacing("linear_model.weight", lambda weights: weights[1:]))
    assert "name the linear part's in --linear-numeric" in DEEPCTR.refusal(shortened)
    assert DEEPCTR.model(shortened, linear_numeric=["age"]).version == zeroed.version


def test_id_0_counts_in_a_list_that_has_a_length():
    rows = [{"user": 1, "tags": tags} for tags in ([3], [3, 0], [3, 999])]
    alone, padded, beside_unseen = DEEPCTR.model().predict(candidates=rows)
    assert alone == padded == beside_unseen
    alone_too, with_0, _ = DEEPCTR.model(pools=["tags=mean:length"]).predict(candidates=rows)
    assert alone == alone_too != with_0


def test_deepctr_without_hidden_layers_and_with_a_field_in_the_linear_part_alone(tmp_path):
    tensors = safetensors.numpy.load_file(PLAIN_DEEPCTR.path)
    model = PLAIN_DEEPCTR.model(changed(PLAIN_DEEPCTR, tmp_path, without("dnn", "embedding_dict.city.")))
    names = ("user", "ad", "city")
    margin = sum(tensors[f"linear_model.embedding_dict.{name}.weight"][2, 0] for name in names) + tensors["out.bias"]
    margin += tensors["embedding_dict.user.weight"][2] @ tensors["embedding_dict.ad.weight"][2]
    assert model.predict(dict.fromkeys(names, 2)) == pytest.approx(1 / (1 + np.exp(-margin)), abs=1e-6)


def test_vectors_of_different_lengths_settle_that_it_is_wide_and_deep(tmp_path):
    """`user` is the first field, and loses its last factor: the same as if that were 0."""

    def shortened(tensors):
        vectors, W = tensors["embedding_dict.user.weight"], tensors["dnn.linears.0.weight"]
        return tensors | {
            "embedding_dict.user.weight": vectors[:, :3].copy(),
            "dnn.linears.0.weight": np.delete(W, 3, 1).copy(),
        }

    rows = PLAIN_DEEPCTR.requests()
    zeroed = changed(PLAIN_DEEPCTR, tmp_path, replacing("embedding_dict.user.weight", lambda V: V * [1, 1, 1, 0]))
    expected = PLAIN_DEEPCTR.model(zeroed, kind="wd").predict(candidates=rows)
    path = changed(PLAIN_DEEPCTR, tmp_path, shortened)
    assert PLAIN_DEEPCTR.model(path, kind=None).predict(candidates=rows).tolist() == expected.tolist()
    assert "Give --kind wd" in PLAIN_DEEPCTR.refusal(path)


@pytest.mark.parametrize("case", [DEEPFM, TORCH_FFM], ids=str)
def test_a_vocabulary_names_torchfm_s_rows(case, tmp_path):
    sizes = case.options.field_sizes
    names = [f"{'zyxwvu'[field]}=v{id_}" for field, size in enumerate(sizes) for id_ in range(size)]
    listed = [*zip(names, range(len(names)), strict=True)][::-1]
    model = case.model(vocabulary=names_file(tmp_path, listed), check=case.check)
    rows = [{name: f"v{id_}" for name, id_ in zip("zyxwvu", row.values(), strict=True)} for row in case.requests()]
    np.testing.assert_allclose(model.predict(candidates=rows), case.expected(), rtol=0, atol=2e-6)
    assert "names no row of 'f5'" in case.refusal(vocabulary=names_file(tmp_path, listed[sizes[-1] :]))
    straying = names_file(tmp_path, [*listed, ("z=other", sizes[0])])
    assert f"'z' names row {sizes[0]}, which is in f1" in case.refusal(vocabulary=straying)


def test_a_vocabulary_names_deepctr_s_ids_and_other_fields_keep_theirs(tmp_path):
    names = [(f"{field}={field[0]}{id_}", id_) for field, size in (("tags", 30), ("city", 40)) for id_ in range(size)]
    model, _, notes = DEEPCTR.imported(vocabulary=names_file(tmp_path, [*names, ("city=(rare)", 5)]))
    assert "names no value of 'user'" in notes[-1]
    rows = [row | {"city": f"c{row['city']}", "tags": [f"t{tag}" for tag in row["tags"]]} for row in DEEPCTR.requests()]
    np.testing.assert_allclose(model.predict(candidates=rows), DEEPCTR.expected(), rtol=0, atol=2e-6)
    assert model.predict({"city": "new"}) == model.predict({"city": "c5"})
    for name, message in (("city=a", "line 1: city has ids from 0 to 39, not 40"), ("price", "not for 'price'")):
        assert message in DEEPCTR.refusal(vocabulary=names_file(tmp_path, [(name, 40)]))


@pytest.mark.parametrize("folder", ["deepctr-dcn", "torchfm-dcn"])
def test_a_vocabulary_that_is_cut_inside_a_number_is_refused(folder, tmp_path):
    case = CASES[f"{folder}/model.safetensors"]
    whole = case.options.vocabulary.read_bytes()
    assert "seems cut short" in case.refusal(vocabulary=written(tmp_path / "cut", whole[:-2]))
    assert case.model(vocabulary=written(tmp_path / "unended", whole[:-1])).version == case.model().version


def test_a_field_aware_vocabulary_needs_each_field_s_number(tmp_path):
    vocabulary = names_file(tmp_path, [("ad=a", 74), ("user=u", 0), ("price", 236), ("age", 239)])
    assert "'user', 'ad', 'price', 'age' need one" in LIBFFM.refusal(vocabulary=vocabulary)
    assert "'age' one number, from 0 to 7" in LIBFFM.refusal(vocabulary=vocabulary, fields=["age=8"])
    model = LIBFFM.model(vocabulary=vocabulary, fields=["user", "ad", "price=6", "age=6"])
    expected = LIBFFM.model().predict([[0, 0, 1], [1, 74, 1], [6, 236, 0.5], [6, 239, 2]])
    assert model.predict({"age": 2, "user": "u"}, [{"ad": "a", "price": 0.5}]) == pytest.approx(expected, abs=1e-12)


def test_libffm_s_two_layouts_are_told_apart_where_their_sizes_are_equal(tmp_path):
    whole = LIBFFM.path.read_bytes()
    without_sse = np.frombuffer(whole, "<f4", offset=13).reshape(-1, 2, 4).transpose(0, 2, 1).tobytes()
    assert LIBFFM.model(written(tmp_path / "model", whole[:13] + without_sse)).version == LIBFFM.model().version
    damaged = written(tmp_path / "model", with_bytes(LIBFFM, 13 + 32 * 500 + 16, struct.pack("<f", 0.5)))
    assert f"byte {13 + 32 * 500}: an optimiser's sum" in LIBFFM.refusal(damaged)


def test_libffm_s_text_model_is_its_binary_one(tmp_path):
    V = LIBFFM.model().V
    lines = [f"{name} {count}" for name, count in zip(["n", "m", "k", "normalization"], [*V.shape, 1], strict=True)]
    lines += [f"w{j},{f} " + "".join(f"{v:.9g} " for v in V[j, f]) for j, f in np.ndindex(V.shape[:2])]

    def saved(lines):
        return written(tmp_path / "model", "".join(f"{line}\n" for line in lines))

    assert LIBFFM.model(saved(lines)).version == LIBFFM.model().version
    assert "line 3: expected k and a number" in LIBFFM.refusal(saved(lines[:2] + lines[3:]))
    assert "line 6: expected w0,1, found 'w0,2'" in LIBFFM.refusal(saved(lines[:5] + lines[6:]))
    assert "line 5: 'nan' is not a finite" in LIBFFM.refusal(saved([*lines[:4], "w0,0 1 nan 1 1"]))
    assert "expected the end of the model" in LIBFFM.refusal(saved([*lines, lines[-1]]))
    for count in (3, 4, len(lines) - 1):
        assert f"line {count}: the file ends before" in LIBFFM.refusal(saved(lines[:count]))


@pytest.mark.parametrize(("line", "message"), [(245, "expected xLearn's 'v_0_3:'"), (2161, "expected 1,920 lines")])
def test_a_lost_line_of_xlearn_s_ffm_is_named(line, message, tmp_path):
    assert message in XLEARN_FFM_TEXT.refusal(written(tmp_path / "model", with_line(XLEARN_FFM_TEXT, line, None)))


@pytest.mark.parametrize("case", [DEEPCTR, NFM], ids=str)
def test_checked_rows_go_by_a_header_that_names_the_fields(case, tmp_path):
    lines = [line.upper().split(",")[::-1] for line in case.check[0].read_text().splitlines()]
    saved = "\r\n".join(";".join(["label" if line is lines[0] else "1", *line]) for line in lines)
    assert case.imported(check=(written(tmp_path / "rows", saved), case.check[1])).comparison.rows == 200
    titled = written(tmp_path / "rows", "Test rows\n" + saved)
    assert "line 1: expected a header that names every field" in case.refusal(check=(titled, case.check[1]))


def test_only_torchfm_s_checked_rows_may_go_by_their_order(tmp_path):
    def renamed(case):
        header, _, rows = case.check[0].read_text().partition("\n")
        return written(tmp_path / "rows", header.replace(",", "_id,") + "\n" + rows), case.check[1]

    assert NFM.imported(check=renamed(NFM)).comparison.rows == 200
    assert "lacks 'user', 'ad'" in DEEPCTR.refusal(check=renamed(DEEPCTR))
