import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import fmserve
from fmserve import (
    Catalog,
    Model,
    NotActivatedError,
    clear_catalog,
    paused_ads,
    publish_catalog,
    remove_ads,
    resume_ads,
    update_catalog,
)
from fmserve.errors import InputError, StoreError
from fmserve.models.container import pack
from fmserve.registry.catalog_storage import write_file
from fmserve.registry.publishing import load_release, scratch_file
from fmserve.store import Store, open_store
from tests import plain
from tests.cli.commands import printed_by, run
from tests.ranking.rankers import finish, ranker_of, start
from tests.servers import Server
from tests.support import ROOT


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
    return fmserve.rollback(store, catalog=True)


def store_unchecked(model, catalogs, name="default", **options):
    with scratch_file() as file:
        model.write(file)
        catalogs.of("models", name).publish(file, model.version, **options)


def damage(store, version):
    (path,) = store.rglob(f"{version}*")
    path.chmod(0o600)
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")


def found(store, **where):
    return "".join(finish(start(ranker_of(plain.make_model(), live(store)), features={}, where=where)).ads)


def test_any_run_of_updates_leaves_the_ads_that_a_dict_would(tmp_path):
    draw, model = random.Random(0), plain.make_model()
    publish_catalog(make_catalog("abc", geo="US"), tmp_path)
    expected = live_ads(tmp_path)
    for _ in range(25):
        update = []
        for ad in draw.sample("abcdefgh", draw.choice([1, 3])):
            cells = {
                "bid": str(draw.randrange(1, 9)),
                "slot": draw.choice("07"),
                "geo": draw.choice(["US", 'C"A', None]),
            }
            update.append({"id": ad, **dict(draw.sample(list(cells.items()), 1) if ad in expected else cells)})
            expected[ad] = {name: cell for name, cell in (expected.get(ad, {}) | update[-1]).items() if cell}
        update_catalog(changes(*update), tmp_path)
        assert list(live_ads(tmp_path).items()) == list(expected.items())
        assert ("geo" in live(tmp_path).columns()) == any("geo" in record for record in expected.values())
        ranking = finish(start(ranker_of(model, live(tmp_path)), features={}, by="value", where={"geo": ["US", None]}))
        bids = {ad: float(record["bid"]) for ad, record in expected.items() if record.get("geo") != 'C"A'}
        assert dict(zip(ranking.ads, ranking.bid, strict=True)) == bids


def test_rival_edits_are_all_kept(tmp_path):
    publish_catalog(make_catalog(range(12)), tmp_path)
    remove_ads([10, 11], tmp_path)
    with ThreadPoolExecutor(8) as pool:
        edits = [pool.submit(remove_ads, [ad], tmp_path) for ad in range(6)]
        edits += [pool.submit(update_catalog, changes({"id": ad, "bid": ad}), tmp_path) for ad in range(6, 12)]
        for edit in [*edits, pool.submit(resume_ads, [11], tmp_path)]:
            edit.result()
    assert live(tmp_path).bids.tolist() == [1] * 6 + [6, 7, 8, 9, 10, 11]
    assert set(paused_ads(tmp_path)) == {*"012345", "10"}


@pytest.mark.parametrize("change", [publish_catalog, update_catalog])
def test_a_rival_that_clears_the_model_does_not_fail_a_change(tmp_path, monkeypatch, change):
    publish_catalog(make_catalog("ab"), tmp_path)
    first, fetch = fmserve.publish(plain.make_model(0), tmp_path), Store.fetch

    def fetch_after_a_rival(store, release, *rest):
        for seed in (1, 2) if release.version == first else ():
            store_unchecked(plain.make_model(seed), store, keep=1)
        fetch(store, release, *rest)

    monkeypatch.setattr(Store, "fetch", fetch_after_a_rival)
    assert change(make_catalog("abc"), tmp_path) == live(tmp_path).version


def test_edits_go_through_a_hold_and_leave_it(tmp_path):
    for ids in ("abc", "abcd"):
        publish_catalog(make_catalog(ids), tmp_path)
    roll_back(tmp_path)
    remove_ads("a", tmp_path)
    update_catalog(changes({"id": "b", "bid": 0}), tmp_path)
    assert (live(tmp_path).bids.tolist(), paused_ads(tmp_path)) == ([1, 0, 1], ["a"])
    with pytest.raises(NotActivatedError, match="a rollback holds"):
        publish_catalog(make_catalog("abce"), tmp_path)
    clear_catalog(tmp_path)
    with pytest.raises(StoreError, match="no live catalog to edit"):
        update_catalog(changes({"id": "b", "bid": 0}), tmp_path)
    with pytest.raises(StoreError, match="has no catalog"):
        remove_ads("a", tmp_path / "misspelt")


