import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import fmserve
from fmserve import Catalog, Model, NotActivatedError, clear_catalog, publish_catalog, remove_ads, update_catalog
from fmserve.errors import InputError, StoreError
from fmserve.registry.catalog_edits import roll_back_catalog
from fmserve.registry.catalog_publishing import store_catalog
from fmserve.registry.publishing import load_release, scratch_file
from fmserve.store import open_store
from tests import plain
from tests.cli.commands import printed_by, run
from tests.ranking.rankers import finish, ranker_of, start
from tests.servers import Server
from tests.support import ROOT, wait_until


def make_catalog(ids, **fields):
    return Catalog.of_records([{"id": ad, "bid": 1, "slot": 7, **fields} for ad in ids], "id", "bid")


def changes(*ads):
    return Catalog.of_records(ads, "id")


def live(store):
    catalogs = open_store(str(store), "catalogs")
    return load_release(Catalog, catalogs, catalogs.state().live)


def live_ads(store):
    catalog = live(store)
    return {catalog.ids.at(ad): catalog.record(ad) for ad in range(len(catalog))}


def roll_back(store):
    return roll_back_catalog(open_store(str(store), "catalogs"), print)


def store_unchecked(model, catalogs, name="default", **options):
    with scratch_file() as file:
        model.write(file)
        catalogs.of("models", name).publish(file, model.version, **options)


def damage(store, version):
    (path,) = store.rglob(f"{version}*")
    path.chmod(0o600)
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")


def test_any_run_of_edits_leaves_the_ads_that_a_dict_would(tmp_path):
    draw, model = random.Random(0), plain.make_model()
    publish_catalog(make_catalog("abc", geo="US"), tmp_path)
    expected = live_ads(tmp_path)
    for _ in range(40):
        if expected and draw.random() < 0.45:
            ids = draw.sample(list(expected), min(len(expected), draw.choice([1, 3])))
            remove_ads(ids, tmp_path)
            expected = {ad: record for ad, record in expected.items() if ad not in ids}
        else:
            ad = draw.choice("abcde")
            cells = {"bid": str(draw.randrange(9, 99)), "slot": draw.choice("07"), "geo": draw.choice(["US", "CA", ""])}
            change = {"id": ad, **dict(draw.sample(list(cells.items()), 1) if ad in expected else cells)}
            update_catalog(Catalog.of_records([change], "id", None if expected else "bid"), tmp_path)
            expected[ad] = expected.get(ad, {}) | change
        assert list(live_ads(tmp_path).items()) == list(expected.items())
        assert ("geo" in live(tmp_path).columns()) == any(record["geo"] for record in expected.values())
        ranking = finish(start(ranker_of(model, live(tmp_path)), features={}, by="value", where={"geo": ["US", None]}))
        bids = {ad: float(record["bid"]) for ad, record in expected.items() if record["geo"] != "CA"}
        assert dict(zip(ranking.ads, ranking.bid, strict=True)) == bids


def test_rival_edits_are_all_kept(tmp_path):
    publish_catalog(make_catalog(range(12)), tmp_path)
    with ThreadPoolExecutor(8) as pool:
        edits = [pool.submit(remove_ads, [ad], tmp_path) for ad in range(6)]
        edits += [pool.submit(update_catalog, changes({"id": ad, "bid": ad}), tmp_path) for ad in range(6, 12)]
        assert len({edit.result() for edit in edits}) == 12
    assert live(tmp_path).bids.tolist() == [6, 7, 8, 9, 10, 11]


def test_edits_go_through_a_hold_and_leave_it(tmp_path):
    for ids in ("abc", "abcd"):
        publish_catalog(make_catalog(ids), tmp_path)
    roll_back(tmp_path)
    remove_ads("a", tmp_path)
    update_catalog(changes({"id": "b", "bid": 0}), tmp_path)
    assert live(tmp_path).bids.tolist() == [0, 1]
    with pytest.raises(NotActivatedError, match="a rollback holds"):
        publish_catalog(make_catalog("abce"), tmp_path)
    clear_catalog(tmp_path)
    with pytest.raises(StoreError, match="no live catalog to edit"):
        remove_ads(["b"], tmp_path)


