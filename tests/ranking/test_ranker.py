import itertools
import random
from functools import cache, partial

import numpy as np
import pytest

from fmserve import Model
from fmserve.errors import RequestError, TooLargeError
from fmserve.features.encoder import ignored_names
from tests import families, plain
from tests.families import hashed_p_click, hashed_rows, random_hashed
from tests.ranking.rankers import finish, make_ranker, score, start, start_together, take_turns

SETTINGS = [
    {"link": link, "normalize": normalize, "negative_rate": rate, "k": k}
    for (link, normalize, rate), k in zip(
        itertools.product(["logistic", "probit"], [False, True], [1, 0.05]), [0, 16, 1, 5, 8, 3, 16, 0], strict=True
    )
]
CONTEXTS = [{}, {"city": "上海", "age": 30}, {"city": ["Zürich", "a=b", "unseen"], "mobile": True}]


@cache
def make_ads(count=3000):
    """Many are alike, so there are ties."""
    draw = random.Random(1)
    return [
        {
            "id": f"ad{index}",
            "slot": draw.choice([*plain.CATEGORIES["slot"], None, "unseen"]),
            "标签": draw.sample("xyz", draw.randrange(3)),
            "price": draw.choice([None, 1, 2, round(draw.uniform(-3e4, 3e4), 2)]),
            "size": draw.choice(["300x250", "728x90", 7]),
            "bid": draw.choice([0, 1, round(draw.lognormvariate(0, 1), 2)]),
        }
        for index in range(count)
    ]


def of_model(ad):
    return {field: value for field, value in ad.items() if field in plain.FIELDS}


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("scale", [0.3, 3])
def test_ads_and_ranks_equal_the_same_ads_written_out(settings, scale):
    model, ads = plain.make_model(scale=scale, **settings), make_ads()
    ranker, ids = make_ranker(model, ads), [ad["id"] for ad in ads]
    for features in CONTEXTS:
        ((p, *_),) = score(ranker, {"features": features, "ads": ids})
        assert p == pytest.approx(model.predict(features, [of_model(ad) for ad in ads]), abs=1e-12)
        for by, top in itertools.product(["p_click", "value"], [1, 10, 300, 5000]):
            values = np.array(p) * ([ad["bid"] for ad in ads] if by == "value" else 1)
            best = np.argsort(-values, kind="stable")[:top]
            ranking = finish(start(ranker, features=features, top=top, by=by))
            assert (ranking.ads, ranking.p_click) == ([ids[ad] for ad in best], [p[ad] for ad in best])
            assert ranking.ad_numbers.tolist() == best.tolist()
            if by == "value":
                assert (ranking.bid, ranking.value) == ([ads[ad]["bid"] for ad in best], values[best].tolist())


@pytest.mark.parametrize("normalize", [False, True])
def test_rounding_to_bytes_never_loses_an_ad_and_searches_can_interleave(normalize):
    draw, count = np.random.default_rng(2), 200_000
    # Ads that differ by far less than a byte's step, so that the coarse pass can tell none of them apart.
    V = np.vstack([draw.normal(size=(2, 16)), 0.3 + draw.normal(0, 1e-4, (count, 16))])
    model = Model.build(
        -1, np.zeros(count + 2), V, ["u=0", "u=1", *(f"id={ad}" for ad in range(count))], normalize=normalize
    )
    ranker = make_ranker(model, [{"id": str(ad)} for ad in range(count)], None)
    searches = [start(ranker, features={"u": user}) for user in (0, 1)]
    for user, ranking in enumerate(take_turns(searches)):
        best = np.argsort(-(model.V[2:].astype(np.float64) @ model.V[user]), kind="stable")[:10]
        assert ranking.ads == [str(ad) for ad in best]


@pytest.mark.parametrize(
    ("where", "allows"),
    [
        ({"size": ["300x250"]}, lambda ad: ad["size"] == "300x250"),
        ({"size": [7.0, "728x90"], "标签": "y"}, lambda ad: ad["size"] != "300x250" and "y" in ad["标签"]),
        ({"id": ["ad5", "ad7", "none"], "size": None}, lambda ad: ad["id"] in ("ad5", "ad7")),
        ({"size": ["unheard of"]}, lambda ad: False),
        ({"size": []}, lambda ad: False),
        ({"标签": ["x", None]}, lambda ad: "x" in ad["标签"] or not ad["标签"]),
        ({"标签": {"not": ["x"]}}, lambda ad: "x" not in ad["标签"]),
        ({"标签": {"not": ["x", None]}}, lambda ad: ad["标签"] and "x" not in ad["标签"]),
        ({"size": {"not": 7e0}, "slot": {"not": []}, "bid": {"not": None}}, lambda ad: ad["size"] != 7),
        ({"size": [7] * 10_000}, lambda ad: ad["size"] == 7),
        (None, lambda ad: True),
        ({}, lambda ad: True),
    ],
)
def test_where_and_exclude_leave_the_best_of_the_rest(where, allows):
    ads = {ad["id"]: ad for ad in make_ads()}
    ranker = make_ranker(plain.make_model(), make_ads())
    everything = finish(start(ranker, features={}, top=len(ads))).ads
    exclude = [*everything[:40:3], "no such ad"]
    expected = [ad for ad in everything if allows(ads[ad]) and ad not in exclude][:20]
    assert finish(start(ranker, features={}, top=20, where=where, exclude=exclude)).ads == expected


