import gzip

import numpy as np
import pytest

import fmserve
from fmserve.errors import InputError, ModelError
from fmserve.models.container import pack, read_facts
from fmserve.registry.catalog_file import read_catalog
from fmserve.registry.catalog_publishing import store_catalog
from fmserve.store import open_store
from tests import plain
from tests.support import run_fmserve

ADS = "id,slot,price,bid\na,7,1.5,2\nb,,3,0.5\n"


def read(tmp_path, text, name="ads.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_catalog(tmp_path / name, "id", "bid")


def test_a_table_gives_one_catalog_however_it_was_saved(tmp_path):
    clean, _ = read(tmp_path, ADS)
    assert (len(clean), clean.bids.tolist(), clean.columns()) == (2, [2, 0.5], ["id", "slot", "price", "bid"])
    for text in ("\ufeff" + ADS.replace("\n", "\r\n\r\n"), ADS.replace(",", ";"), gzip.compress(ADS.encode())):
        assert read(tmp_path, text)[0].version == clean.version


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
    catalog, place = read(tmp_path, text)
    with pytest.raises(InputError, match=message):
        store_catalog(catalog, str(tmp_path / "store"), place)
    assert open_store(str(tmp_path / "store"), "catalogs").state().releases == ()


def test_a_catalog_whose_arrays_contradict_each_other_is_refused(tmp_path):
    container = read(tmp_path, ADS)[0].container
    with pytest.raises(ModelError, match="contradict"):
        arrays = {**container.arrays, "codes": container.arrays["codes"] + 100}
        fmserve.Catalog(pack("catalog", read_facts(container.facts, dict), arrays)).checked()


def test_the_command_prints_the_version_and_which_columns_count(tmp_path):
    fmserve.publish(plain.make_model(), tmp_path / "store")
    catalog, _ = read(tmp_path, ADS + "c,new,1,1\n")
    result = run_fmserve("catalog", tmp_path / "ads.csv", "--id", "id", "--bid", "bid", "--store", tmp_path / "store")
    assert result.stdout == f"{catalog.version}\n"
    assert "uses these columns: 'slot', 'price'" in result.stderr
    assert "has not seen: 1 in 'slot'" in result.stderr


@pytest.mark.parametrize(
    ("ad", "message"),
    [
        ({"id": 2, "bid": 1, "slot": float("nan")}, "ad 1, field 'slot'"),
        ({"id": 2, "bid": 1, "slot": {}}, "ad 1, field 'slot'"),
        ({"id": [2], "bid": 1}, "ad 1 needs one value for 'id'"),
        ({"id": 2, "price": 1}, "ad 1 needs one value for 'bid'"),
    ],
)
def test_a_bad_record_is_refused_with_its_number(ad, message):
    with pytest.raises(InputError, match=message):
        fmserve.Catalog.of_records([{"id": np.int64(1), "bid": np.float32(0.5)}, ad], "id", "bid")