def test_a_rollback_undoes_a_publish_or_an_update_and_never_a_pause(tmp_path):
    for ids in ("abcx", "abc", "abcxy"):
        publish_catalog(make_catalog(ids), tmp_path)
    update_catalog(changes({"id": "a", "bid": 100}), tmp_path)
    for ad in "xb":
        remove_ads([ad], tmp_path)
    for expected in ("acy", "ac", "ac"):
        assert roll_back(tmp_path).version == live(tmp_path).version
        assert ("".join(live_ads(tmp_path)), live(tmp_path).bids[0]) == (expected, 1)
        assert open_store(str(tmp_path), "catalogs").state().held
    update_catalog(make_catalog("x"), tmp_path)
    update_catalog(changes({"id": "a", "bid": 5}), tmp_path)
    roll_back(tmp_path)
    assert "".join(live_ads(tmp_path)) == "acx"


def test_a_damaged_catalog_can_be_rolled_back_or_replaced(tmp_path, capsys):
    first = publish_catalog(make_catalog("ab"), tmp_path)
    damage(tmp_path, publish_catalog(make_catalog("abc"), tmp_path))
    damage(tmp_path, publish_catalog(make_catalog("z"), tmp_path))
    open_store(str(tmp_path), "catalogs").activate(first)
    damage(tmp_path, publish_catalog(make_catalog("abd"), tmp_path))
    assert roll_back(tmp_path).version == first
    assert "removed from the live catalog come back" in capsys.readouterr().out


def test_a_misspelt_id_is_an_error_that_stops_no_other_pause_and_a_repeated_one_is_none(tmp_path):
    publish_catalog(make_catalog([7, "b", "c"]), tmp_path)
    with pytest.raises(InputError, match=r"has no ad 'B'. The others were removed"):
        remove_ads([7.0, "B"], tmp_path)
    assert remove_ads(["7.0"], tmp_path) == live(tmp_path).version
    assert list(live_ads(tmp_path)) == ["b", "c"]


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (([{"id": "z", "bid": 2}], "id"), "has no ad 'z', and a new ad must name these columns too.*'slot'"),
        (([{"ad": "a", "bid": 2}], "ad"), "ids are in the column 'id'"),
        (([{"id": "a", "cpc": 2}], "id", "cpc"), "bids are in the column 'bid'"),
        (([{"id": "a", "Bid": 2}], "id"), "'Bid' differs from the live catalog's 'bid'"),
        (([{"id": "a", "bid": None}], "id"), "a bid must be a number"),
        (([{"id": "a", "price": "dear"}], "id"), "ad 'a', column 'price': expected a finite number"),
    ],
)
def test_a_bad_update_changes_nothing(tmp_path, update, message):
    fmserve.publish(plain.make_model(), tmp_path)
    version = publish_catalog(make_catalog("ab"), tmp_path)
    with pytest.raises(InputError, match=message):
        update_catalog(Catalog.of_records(*update), tmp_path)
    assert live(tmp_path).version == version


def test_a_whole_catalog_that_drops_over_half_of_the_ads_is_stored_and_not_live(tmp_path):
    publish_catalog(make_catalog("abcdefgh"), tmp_path)
    publish_catalog(make_catalog("abcd"), tmp_path)
    with pytest.raises(NotActivatedError, match="would drop 3 of the 4 live ads") as refusal:
        publish_catalog(make_catalog("awxyz"), tmp_path)
    assert list(live_ads(tmp_path)) == list("abcd")
    open_store(str(tmp_path), "catalogs").activate(refusal.value.version)


def test_a_list_is_remembered_for_updates_and_missed_in_a_whole_catalog(tmp_path):
    publish_catalog(Catalog.of_records([{"id": "a", "geo": "US;CA"}], "id", lists={"geo": ";"}), tmp_path)
    update_catalog(changes({"id": "a", "geo": "DE;FR"}), tmp_path)
    assert live_ads(tmp_path)["a"]["geo"] == ["DE", "FR"]
    with pytest.raises(NotActivatedError, match="takes 'US;CA' as one value"):
        publish_catalog(changes({"id": "a", "geo": "US;CA"}), tmp_path)


def test_records_that_leave_out_a_column_keep_its_name_unless_it_may_be_renamed(tmp_path):
    publish_catalog(make_catalog("a", geo="US"), tmp_path)
    publish_catalog(make_catalog("a"), tmp_path)
    assert live(tmp_path).empty_columns == ("geo",)
    publish_catalog(make_catalog("a", country="US"), tmp_path)
    assert live(tmp_path).empty_columns == ()