def draw_targeted_ads(draw, count):
    """Values of every frequency, so that some have bitmaps and some have lists."""
    return [
        {
            **ad,
            "geo.country": [int(draw.paretovariate(0.5)) for _ in range(draw.choice([0, 1, 1, 3]))],
            "campaign": draw.choice([None, *[draw.randrange(count // 3 + 1)] * 9]),
            "is_video": draw.choice([True, False, False, None]),
        }
        for ad in make_ads(count)
    ]


def values_of(ad, field):
    values = ad[field] if isinstance(ad[field], list) else [ad[field]]
    return set(values) or {None}


def draw_search(draw, ads):
    """A request, and the numbers of the ads that qualify for it."""
    exclude = draw.sample(range(len(ads)), draw.choice([0, 0, 1, len(ads) // 2]))
    where, qualifying = {}, set(range(len(ads))) - set(exclude)
    for field in draw.sample(["geo.country", "campaign", "is_video", "id", "标签", "size"], draw.randrange(4)):
        listed = [draw.choice([*values_of(ad, field)]) for ad in draw.choices(ads, k=draw.choice([1, 3, 40, 2500]))]
        listed += draw.choice([[], [None], ["unheard of"]])
        is_negated, wanted = draw.random() < 0.4, set(listed)
        where[field] = {"not": listed} if is_negated else listed
        qualifying = {ad for ad in qualifying if is_negated == wanted.isdisjoint(values_of(ads[ad], field))}
    if "geo.country" in where and draw.random() < 0.5:
        where["geo"] = {"country": where.pop("geo.country")}
    search = {"top": draw.choice([1, 10, 250]), "by": draw.choice(["p_click", "value"]), "where": where}
    return search | {"features": draw.choice(CONTEXTS), "exclude": [ads[ad]["id"] for ad in exclude]}, qualifying


@pytest.mark.parametrize(
    ("settings", "count"), [*zip(SETTINGS, [1, 9000, 64, 2049, 256, 700, 5000, 65], strict=True)], ids=str
)
def test_any_filter_gives_what_scoring_every_ad_would_while_searches_take_turns(settings, count):
    model, draw = plain.make_model(**settings), random.Random(count)
    ads = draw_targeted_ads(draw, count)
    ads[0] |= {"geo.country": [1], "is_video": True, "标签": ["x"]}
    ranker, ids = make_ranker(model, ads), [ad["id"] for ad in ads]
    drawn = [draw_search(draw, ads) for _ in range(25)]
    searches = [start(ranker, **search) for search, _ in drawn]
    rankings = take_turns(searches, lambda: score(ranker, {"features": {"age": 99}, "ads": ids[:2]}))
    for (search, qualifying), ranking in zip(drawn, rankings, strict=True):
        ((p, *_),) = score(ranker, {"features": search["features"], "ads": ids})
        values = np.array(p) * ([ad["bid"] for ad in ads] if search["by"] == "value" else 1)
        best = [ad for ad in np.argsort(-values, kind="stable").tolist() if ad in qualifying][: search["top"]]
        assert (ranking.ads, ranking.p_click) == ([ids[ad] for ad in best], [p[ad] for ad in best])


def opposite_of(model):
    """It likes best the ads that the model likes least, so that neither's best ads are the product's."""
    return Model.build(0, -model.w, model.V, model.vocabulary)


@pytest.mark.parametrize(
    ("count", "make_others", "is_behind"),
    [
        (1, lambda _: [plain.make_model(1)], False),
        (4000, lambda _: [plain.make_model(1, link="probit", normalize=True, negative_rate=0.05, scale=3)], False),
        (3000, lambda first: [opposite_of(first)], False),
        (700, lambda _: [plain.make_model(1), plain.make_model(2, k=0)], False),
        (700, lambda _: [families.random_network()], False),
        (2049, lambda _: [plain.make_model(1)], True),
    ],
)
def test_several_models_rank_as_the_product_of_all_their_scores_would(count, make_others, is_behind, monkeypatch):
    monkeypatch.setattr("fmserve.ranking.search.product._FIRST_ROOM", 32)
    first, draw = plain.make_model(0), random.Random(count)
    ads = [ad | {"f1": f"v{draw.randrange(7)}"} for ad in draw_targeted_ads(draw, count)]
    ads[0] |= {"geo.country": [1], "is_video": True, "标签": ["x"], "campaign": 1}
    # A catalog that is behind has other ads, in another order and with other values.
    theirs = [ad | {"slot": 7, "size": "old"} for ad in draw.sample(ads, count - 200)] if is_behind else ads
    rankers = [make_ranker(first, ads), *(make_ranker(model, theirs) for model in make_others(first))]
    ids, drawn = [ad["id"] for ad in ads], [draw_search(draw, ads) for _ in range(12)]
    searches = [start_together(rankers, **search) for search, _ in drawn]
    found = take_turns(searches, lambda: score(rankers[0], {"features": {"age": 99}, "ads": ids[:2]}))
    for (search, qualifying), rankings in zip(drawn, found, strict=True):
        p = np.array([score(one, {"features": search["features"], "ads": ids})[0][0] for one in rankers], float)
        values = p.prod(axis=0) * ([ad["bid"] for ad in ads] if search["by"] == "value" else 1)
        best = [ad for ad in np.argsort(-values, kind="stable").tolist() if ad in qualifying and values[ad] >= 0]
        best = best[: search["top"]]
        for ranking, ranker, its_p in zip(rankings, rankers, p, strict=True):
            assert (ranking.ads, ranking.value) == ([ids[ad] for ad in best], values[best].tolist())
            assert (ranking.p_click, ranker.catalog.ids.some(ranking.ad_numbers)) == (its_p[best].tolist(), ranking.ads)


@pytest.mark.parametrize(
    "make_model",
    [
        families.random_network,
        partial(families.random_network, net_input="products", numbers=0, pairs=False),
        partial(families.random_network, cross=("vector", 2, (5,))),
        partial(families.random_network, cross=("matrix", 2, ())),
        families.random_ffm,
        partial(families.random_ffm, normalize=True),
    ],
)
def test_every_family_scores_ads_as_written_out_and_ranks_them_exactly(make_model):
    model, draw, values = make_model(), random.Random(3), [*(f"v{value}" for value in range(7)), "unseen"]
    written = [{"f1": draw.sample(values, draw.randrange(4)), "f2": draw.choice([*values, None])} for _ in range(700)]
    ads = [
        {"id": str(number), "bid": draw.choice([1, 2.5]), "odd": number % 2, **ad} for number, ad in enumerate(written)
    ]
    ranker, ids = make_ranker(model, ads), [ad["id"] for ad in ads]
    contexts = [{}, {"f0": "v1", "f3": ["v2"] * 9999}, {"f4": "v6", "f3": "v0"}]
    where = {"odd": 1, "id": {"not": ids[400:]}}
    searches = [start(ranker, features=features, top=30, by="value", where=where) for features in contexts]
    rankings = take_turns(searches, lambda: score(ranker, {"features": {"f0": "v5"}, "ads": ids[:2]}))
    outcomes = score(ranker, {"ads": 7}, *({"features": features, "ads": ["gone", *ids]} for features in contexts))
    for features, ranking, ((unknown, *p), *_) in zip(contexts, rankings, outcomes[1:], strict=True):
        assert unknown is None
        assert p[:50] == pytest.approx(model.predict(features, written[:50]), abs=1e-6)
        best = sorted(range(1, 400, 2), key=lambda ad: -p[ad] * ads[ad]["bid"])[:30]
        assert (ranking.ads, ranking.p_click) == ([ids[ad] for ad in best], [p[ad] for ad in best])


@pytest.mark.parametrize("size", [3, 200])
def test_a_hashed_model_ranks_exactly_whichever_ads_collide_with_the_context(size):
    model, own = random_hashed(size), ("f2", "f3", "f4", "n1")
    rows = [{name: row[name] for name in own} for row in hashed_rows(1500)]
    bids = np.random.default_rng(0).uniform(1, 2, len(rows))
    ranker = make_ranker(model, [{"id": ad, "bid": bids[ad], "odd": ad % 2, **row} for ad, row in enumerate(rows)])
    contexts = [{name: row[name] for name in row.keys() - own} for row in hashed_rows(12, seed=1)]
    searches = [start(ranker, features=context, top=20, by="value", where={"odd": [1]}) for context in contexts]
    for context, ranking in zip(contexts, take_turns(searches), strict=True):
        expected = hashed_p_click(model, [context | row for row in rows])
        assert ranking.value == pytest.approx(np.sort((expected * bids)[1::2])[:-21:-1], abs=1e-9)
        ((p, *_),) = score(ranker, {"features": context, "ads": list(range(100))})
        assert list(p) == pytest.approx(expected[:100], abs=1e-9)


def test_a_column_of_nothing_but_empty_strings_is_one_of_a_hashed_model_s_values():
    model = random_hashed(100)
    ranker = make_ranker(model, [{"id": "a", "f0": "", "f1": None}], None)
    (p, *_), error = score(ranker, {"features": {"f1": "x"}, "ads": ["a"]}, {"features": {"f0": "x"}, "ads": ["a"]})
    assert list(p) == pytest.approx(hashed_p_click(model, [{"f0": "", "f1": "x"}])) and "in both" in str(error)


def test_a_family_that_scores_every_ad_ranks_only_up_to_its_limit(monkeypatch):
    monkeypatch.setattr("fmserve.ranking.search.full_scan.MAX_SCANNED_ADS", 2)
    ranker = make_ranker(families.random_ffm(), [{"id": ad, "f1": f"v{ad}"} for ad in range(3)], None)
    assert len(finish(start(ranker, features={}, exclude=[1])).ads) == 2
    with pytest.raises(TooLargeError, match=r"3 ads qualify.*limit of 2"):
        finish(start(ranker, features={}))


def test_null_matches_what_databases_write_for_no_value_and_a_column_with_no_value_at_all():
    ads = [{"id": ad, "geo": geo, "os": None} for ad, geo in enumerate(["US", "\\N", "NULL", "", "NA"])]
    ranker = make_ranker(plain.make_model(), ads, None)
    for where, expected in [
        ({"geo": [None], "os": ["ios", None]}, "123"),
        ({"geo": {"not": [None]}, "os": {"not": ["ios"]}}, "04"),
        ({"os": ["ios"]}, ""),
    ]:
        assert finish(start(ranker, features={}, where=where)).ads == list(expected)


def test_an_unknown_id_has_no_score_and_a_bad_request_fails_alone():
    model = plain.make_model()
    ranker = make_ranker(model, [{"id": 7, "slot": 0}, {"id": "七", "slot": 7}], None)
    outcomes = score(
        ranker,
        {"features": {"slot": 7}, "ads": [7]},
        {"ads": [7, [8]]},
        {"features": {"new": 1}, "ads": ["7.0", "gone", "七", 9, "gone"]},
        {"ads": None},
        {"ads": []},
    )
    assert str(outcomes[0]) == "features.slot: this field is given in both `features` and the catalog's ads"
    assert (outcomes[1].place, outcomes[3].place) == (("ads", 1), ("ads",))
    p, ignored, unknown, numbers = outcomes[2]
    assert numbers == [0, -1, 1, -1, -1]
    assert p == pytest.approx([plain.score(model, {"slot": 0}), None, plain.score(model, {"slot": 7}), None, None])
    assert (ignored, unknown) == (["new"], ["gone", 9])
    assert outcomes[4][0] == []


def test_a_catalog_of_which_the_model_knows_nothing_is_never_silent():
    ranker = make_ranker(plain.make_model(), [{"id": 1, "colour": "red"}], None)
    assert ignored_names(finish(start(ranker, features={"age": 1})).ignored) == ["id", "colour"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"by": "value"}, "by: the catalog has no bids"),
        ({"where": {"sise": ["a"]}}, "where.sise: no ad of the catalog has this field"),
        ({"where": [["size", 1]]}, "where: expected an object"),
        ({"where": {"size": [["a"]]}}, "where.size: expected a string"),
        ({"where": {"size": {"nor": ["a"]}}}, "where.size: expected a string"),
        ({"where": {"size": {"not": {"not": ["a"]}}}}, "where.size: expected a string"),
        ({"where": {"size": [1] * 5000, "id": [1] * 5001}}, "where: more than the limit of 10,000 values"),
        ({"exclude": [1] * 1000 + [None]}, r"exclude\[1000\]: expected an ad's id"),
        ({"exclude": "ad1"}, "exclude: expected a list"),
        ({"exclude": [1] * 10_001}, "exclude: more than the limit of 10,000"),
    ],
)
def test_a_bad_search_names_its_place(body, message):
    with pytest.raises(RequestError, match=message):
        finish(start(make_ranker(plain.make_model(), make_ads(10), None), features={}, **body))
