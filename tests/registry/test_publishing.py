import pickle
import tempfile

import numpy as np
import pytest

from fmserve.errors import ModelError, StoreError
from fmserve.models.model import Model
from fmserve.registry.publishing import NotActivatedError, load_live, publish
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
