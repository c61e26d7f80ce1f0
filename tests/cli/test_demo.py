import pytest

from fmserve.catalog.catalog import Catalog
from fmserve.cli.demo import demo
from fmserve.errors import StoreError
from fmserve.models.model import Model
from fmserve.registry.catalog_publishing import publish_catalog
from fmserve.registry.publishing import load_live, publish
from fmserve.store import open_store
from fmserve.training.demo import ROWS
from tests.training.clicks import scores_of


def state_of(store, section="models"):
    with open_store(str(store), section) as opened:
        return opened.state()


def test_the_demo_needs_no_extra_and_can_run_twice(demo_folder):
    store, log = demo_folder / "model_store", demo_folder / "clicks.csv"
    first = state_of(store)
    demo(str(store))
    assert state_of(store) == first
    with open_store(str(store)) as opened:
        model = load_live(opened)
    assert model.demo
    assert len(state_of(store, "catalogs").releases) == 1
    assert len(scores_of(model, log)) == ROWS


@pytest.mark.parametrize("options", [{}, {"activate": False}, {"name": "cvr"}])
def test_a_store_that_holds_another_model_is_left_alone(tmp_path, options):
    version = publish(Model.build(0, [1], [[1]]), tmp_path, **options)
    before = state_of(tmp_path)
    with pytest.raises(StoreError, match=f"holds the model {version}, which is not a demo"):
        demo(str(tmp_path))
    assert state_of(tmp_path) == before


def test_a_store_that_holds_another_catalog_is_left_alone(tmp_path):
    version = publish_catalog(Catalog.of_records([{"ad": "real"}], "ad"), tmp_path)
    with pytest.raises(StoreError, match=f"holds the catalog {version}"):
        demo(str(tmp_path))
    assert not state_of(tmp_path).releases
