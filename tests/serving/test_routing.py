import asyncio
import random

import pytest

from fmserve import Catalog, Model
from fmserve.server.http.protocols.predict_codec import PREDICT
from fmserve.server.http.protocols.rank_codec import RANK
from fmserve.serving.prediction_log.recorder import Recorder
from fmserve.serving.routing import Route, unit_position
from tests import plain
from tests.prediction_logs import logged
from tests.serving.workers import Caller, ask, deploy, run, serving, swap

CLICK, CVR, CHALLENGER = (plain.make_model(seed) for seed in range(3))
CATALOG = Catalog.of_records([{"id": "a", "slot": 7, "bid": 2}, {"id": "b", "slot": 0, "bid": 3}], "id", "bid")
LIVE, OTHER, TRIAL = (
    deploy(CLICK, "default", CATALOG),
    deploy(CVR, "cvr", CATALOG),
    deploy(CHALLENGER, "default", CATALOG),
)
ROW = {"city": "上海", "age": 30}
FORMS = {
    "rows": {"features": ROW, "candidates": [{"slot": 7}, {"slot": 0}]},
    "ads": {"features": ROW, "ads": ["a", "b"]},
    "large": {
        "features": ROW | {"mobile": [""] * 9000, "标签": "x" * 300_000},
        "candidates": [{"slot": 7}, {"slot": 0}],
    },
}
EVERY_FORM = pytest.mark.parametrize("body", FORMS.values(), ids=FORMS)


def right(model, body):
    p_click = [plain.score(model, body["features"] | {"slot": slot}) for slot in (7, 0)]
    return {"version": model.version, "p_click": pytest.approx(p_click, abs=1e-12)}


def recorder_of(state, folder):
    async def start():
        return Recorder(folder, state.settings, state.counters.on_loop)

    return asyncio.run(start())


def in_trial(units, share, salt="s"):
    route = Route(LIVE, TRIAL, share, salt)
    return {unit for unit in units if route.deal(unit).deployment is TRIAL}


@EVERY_FORM
def test_requests_for_several_models_arrive_together_and_each_gets_its_own(body):
    names = [{}, {"model": "cvr"}, {"models": ["cvr", "default", "cvr"]}, {"model": "default"}] * 3
    run(serving(LIVE, OTHER, batch_rows=3), callers := [Caller(body | name) for name in names])
    click, cvr = right(CLICK, body), right(CVR, body)
    assert [caller.json for caller in callers] == [click, cvr, {"models": {"cvr": cvr, "default": click}}, click] * 3


@pytest.mark.parametrize("batch_rows", [1, 7, 1000])
def test_a_request_gets_the_same_reply_and_record_among_any_others_as_alone(batch_rows, tmp_path):
    chance, other = random.Random(batch_rows), Model.build(0, [1], [[1]], ["slot=7"])
    rows = [{"candidates": [{"slot": 7}, {"new": 1}] * count} for count in (0, 1, 4)]
    rows += [{"ads": ads} for ads in ([], ["b", "gone", 7], [None], None)] + [{"candidates": [{"price": "x"}]}]
    names = [{}, {"model": "cvr"}, {"model": "none"}, {"unit": [1]}, {"models": ["cvr"]}]
    names += [{"models": models} for models in (["default", "cvr"], ["cvr", "few", "default"])]
    features = [ROW, {"age": "x"}, {"slot": 7, "other": 1}, None]
    bodies = [
        {"id": number, "features": chance.choice(features)} | chance.choice(rows) | chance.choice(names)
        for number in range(400)
    ]

    def answered(folder, batches):
        state = serving(LIVE, OTHER, deploy(other, "few"), batch_rows=batch_rows, max_wait_ms=60_000)
        state.recorder = recorder_of(state, tmp_path / folder)
        for callers in batches:
            run(state, callers)
        state.recorder.close()
        records = {line["id"]: line | {"time": 0} for line in logged(tmp_path / folder)}
        counts = [state.counters.total(name)[0].tolist() for name in ("ignored", "unknown_ads")]
        return [caller.reply for callers in batches for caller in callers], records, counts

    replies, records, counts = answered("alone", [[Caller(body)] for body in bodies])
    assert answered("together", [[Caller(body) for body in bodies]]) == (replies, records, counts)
    assert {reply.status for reply in replies} == {200, 404, 422, 503}
    assert len(records) == sum(reply.status == 200 for reply in replies) and min(counts) > 0