def test_only_resuming_ends_a_pause_and_neither_stores_a_catalog(tmp_path):
    first = publish_catalog(make_catalog("abc"), tmp_path)
    assert remove_ads("b", tmp_path) == first
    for change in (
        lambda: publish_catalog(make_catalog("abcd"), tmp_path),
        lambda: update_catalog(changes({"id": "b", "bid": 2}), tmp_path),
        lambda: roll_back(tmp_path),
        lambda: clear_catalog(tmp_path),
        lambda: fmserve.activate(first, tmp_path, catalog=True),
    ):
        change()
        assert paused_ads(tmp_path) == ["b"]
    assert (resume_ads("b", tmp_path), paused_ads(tmp_path)) == (first, [])
    assert len([*tmp_path.glob("catalogs/versions/*")]) == 3


def test_a_damaged_catalog_can_be_rolled_back_or_replaced_and_loses_no_pause(tmp_path):
    first = publish_catalog(make_catalog("ab"), tmp_path)
    damage(tmp_path, publish_catalog(make_catalog("abc"), tmp_path))
    remove_ads("a", tmp_path)
    damage(tmp_path, publish_catalog(make_catalog("z"), tmp_path))
    open_store(str(tmp_path), "catalogs").activate(first)
    damage(tmp_path, publish_catalog(make_catalog("abd"), tmp_path))
    assert (roll_back(tmp_path), paused_ads(tmp_path)) == (first, ["a"])


def test_a_damaged_list_or_a_lost_index_falls_back_on_the_stored_lists(tmp_path):
    version = publish_catalog(make_catalog("abcd"), tmp_path)
    for ad in "ab":
        remove_ads(ad, tmp_path)
    damage(tmp_path, open_store(str(tmp_path), "paused").state().live.version)
    with pytest.raises(InputError, match="the one before stands in for it"):
        remove_ads("c", tmp_path)
    for index in tmp_path.glob("models/index*.json"):
        index.unlink()
    fmserve.activate(version, tmp_path, catalog=True)
    assert open_store(str(tmp_path), "paused").state().live
    assert paused_ads(tmp_path) == ["a", "c"]


def test_a_misspelt_id_is_an_error_that_stops_no_other_and_a_repeated_one_is_none(tmp_path):
    publish_catalog(make_catalog([7, "b", "c"]), tmp_path)
    with pytest.raises(InputError, match=r"has no ad 'B'. Every id is paused"):
        remove_ads([7.0, "B"], tmp_path)
    remove_ads(["7.0"], tmp_path)
    with pytest.raises(InputError, match="there is no ad 'C'"):
        resume_ads(["B", "C", "c"], tmp_path)
    assert paused_ads(tmp_path) == ["7"]


def as_released(store, ads):
    """Put in a store of format 2 a catalog that does not name its id and bid columns, as that format's do not."""
    container = Catalog.of_records(ads, "id", "bid").container
    facts = {name: fact for name, fact in json.loads(container.facts).items() if not name.endswith("_column")}
    write_file(pack("catalog", facts, container.arrays), open_store(str(store), "catalogs"))


@pytest.mark.parametrize("is_released", [False, True])
def test_an_update_never_takes_a_bid_from_a_column_that_equals_the_bids(tmp_path, is_released):
    ads = [{"id": ad, "max_bid": 2, "bid": 2, "size": "s", "floor": 1} for ad in range(1000)]
    if is_released:
        as_released(tmp_path, ads)
        for bid, message in (None, "Name it with --bid, this once"), ("floor", "bids are not in the column 'floor'"):
            with pytest.raises(InputError, match=message):
                update_catalog(Catalog.of_records([{"id": 1, "floor": 1}], "id", bid), tmp_path)
    else:
        publish_catalog(Catalog.of_records(ads, "id", "bid"), tmp_path)
    update_catalog(Catalog.of_records([{"id": 1, "bid": 0.05}], "id", "bid"), tmp_path)
    update_catalog(changes({"id": 1, "size": "m"}), tmp_path)
    assert live(tmp_path).bids[:3].tolist() == [2, 0.05, 2]


