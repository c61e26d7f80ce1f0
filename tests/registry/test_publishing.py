import pickle
import tempfile

import numpy as np
import pytest

import fmserve
from fmserve.errors import ModelError, StoreError
from fmserve.models.model import Model
from fmserve.registry.publishing import NotActivatedError, load_live, load_model, publish
from fmserve.store import open_store


def model(w0=0.0, **options):
    return Model.build(w0, [0.5, -0.5], [[0.1], [0.2]], ["ad=a", "city=b"], **options)


def test_a_model_and_its_file_are_the_same_version(tmp_path):
    store, built = tmp_path / "store", model()
    built.save(tmp_path / "m.fm")
    assert publish(built, store) == publish(tmp_path / "m.fm", str(store)) == built.version
    assert (store / f"models/versions/{built.version}.fm").read_bytes() == (tmp_path / "m.fm").read_bytes()
    assert len(open_store(str(store)).state().releases) == 1
    assert load_live(open_store(str(store))).predict({"ad": "a"}) == built.predict({"ad": "a"})


def test_a_damaged_file_is_not_stored(tmp_path):
    path = tmp_path / "m.fm"
    model().save(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ModelError, match=r"m\.fm: the file is truncated"):
        publish(path, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_weights_that_changed_since_the_check_are_not_stored(tmp_path):
    w = np.zeros(2, np.float32)
    built = Model.build(0, w, np.zeros((2, 1)), copy=False)
    w[0] = np.nan
    with pytest.raises(ModelError, match="changed after it was built"):
        publish(built, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_a_model_that_is_not_made_live_raises_with_its_version(tmp_path):
    first, forgetful = publish(model(negative_rate=0.1), tmp_path), model()
    with pytest.raises(NotActivatedError, match="negative rate") as caught:
        publish(forgetful, tmp_path)
    assert pickle.loads(pickle.dumps(caught.value)).version == forgetful.version
    assert publish(forgetful, tmp_path, activate=False) == forgetful.version
    assert open_store(str(tmp_path)).state().live.version == first


def test_a_fault_of_the_temporary_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(StoreError, match="TMPDIR"):
        publish(model(), tmp_path)


@pytest.mark.parametrize(
    ("reason", "names", "label"),
    [
        ("predicts 'conversion' and the live .* predicts 'click'", ["ad=a", "city=b"], "conversion"),
        ("none of the fields", ["slot=a", "hour"], "click"),
        ("none of the fields", None, None),
        ("live catalog .* does not suit it", ["ad=a", "size"], "click"),
    ],
)
def test_a_model_that_cannot_replace_the_live_one_waits_for_a_person(tmp_path, reason, names, label):
    live = publish(model(about={"label": "click"}), tmp_path)
    fmserve.publish_catalog(fmserve.Catalog.of_records([{"ad": "a", "size": "300x250"}], "ad"), tmp_path)
    other = Model.build(0, [1, 2], [[0], [0]], names, about={"label": label})
    with pytest.raises(NotActivatedError, match=reason):
        publish(other, tmp_path)
    assert load_model(tmp_path).version == live
    assert fmserve.activate(other.version[:8], tmp_path) == other.version
    assert fmserve.rollback(tmp_path) == live


def test_each_name_has_its_own_guards_and_an_unknown_label_passes(tmp_path):
    publish(model(about={"label": "click"}), tmp_path)
    first = publish(model(about={"label": "Conversion"}, negative_rate=0.5), tmp_path, name="cvr")
    publish(model(about={"label": "conversion"}, negative_rate=0.5), tmp_path, name="cvr")
    imported = publish(model(1.0), tmp_path)
    assert fmserve.rollback(tmp_path, name="cvr") == first
    assert (load_model(tmp_path).version, load_model(tmp_path, "cvr").version) == (imported, first)


def test_the_guards_judge_against_what_a_rival_made_live_meanwhile(tmp_path):
    def let_a_rival_in(*_):
        publish(model(about={"label": "click"}), tmp_path)

    with pytest.raises(NotActivatedError, match="predicts 'sale'"):
        publish(model(about={"label": "sale"}), tmp_path, progress=let_a_rival_in)


def test_a_file_with_a_changed_weight_is_not_stored(tmp_path):
    path = tmp_path / "m.fm"
    model().save(path)
    damaged = bytearray(path.read_bytes())
    damaged[-1] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(ModelError, match=r"m\.fm: its checksum does not match"):
        publish(path, tmp_path / "store")
    assert not (tmp_path / "store").exists()
