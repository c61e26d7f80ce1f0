import gzip
from datetime import date

import numpy as np
import pandas as pd
import pytest

import fmserve
from fmserve import Catalog
from fmserve.errors import InputError, ModelError
from fmserve.models.container import pack, read_facts
from fmserve.registry.catalog_file import read_ads
from fmserve.store import open_store
from fmserve.tables import open_table
from tests import plain
from tests.support import call_fmserve

ADS = "id,slot,price,bid\na,7,1.5,2\nb,,3,0.5\n"


def read(tmp_path, text, name="ads.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Catalog.of_columns(read_ads(open_table(tmp_path / name), "id", "bid"))


def test_a_table_gives_one_catalog_however_it_was_saved(tmp_path):
    clean = read(tmp_path, ADS)
    assert (len(clean), clean.bids.tolist(), clean.columns()) == (2, [2, 0.5], ["id", "slot", "price", "bid"])
    for text in ("\ufeff" + ADS.replace("\n", "\r\n\r\n"), ADS.replace(",", ";"), gzip.compress(ADS.encode())):
        assert read(tmp_path, text).version == clean.version


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("\nc,1,1,1\na,1,1,1\n", r"line 6: the id 'a' is repeated; it is also at .*line 2"),
        ("7,1,1,1\n7.0,1,1,1\n", "line 5: the id '7.0' is repeated"),
        (",1,1,1\n", "line 4: the ad has no id"),
        ("c,1,1,free\n", "line 4: a bid must be a number .* not 'free'"),
        ("c,1,1,-1\n", "line 4: a bid must be a number"),
        ("c,1\n", "line 4"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, ADS + rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ADS + "c,1,dear,1\n", "line 4, column 'price': expected a finite number"),
        (ADS.replace("slot", "Slot"), "'Slot' differs from the model's field 'slot' only in letter case"),
    ],
)
def test_a_catalog_that_does_not_suit_the_live_model_is_not_stored(tmp_path, text, message):
    fmserve.publish(plain.make_model(), tmp_path / "store")
    catalog = read(tmp_path, text)
    with pytest.raises(InputError, match=message):
        fmserve.publish_catalog(catalog, tmp_path / "store")
    assert open_store(str(tmp_path / "store"), "catalogs").state().releases == ()


def test_a_catalog_whose_arrays_contradict_each_other_is_refused(tmp_path):
    container = read(tmp_path, ADS).container
    with pytest.raises(ModelError, match="contradict"):
        arrays = {**container.arrays, "codes": container.arrays["codes"] + 100}
        fmserve.Catalog(pack("catalog", read_facts(container.facts, dict), arrays)).checked()


def test_the_command_prints_the_version_and_which_columns_count(tmp_path):
    fmserve.publish(plain.make_model(), tmp_path / "store")
    catalog = read(tmp_path, ADS + "c,new,1,1\n")
    result = call_fmserve("catalog", tmp_path / "ads.csv", "--id", "id", "--bid", "bid", "--store", tmp_path / "store")
    assert result.stdout == f"{catalog.version}\n"
    assert "uses these columns: 'slot', 'price'" in result.stderr
    assert "has not seen: 1 in 'slot'" in result.stderr


@pytest.mark.parametrize(
    ("ad", "message"),
    [
        ({"id": 2, "bid": 1, "slot": float("inf")}, "ad 1, field 'slot'"),
        ({"id": 2, "bid": 1, "slot": {1, 2}}, "ad 1, field 'slot'"),
        ({"id": [2, 3], "bid": 1}, "ad 1 needs one value for 'id'"),
        ({"id": 2, "price": 1}, "ad 1 needs one value for 'bid'"),
    ],
)
def test_a_bad_record_is_refused_with_its_number(ad, message):
    with pytest.raises(InputError, match=message):
        fmserve.Catalog.of_records([{"id": np.int64(1), "bid": np.float32(0.5)}, ad], "id", "bid")


SHEET = "id,ad,bid\nspring,shoes,1.2\nquick,loans,3.5\n"
MORE = "c,cars,1\nd,toys,0.3\n"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (SHEET + "Total,,4.7\n", 4),
        (SHEET + "\nGRAND TOTAL:,-,4.70\n", 5),
        (SHEET + "Total,2 ads,4.7\n", 4),
        (SHEET + MORE + "合计,--,6\n", 6),
        (SHEET + "Spring Total,,4.7\n" + MORE + "Autumn Total,,1.3\nGrand total,,6\n", 8),
        (SHEET.replace("\n", "\nSumme,,6\n", 1) + MORE, 2),
        ("id,bid\na,1\nb,2\nTotal,3\n", 4),
        ("id,bid,currency,clicks\na,1,USD,5\nb,1,USD,6\nTotal: Account,1,USD,11\nTotal: Search,1,USD,11\n", 4),
    ],
)
def test_a_reports_total_is_refused_with_its_line(tmp_path, text, line):
    with pytest.raises(InputError, match=f"line {line}: .* looks like a report's total"):
        read(tmp_path, text)


@pytest.mark.parametrize("row", ["Total,fuel,2", "Total Gym,,2", "c,,4.7", "c,cars,1\nd,toys,1\ne,tea,6.7"])
def test_an_ad_with_one_sign_of_a_total_is_an_ad(tmp_path, row):
    assert len(read(tmp_path, f"{SHEET}{row}\n")) == 3 + row.count("\n")


def test_a_total_is_refused_in_a_data_frame_and_in_dicts_too():
    frame = pd.DataFrame({"id": ["a", "b", "Total"], "ad": ["x", "y", None], "bid": [1.2, 3.5, 4.7]})
    for ads, place in ((frame, "position 2"), (frame.to_dict("records"), "ad 2")):
        with pytest.raises(InputError, match=f"{place}: 'Total' looks like"):
            Catalog.of_records(ads, "id", "bid")


def test_dicts_a_data_frame_and_json_lines_give_the_same_nested_ads(tmp_path):
    ads = [
        {"id": 1, "bid": 0.5, "geo": {"in": "US| CA"}, "imp": [{"w": 300}, {"w": 728}], "from": date(2026, 1, 2)},
        {"id": 2, "bid": np.float32(0.25), "geo": {"in": None}, "imp": [], "from": float("nan")},
    ]
    lines = '{"id":1,"bid":0.5,"geo":{"in":"US| CA"},"imp":[{"w":300},{"w":728}],"from":"2026-01-02"}'
    (tmp_path / "ads.jsonl").write_text(lines + '\n{"id":2,"bid":0.25}')
    lists = {"geo.in": "|"}
    catalogs = [Catalog.of_records(source, "id", "bid", lists=lists) for source in (ads, pd.DataFrame(ads))]
    for catalog in [*catalogs, Catalog.of_columns(read_ads(open_table(tmp_path / "ads.jsonl"), "id", "bid", lists))]:
        first, second = map(catalog.record, range(2))
        assert first == {"id": "1", "bid": "0.5", "geo.in": ["US", "CA"], "imp.w": ["300", "728"], "from": "2026-01-02"}
        assert second == {"id": "2", "bid": "0.25"}