def test_ads_that_recur_get_each_side_s_own_scores_in_a_trial_and_after_a_swap():
    body, units = FORMS["rows"], range(20)
    state, tried = serving(Route(LIVE, TRIAL, 0.5, "s"), OTHER), in_trial(units, 0.5)
    for unit in units:
        assert ask(state, body | {"unit": unit, "models": ["default", "cvr"]}).json["models"] == {
            "default": right(CHALLENGER if unit in tried else CLICK, body),
            "cvr": right(CVR, body),
        }
    swap(state, deploy(CVR))
    assert [ask(state, body).json for _ in range(4)] == [right(CVR, body)] * 4


def test_a_ranking_names_its_model_and_by_value_gives_bids():
    state = serving(LIVE, OTHER)
    reply = ask(state, {"features": ROW, "model": "cvr", "by": "value", "where": None, "exclude": None}, RANK).json
    assert (reply["version"], reply["bid"]) == (CVR.version, [{"a": 2, "b": 3}[ad] for ad in reply["ads"]])
    assert reply["value"] == pytest.approx([p * bid for p, bid in zip(reply["p_click"], reply["bid"], strict=True)])
    assert ask(state, {"features": ROW}, RANK).json.keys() == {"version", "ads", "p_click"}


@pytest.mark.parametrize(
    ("keys", "status", "cause"),
    [
        ({"model": "cvt"}, 404, "no model 'cvt'. The models are 'broken', 'cvr'"),
        ({"models": ["cvr", "cvt"]}, 404, "models: there is no model 'cvt'"),
        ({}, 404, "no model 'default'"),
        ({"model": "broken"}, 503, "its file is damaged"),
        ({"model": "cvr", "models": ["cvr"]}, 422, "not both"),
        ({"models": []}, 422, "length >= 1"),
        ({"model": "cvr", "id": "x" * 257}, 413, "limit of 256 characters"),
        ({"model": "cvr", "unit": [7]}, 422, "unit"),
    ],
)
def test_a_name_that_cannot_be_served_says_why(keys, status, cause):
    caller = ask(serving(OTHER, unavailable={"broken": "its file is damaged"}), {"features": ROW} | keys)
    assert caller.reply.status == status
    assert cause in caller.reply.content.decode()


def test_of_several_models_an_error_names_the_one_that_found_it():
    state = serving(LIVE, deploy(type(CLICK).build(0, [1], [[1]], ["town=a"]), "other"))
    fault = ask(state, {"features": ROW, "models": ["default", "other"]}).json["detail"][0]
    assert fault["msg"].endswith("(model 'other')")


def test_units_are_dealt_by_share_move_one_way_and_are_dealt_afresh_by_a_new_salt():
    units = range(20_000)
    tenth, half, afresh = in_trial(units, 0.1), in_trial(units, 0.5), in_trial(units, 0.1, "t")
    assert (len(tenth), len(half)) == (pytest.approx(2000, abs=150), pytest.approx(10_000, abs=250))
    assert tenth < half
    assert len(tenth & afresh) == pytest.approx(200, abs=50)
    assert in_trial(map(str, units), 0.1) == set(map(str, tenth))
    assert (in_trial(units, 0), len(in_trial(units, 1))) == (set(), len(units))


def test_a_units_position_is_the_same_in_every_release():
    """The digest is that of `printf salt:user-17 | b2sum -l 64`."""
    assert unit_position("user-17", "salt") == pytest.approx(0xFD2CDD51CEFB14E5 / 2**64, abs=1e-15)