def test_a_change_that_moves_the_median_bid_tenfold_or_loses_the_bids_is_stored_and_not_live(tmp_path):
    version = publish_catalog(make_catalog("abc"), tmp_path)
    for change, bid in (publish_catalog, 100), (update_catalog, 0.1):
        with pytest.raises(NotActivatedError, match=f"median bid from 1 to {bid}"):
            change(make_catalog("abc", bid=bid), tmp_path)
    with pytest.raises(NotActivatedError, match="it has no bids and the live catalog has"):
        publish_catalog(changes(*({"id": ad, "cpc": 1} for ad in "abc")), tmp_path)
    assert live(tmp_path).version == version
    update_catalog(make_catalog("a", bid=100), tmp_path)


def test_bids_of_zero_hide_no_change_of_units(tmp_path):
    def with_bids(*bids):
        return Catalog.of_records([{"id": ad, "bid": bid} for ad, bid in enumerate(bids)], "id", "bid")

    for bids in (1, 1, 1), (0, 0, 1):
        publish_catalog(with_bids(*bids), tmp_path)
    for bid in 100, 0:
        with pytest.raises(NotActivatedError, match=f"median bid from 1 to {bid}"):
            publish_catalog(with_bids(0, 0, bid), tmp_path)


def test_a_list_that_an_update_names_first_is_split_in_every_ad(tmp_path):
    publish_catalog(make_catalog("ab", geo="DE|AT"), tmp_path)
    update_catalog(Catalog.of_records([{"id": "a", "geo": "US|CA"}], "id", lists={"geo": "|"}), tmp_path)
    assert (found(tmp_path, geo={"not": ["DE"]}), live(tmp_path).bids.tolist()) == ("a", [1, 1])


def test_an_id_that_went_through_a_float_makes_no_new_ad(tmp_path):
    publish_catalog(make_catalog([120210000000000101, 120210000000000202]), tmp_path)
    for change in publish_catalog, update_catalog:
        with pytest.raises(InputError, match=r"ad 1: the id '1.2021E\+17' went through a floating-point number"):
            change(make_catalog([120210000000000202, "1.2021E+17"]), tmp_path)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (([{"id": "z", "bid": 2}], "id"), "has no ad 'z', and a new ad must name these columns too.*'slot'"),
        (([{"ad": "a", "bid": 2}], "ad"), "ids are in the column 'id'"),
        (([{"id": "a", "cpc": 2}], "id", "cpc"), "bids are in the column 'bid'"),
        (([{"id": "a", "Bid": 2}], "id"), "'Bid' differs from the live catalog's 'bid'"),
        (([{"id": "a", "bid": None}], "id"), "a bid must be a number"),
        (([{"id": "a", "price": "dear"}], "id"), "ad 0, column 'price': expected a finite number"),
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
    remove_ads(["b", "c"], tmp_path)
    assert publish_catalog(make_catalog("awxyz"), tmp_path) == refusal.value.version


def test_the_bids_and_the_lists_carry_over_to_updates_and_whole_catalogs(tmp_path):
    publish_catalog(
        Catalog.of_records([{"id": "a", "geo": "US;CA", "cpc": 1}], "id", "cpc", lists={"geo": ";"}), tmp_path
    )
    for change, geo, bid in (update_catalog, "DE;FR", 2), (publish_catalog, "AT;CH", 3):
        change(changes({"id": "a", "geo": geo, "cpc": bid}), tmp_path)
        assert (live_ads(tmp_path)["a"]["geo"], live(tmp_path).bids.tolist()) == (geo.split(";"), [bid])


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
    with pytest.raises(InputError, match=f"ad 0, column 'size'.*model cvr.*{numeric.version}"):
        publish_catalog(make_catalog("a", size="300x250"), tmp_path)

    publish_catalog(make_catalog("ab"), tmp_path)
    damage(tmp_path, numeric.version)
    with pytest.raises(NotActivatedError, match=f"{numeric.version}, cannot be read to check the ads"):
        publish_catalog(make_catalog("ab", size="300x250"), tmp_path)
    with pytest.raises(StoreError, match=r"cannot be read.*Nothing was changed"):
        update_catalog(changes({"id": "a", "size": "300x250"}), tmp_path)
    remove_ads(["a"], tmp_path)
    assert paused_ads(tmp_path) == ["a"]