@pytest.mark.parametrize("is_trial", [False, True])
def test_every_model_with_traffic_is_checked_and_one_that_cannot_be_read_is_not_passed_over(tmp_path, is_trial):
    catalogs, numeric = open_store(str(tmp_path), "catalogs"), Model.build(0, [1], [[1]], ["size"])
    store_unchecked(plain.make_model(0), catalogs)
    store_unchecked(plain.make_model(1), catalogs, "cvr")
    store_unchecked(numeric, catalogs, "cvr", activate=not is_trial)
    if is_trial:
        catalogs.of("models", "cvr").start_trial(numeric.version, 0.1)
    with pytest.raises(InputError, match=f"ad 'a', column 'size'.*model cvr.*{numeric.version}"):
        store_catalog(make_catalog("a", size="300x250"), catalogs, print)

    publish_catalog(make_catalog("ab"), tmp_path)
    damage(tmp_path, numeric.version)
    with pytest.raises(NotActivatedError, match=f"{numeric.version}, cannot be read to check the ads"):
        publish_catalog(make_catalog("ab", size="300x250"), tmp_path)
    with pytest.raises(StoreError, match=r"cannot be read.*Nothing was changed"):
        update_catalog(changes({"id": "a", "size": "300x250"}), tmp_path)
    remove_ads(["a"], tmp_path)
    assert list(live_ads(tmp_path)) == ["b"]


def test_a_catalog_of_format_2_opens_whole():
    with (ROOT / "tests/formats/2/catalog.fm").open("rb") as file:
        catalog = Catalog.map(file).checked()
    assert (catalog.container.format, catalog.separators, catalog.empty_columns) == (2, {"geo": "|"}, ("os",))
    assert (catalog.paused.at(0), catalog.bids.tolist()) == ("paused", [1.5, 2])
    ranker = ranker_of(plain.make_model(), catalog)
    assert finish(start(ranker, features={}, where={"geo": ["CA"], "os": [None]})).ads == ["targeted"]


def test_the_commands_edit_a_served_catalog_of_format_1(tmp_path):
    store = shutil.copytree(ROOT / "tests/formats/1", tmp_path / "store")
    first, second = live_ads(store)

    def command(*arguments):
        version = printed_by("catalog", *arguments, "--store", store).strip() or None
        wait_until(lambda: (server.get("/model").json().get("catalog") or {}).get("version") == version, "it is served")

    def rank():
        return server.post("/rank", json={"features": {}, "by": "value", "where": {"geo": ["CA", None]}})

    (tmp_path / "ads.jsonl").write_text(f'{{"id": "{first}", "geo": "US|CA"}}\n{{"id": {second}, "bid": 1000}}')
    with Server(store) as server:
        command(tmp_path / "ads.jsonl", "--id", "id", "--list", "geo", "--update")
        reply = rank().json()
        assert (reply["ads"], reply["bid"][0], reply["value"][0]) == ([second, first], 1000, 1000 * reply["p_click"][0])
        assert live_ads(store)[first]["标签"] == ["x", "y"]
        command("--remove", f"{first},{second}")
        assert rank().json()["ads"] == []
        assert server.predict(ads=[first])["p_click"] == [None]
        run("rollback", "--catalog", "--store", store)
        assert live_ads(store) == {}
        command("--clear")
        assert rank().status_code == 503


def test_where_finds_a_padded_value_by_its_text_and_models_get_it_as_it_is(tmp_path):
    cells = {"a": " US", "b": "US", "c": "US\N{NO-BREAK SPACE}", "d": "  ", "e": ["7.0 ", "CA"], "f": " NULL"}
    publish_catalog(changes(*({"id": ad, "geo": cell} for ad, cell in cells.items())), tmp_path)
    update_catalog(changes({"id": "g", "geo": "US\t"}), tmp_path)
    ranker = ranker_of(plain.make_model(), live(tmp_path))
    for values, expected in (["US"], "abcg"), ({"not": ["US"]}, "def"), ([None], "df"), ([7], "e"), ([" US"], "a"):
        assert "".join(finish(start(ranker, features={}, where={"geo": values})).ads) == expected
    assert live_ads(tmp_path)["a"]["geo"] == " US"


def test_a_padded_id_is_refused_since_it_would_be_another_ad():
    with pytest.raises(InputError, match="ad 1: the id 'b ' has spaces around it"):
        changes({"id": "a a"}, {"id": "b "})
