import numpy as np
import pytest

from fmserve import Model
from fmserve.errors import InputError, ModelError
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import Buckets, Categories, from_fields, from_names


def vocabulary(names, rows=None):
    return from_names(Texts.of(names), range(len(names)) if rows is None else rows, lambda index: f"line {index + 1}")


def test_every_name_is_found_and_no_other():
    names = [f"f{index % 7}={'v' * (index % 19)}{index}" for index in range(5000)]
    table = vocabulary(names)
    assert [table.find(name) for name in names[::7]] == list(range(0, 5000, 7))
    assert {table.find(name + "x") for name in names[::7]} == {-1}
    assert sorted(row for _, _, row in table.categories()) == list(range(5000))


def test_a_name_splits_at_its_first_equals_sign():
    table = vocabulary(["url=a=b", "price", "price=", "url="])
    assert [table.field(0), table.field(1)] == [("url", "category"), ("price", "number")]
    assert [table.find(name) for name in ("url=a=b", "price", "price=", "url=", "url")] == [0, 1, 2, 3, -1]


def test_the_rare_row_is_named_as_export_spells_it():
    model = Model.build(0, [1, 2, 3], np.ones((3, 0)), ["a=(rare)", "a=(rarer)", "a="])
    assert dict(model.vocabulary.other_rows(0)) == {"a=(rare)": 0, "a=": 2}
    assert model.predict({"a": "new"}) == pytest.approx(1 / (1 + np.exp(-1)))


def test_values_may_share_a_row():
    table = from_fields([Categories("a", Texts.of(["7", "007", "7.0", "NA"]), np.array([1, 1, 1, 0]), missing_row=0)])
    assert [table.find(name) for name in ("a=7", "a=007", "a=NA", "a=")] == [1, 1, 0, 0]
    assert not table.has_separator_column


def test_each_field_gives_its_own_values_and_their_rows():
    table = vocabulary(["a=x", "b=é-longer-than-eight-bytes", "price", "a=yy", "b=z", "c="])
    found = [dict(zip(texts.some(range(texts.count)), rows, strict=True)) for texts, rows in table.values_by_field()]
    assert found == [{"x": 0, "yy": 3}, {"é-longer-than-eight-bytes": 1, "z": 4}, {}, {}]
    assert from_fields([]).values_by_field() == []


@pytest.mark.parametrize("separator", ["|", "::", "、", "🎉"])
def test_separators_and_missing_texts_are_kept_in_the_file(tmp_path, separator):
    fields = [Categories("a", Texts.of("xy"), 0, separator=separator), Buckets("b", [], 2, 3, ["NA", "-"])]
    Model.build(0, [0.1, 0.2, 0.4, 0.8], np.ones((4, 0)), from_fields(fields)).save(tmp_path / "model.fm")
    model = Model.load(tmp_path / "model.fm")
    table = model.vocabulary
    assert (table.separator(0), table.separator(1)) == (separator, "")
    assert (table.missing_texts(0), table.missing_texts(1)) == ([], ["NA", "-"])
    assert model.predict({"a": separator.join(["", "x", "y"]), "b": "NA"}) == pytest.approx(1 / (1 + np.exp(-1.1)))


def test_the_order_of_lines_does_not_change_the_model():
    def version(names, rows):
        return Model.build(0, [1, 2, 3], np.ones((3, 2)), vocabulary(names, rows)).version

    assert version(["a=1", "b=2", "a=3"], [0, 1, 2]) == version(["b=2", "a=3.0", "a=1"], [1, 2, 0])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a=7", "b=1", "a=7.0"], r"'a=7' \(line 1\) and 'a=7.0' \(line 3\) are the same"),
        (["a=True", "a=true"], "are the same"),
        (["a", "b", "a"], r"'a' \(line 1\) comes again as 'a' \(line 3\)"),
        (["a=", "a="], "comes again"),
        (["a", "a=1"], "makes its field a number"),
        (["a=(rare)", "a=(rare)"], "comes again"),
        (["a", "a=(rare)"], "makes its field a number"),
        (["=x"], r"\(line 1\) has no field"),
    ],
)
def test_names_that_clash_are_refused(names, message):
    with pytest.raises(InputError, match=message):
        vocabulary(names)


def test_rows_must_lie_inside_the_model():
    with pytest.raises(InputError, match=r"line 2: .* not -1"):
        vocabulary(["a=1", "a=2"], [0, -1])
    for table in (vocabulary(["a=1"], [2]), from_fields([Buckets("a", [1, 2], 0)])):
        with pytest.raises(ModelError, match="past the 2 rows"):
            Model.build(0, [0, 0], np.zeros((2, 1)), table)


def test_fields_are_checked():
    with pytest.raises(InputError, match="'a=1' is given twice"):
        from_fields([Categories("a", Texts.of(["1", "1.0"]), 0)])
    with pytest.raises(InputError, match="up to 4 bytes"):
        from_fields([Categories("a", Texts.of([]), 0, separator="-----")])
    for field in (Buckets("a", [], 0, -1, ["NA"]), Buckets("a", [], 0, 1, ["-1"])):
        with pytest.raises(InputError, match="need a missing row, and cannot be numbers"):
            from_fields([field])
    with pytest.raises(ModelError, match="finite and rising"):
        Model.build(0, [0] * 3, np.zeros((3, 1)), from_fields([Buckets("a", [2, 1], 0)]))