def test_a_catalog_of_format_2_opens_whole():
    with (ROOT / "tests/formats/2/catalog.fm").open("rb") as file:
        catalog = Catalog.map(file).checked()
    assert (catalog.container.format, catalog.separators, catalog.empty_columns) == (2, {"geo": "|"}, ("os",))
    assert (catalog.removed.at(0), catalog.bids.tolist()) == ("paused", [1.5, 2])
    ranker = ranker_of(plain.make_model(), catalog)
    assert finish(start(ranker, features={}, where={"geo": ["CA"], "os": [None]})).ads == ["targeted"]


@pytest.mark.parametrize("first_change", ["publish", "activate", "pause"])
def test_the_ads_that_were_removed_in_format_2_stay_paused(tmp_path, first_change):
    with (ROOT / "tests/formats/2/catalog.fm").open("rb") as file:
        released = Catalog.map(file)
    earlier = publish_catalog(make_catalog(["paused"]), tmp_path)
    write_file(released.container, open_store(str(tmp_path), "catalogs"))
    index = tmp_path / "models/index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format": 2}))
    if first_change == "publish":
        publish_catalog(make_catalog([*released.ids.some(range(2)), "paused"]), tmp_path)
    elif first_change == "pause":
        remove_ads("paused", tmp_path)
    fmserve.activate(earlier, tmp_path, catalog=True)
    assert paused_ads(tmp_path) == ["paused"]


def test_the_commands_edit_a_served_catalog_of_format_1(tmp_path, capsys):
    store = shutil.copytree(ROOT / "tests/formats/1", tmp_path / "store")
    first, second = live_ads(store)

    def command(*arguments):
        run("catalog", *arguments, "--store", store, "--wait", server.url)

    def rank():
        return server.post("/rank", json={"features": {}, "by": "value", "where": {"geo": ["CA", None]}}).json()

    (tmp_path / "ads.jsonl").write_text(f'{{"id": "{first}", "geo": "US|CA"}}\n{{"id": {second}, "bid": 9}}')
    with Server(store) as server:
        command(tmp_path / "ads.jsonl", "--id", "id", "--bid", "bid", "--list", "geo", "--update")
        reply = rank()
        assert reply["bid"][reply["ads"].index(second)] == 9
        assert live_ads(store)[first]["标签"] == ["x", "y"]
        command("--remove", f"{first},{second}")
        assert (rank()["ads"], server.predict(ads=[first])["p_click"]) == ([], [None])
        assert server.get("/model").json()["catalog"]["paused"] == 2
        assert printed_by("catalog", "--paused", "--store", store).split() == sorted([first, second])
        run("versions", "--catalog", "--store", store)
        assert "2 ad(s) are paused" in capsys.readouterr().err
        command("--resume", second)
        assert rank()["ads"] == [second]


def test_where_finds_a_value_however_either_side_spells_it_and_models_get_it_as_given(tmp_path):
    cells = [
        " US",
        "US",
        "US\N{NO-BREAK SPACE}",
        "  ",
        ["7.0 ", "CA"],
        " NULL",
        "Sa\u0303o\N{NO-BREAK SPACE}Paulo",
        "1.10",
    ]
    publish_catalog(changes(*({"id": ad, "geo": cell} for ad, cell in zip("abcdefgh", cells, strict=True))), tmp_path)
    update_catalog(changes({"id": "i", "geo": "US\t"}), tmp_path)
    for values, expected in [
        (["US"], "abci"),
        ({"not": ["US "]}, "defgh"),
        ([None], "df"),
        ([7, 1.1], "eh"),
        (["S\u00e3o Paulo"], "g"),
        ([cells[6], "unheard of"], "g"),
    ]:
        assert found(tmp_path, geo=values) == expected
    assert (live_ads(tmp_path)["a"]["geo"], live_ads(tmp_path)["g"]["geo"]) == ([" US"], [cells[6]])


def test_a_list_may_stand_in_brackets(tmp_path):
    cells = {"a": "{DE,AT}", "b": "['DE']", "c": '["US", "CA"]', "d": "{}", "e": "AT,DE"}
    publish_catalog(
        Catalog.of_records([{"id": ad, "geo": cells[ad]} for ad in cells], "id", lists={"geo": ","}), tmp_path
    )
    assert (found(tmp_path, geo={"not": ["DE"]}), found(tmp_path, geo=[None])) == ("cd", "d")


def test_a_padded_id_is_refused_since_it_would_be_another_ad():
    with pytest.raises(InputError, match="ad 1: the id 'b ' has spaces around it"):
        changes({"id": "a a"}, {"id": "b "})
