import shutil

import pytest

from fmserve import Catalog, Model
from fmserve.models.container import NEWEST_FORMAT
from fmserve.registry.publishing import publish
from tests.support import ROOT

FORMATS = ROOT / "tests/formats"


def test_new_models_and_catalogs_are_in_the_newest_format():
    assert Model.build(0, [1], [[1]]).container.format == NEWEST_FORMAT
    assert Catalog.of_records([{"id": "a"}], "id").container.format == NEWEST_FORMAT


@pytest.mark.parametrize("path", sorted(FORMATS.glob("**/models*/versions/*.fm")), ids=lambda path: path.stem)
def test_a_released_model_keeps_its_version_and_its_bytes_when_saved_again(path, tmp_path):
    Model.load(path).save(tmp_path / "again.fm")
    assert Model.load(tmp_path / "again.fm").version == path.stem
    assert (tmp_path / "again.fm").read_bytes() == path.read_bytes()


def test_publishing_a_model_of_format_1_again_changes_nothing(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.suffix in (".fm", ".json")}

    shutil.copytree(FORMATS / "1", tmp_path, dirs_exist_ok=True)
    before = contents()
    (model,) = FORMATS.glob("1/models/versions/*.fm")
    assert publish(Model.load(model), tmp_path) == model.stem
    assert contents() == before