@pytest.mark.parametrize("unit", [None, ""])
def test_requests_without_a_unit_keep_the_share_even_when_batches_overflow(unit):
    callers = [Caller(FORMS["rows"] | {"unit": unit}) for _ in range(600)]
    run(serving(Route(LIVE, TRIAL, 0.2, "s"), batch_rows=8, max_wait_ms=60_000), callers)
    challenged = [caller for caller in callers if caller.json == right(CHALLENGER, FORMS["rows"])]
    assert len(challenged) == pytest.approx(120, abs=55)  # Over five standard deviations.


@pytest.mark.parametrize(
    ("body", "codec"), [*((body, PREDICT) for body in FORMS.values()), ({"features": ROW}, RANK)], ids=[*FORMS, "rank"]
)
def test_each_scored_request_that_has_an_id_is_logged_once(body, codec, tmp_path):
    state = serving(Route(LIVE, TRIAL, 1.0, "s"), OTHER)
    state.recorder = recorder_of(state, tmp_path)
    extras = [{"id": 0}, {}, {"id": ""}, {"id": "refused", "features": {"age": "x"}}]
    run(state, [Caller(body | extra, codec) for extra in [*extras, {"id": "both", "models": ["cvr", "default"]}]])
    state.recorder.close()
    heard = {
        line["id"]: [(one["version"], one["model"], one.get("trial")) for one in line["scores"]]
        for line in logged(tmp_path)
    }
    challenger = CHALLENGER.version, "default", "s"
    assert (heard, len(logged(tmp_path))) == ({"0": [challenger], "both": [(CVR.version, "cvr", None), challenger]}, 2)


def test_a_recorder_that_fails_costs_no_request(caplog):
    state = serving(LIVE)
    state.recorder = lambda *_: 1 / 0
    run(state, callers := [Caller({"features": ROW, "id": number}) for number in range(2)])
    assert [caller.reply.status for caller in callers] == [200, 200]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("names", [[""], ["default", ""]])
def test_an_empty_name_among_models_is_not_the_default(names):
    assert ask(serving(LIVE, OTHER), FORMS["rows"] | {"models": names}).reply.status == 404


def test_models_that_are_served_with_different_catalogs_each_name_their_own():
    older = Catalog.of_records([{"id": "a", "slot": 0}], "id")
    state = serving(LIVE, OTHER, deploy(CVR, "behind", older))
    for names, versions in (
        (["cvr", "default"], [CATALOG.version]),
        (["cvr", "behind"], [CATALOG.version, older.version]),
    ):
        headers = ask(state, FORMS["ads"] | {"models": names}).reply.headers
        assert headers["x-catalog-version"] == ", ".join(versions)


def test_several_models_rank_by_the_product_of_their_scores_each_on_its_side_of_a_trial():
    state, body = serving(Route(LIVE, TRIAL, 0.5, "salt"), OTHER), {"features": ROW, "models": ["default", "cvr"]}
    for unit in range(4):
        models = {"default": CHALLENGER if unit_position(unit, "salt") < 0.5 else CLICK, "cvr": CVR}
        p = {name: [plain.score(model, ROW | {"slot": slot}) for slot in (7, 0)] for name, model in models.items()}
        values = [click * cvr * bid for click, cvr, bid in zip(*p.values(), (2, 3), strict=True)]
        best = values.index(max(values))
        assert ask(state, body | {"unit": unit, "by": "value", "top": 1}, RANK).json == {
            "ads": ["ab"[best]],
            "value": [pytest.approx(values[best])],
            "bid": [2 + best],
            "models": {
                name: {"version": model.version, "p_click": [pytest.approx(p[name][best])]}
                for name, model in models.items()
            },
        }
    assert ask(state, body | {"exclude": ["a"]}, RANK).json.keys() == {"ads", "value", "models"}
    assert ask(state, body | {"model": "cvr"}, RANK).reply.status == 422
    assert ask(state, body | {"models": ["default", "none"]}, RANK).reply.status == 404
