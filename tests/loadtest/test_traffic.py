import json
from collections import Counter

import numpy as np
import pytest

from fmserve.errors import InputError
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import Buckets, Categories, Number, from_fields
from fmserve.models.model import Model
from fmserve.store import open_store
from loadtest import traffic
from loadtest.rows import drawn_rows, logged_rows
from tests.models.test_scorer import score_bodies


def build(vocabulary=None, w0=-2.0):
    random = np.random.default_rng(0)
    return Model.build(w0, random.normal(0, 0.3, 120), random.normal(0, 0.3, (120, 4)), vocabulary)


@pytest.fixture(scope="module")
def model():
    cities, ads = Texts.of(f"city{n}" for n in range(100)), Texts.of(f"ad{n}" for n in range(10))
    fields = [Categories("city", cities, 0), Buckets("age", [18, 30], 100), Number("score", 103)]
    return build(from_fields([*fields, Categories("ad", ads, 110)]))


def reply(version, p_click):
    return json.dumps({"version": version, "p_click": list(p_click)}).encode()


def test_drawn_rows_are_skewed_and_all_known(model):
    rows, tally = drawn_rows(model, 2000), model.new_tally()
    score_bodies(model, {"candidates": rows}, tally=tally)
    cities = Counter(row["city"] for row in rows)
    assert all(list(row) == ["city", "age", "score", "ad"] for row in rows)
    assert not tally.values.any()
    assert len(cities) > 80
    assert cities["city0"] > 10 * cities["city50"]


def test_a_model_without_a_vocabulary_gets_row_numbers():
    model = build()
    rows = drawn_rows(model, 50)
    assert all(0 <= feature < 120 for row in rows for feature, _ in row)
    body = json.loads(traffic.auctions([model], rows, 3, [])[0].body)
    assert (len(body["features"]), [len(ad) for ad in body["candidates"]]) == (29, [10] * 3)


def test_a_log_is_replayed_without_the_columns_that_the_model_lacks(model, tmp_path):
    log = tmp_path / "clicks.csv"
    log.write_text("click,ad,city\n1,ad1,city2\n0,ad3,elsewhere\n0,ad4,city9\n")
    assert logged_rows(model, 2, log, None) == [{"ad": "ad1", "city": "city2"}, {"ad": "ad3", "city": "elsewhere"}]
    log.write_text("ad,City\nad1,city2\n")
    with pytest.raises(InputError, match="differs in letter case"):
        logged_rows(model, 2, log, None)
    log.write_text("click,banner\n1,x\n")
    with pytest.raises(InputError, match="none of the model's fields"):
        logged_rows(model, 2, log, None)


def test_an_auction_splits_rows_at_the_named_fields(model):
    rows = drawn_rows(model, 50)
    body = json.loads(traffic.auctions([model], rows, 7, ["city", "ad"])[0].body)
    assert list(body["features"]) == ["age", "score"]
    assert [list(ad) for ad in body["candidates"]] == [["city", "ad"]] * 7
    with pytest.raises(InputError, match="'banner'"):
        traffic.auctions([model], rows, 7, ["banner"])


def test_a_reply_is_checked_against_the_version_that_it_names(model):
    twin = build(model.vocabulary, w0=-1.9)
    request = traffic.auctions([model, twin], drawn_rows(model, 50), 2, [])[0]
    first, second = (each.predict(**json.loads(request.body)) for each in (model, twin))
    assert request.fault(reply(model.version, first)) is None
    assert request.fault(reply(twin.version, second)) is None
    assert "not those of" in request.fault(reply(twin.version, first))
    assert "not those of" in request.fault(reply(model.version, [first[0], second[1]]))
    assert "expected 2 scores" in request.fault(reply(model.version, first[:1]))
    assert "not valid" in request.fault(reply(model.version, [0.5, None]))
    assert "not valid" in request.fault(reply("newer", [0.5, 1.5]))


def test_a_version_that_we_lack_must_repeat_itself(model):
    request = traffic.singles([model], drawn_rows(model, 1))[0]
    assert request.fault(reply("newer", [0.25])) is None
    assert "not those of" in request.fault(reply("newer", [0.26]))


def test_a_model_is_read_from_a_file_or_a_store(model, tmp_path):
    path, store = tmp_path / "model.fm", str(tmp_path / "store")
    model.save(path)
    with pytest.raises(InputError, match="neither a model file nor a store with a live model"):
        traffic.read_model(store)
    with open_store(store) as opened, path.open("rb") as file:
        opened.publish(file, model.version)
    assert traffic.read_model(str(path)).version == traffic.read_model(store).version == model.version
    with pytest.raises(InputError, match="the version 'zz'"):
        traffic.read_model(store, "zz")
