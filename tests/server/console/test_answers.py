"""The form, and the cards that answer for it."""

import json
import re

import pytest
from playwright.sync_api import expect

from fmserve import Catalog
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import Categories, from_fields
from tests.families import random_ffm, random_hashed, random_network
from tests.server.console.browser import (
    CATALOG,
    CONTEXT,
    DISNEY,
    LOANS,
    LONG_ID,
    MARKUP,
    MARKUP_FIELD,
    NAMES,
    TOKEN,
    make_demo,
    make_live,
    make_model,
    shown,
)
from tests.support import call_fmserve

PHONE = {"width": 360, "height": 560}
CHANGED = "Changed since it was asked."


@pytest.fixture
def model(serve):
    return serve(make_demo())


@pytest.fixture
def console(model, server, visit):
    console = visit(server.url)
    expect(console.at(".waterfall, .ads, .features")).to_have_count(3)
    return console


def test_the_figures_and_the_bars_are_the_servers(console, model, server):
    row = CONTEXT | DISNEY
    console.expect_state("Serving")
    expect(console.at("#version, #catalog")).to_have_text([model.version, "3 ads with bids"])
    expect(console.at("#age")).to_have_text(re.compile(r"published \d+ (s|min) ago"))
    console.expect_score(model, row)

    parts = server.post("/explain", json={"features": row}).json()
    named = {field: f"{field}={value}" for field, value in row.items()}
    weights = [(named[part["field"]], round(part["weight"], 3)) for part in parts["fields"]]
    pairs = [(" × ".join(map(named.get, pair["fields"])), round(pair["interaction"], 3)) for pair in parts["pairs"]]
    assert (console.rows(".weight .step"), console.rows(".pair .step")) == (weights, pairs)
    assert console.rows("tr.end") == [("Bias", -2), ("Margin", round(parts["margin"], 3))]

    bias, margin = (point.bounding_box()["x"] for point in console.at(".point").all())
    pixels_a_unit, reached = (margin - bias) / (parts["margin"] + 2), bias
    for (_, amount), bar in zip(weights + pairs, console.at(".waterfall .bar").all(), strict=True):
        box, length = bar.bounding_box(), amount * pixels_a_unit
        assert (box["x"], box["width"]) == pytest.approx((reached + min(length, 0), abs(length)), abs=3)
        reached += length

    nearest = server.get("/similar", params={"feature": "city=Shanghai", "top": 6}).json()["neighbours"]
    expect(console.at(".features tbody th")).to_have_text([neighbour["feature"] for neighbour in nearest])
    console.at("#among").select_option("job")
    expect(console.at(".features tbody th")).to_have_text([re.compile("^job=")] * 2)
    console.page.get_by_role("button", name="job=nurse").click()
    expect(console.at(".features tbody th")).to_have_text(["job=student"])


def test_an_answer_is_marked_while_its_question_is_another(console, model):
    for edit in (lambda: console.field("city").fill("Beijing"), lambda: console.field("job").clear()):
        edit()
        expect(console.at("#explanation .notice, #ranking .notice")).to_contain_text([CHANGED] * 2)
        expect(console.at(".stale .waterfall, .stale .ads")).to_have_count(2)
        console.score()
        expect(console.at(".stale")).to_have_count(0)
    console.expect_score(model, {"city": "Beijing"} | DISNEY)

    console.at("#feature").fill("job=nurse")
    expect(console.at(".stale .features")).to_have_css("opacity", "1")
    expect(console.at(".stale")).to_have_css("opacity", "0.45")
    console.at("#neighbours").get_by_role("button", name="Ask again").click()
    expect(console.at("#neighbours > :not(.stale) .note")).to_contain_text("Closest to job=nurse")
    console.at("#clear").click()
    expect(console.at(".stale")).to_have_count(2)


def test_a_swap_brings_new_answers_and_ends_old_errors(console, serve):
    console.find("city=Lima")
    expect(console.at(".fault")).to_contain_text("has no feature 'city=Lima'")
    new = serve(make_demo(names=["city=Lima", "city=Shanghai", "job=student", "ad=disney", "size=small"]))
    console.poll()
    expect(console.at("#neighbours")).to_contain_text(f"Closest to city=Lima in {new.version}")
    expect(console.at(".fault, [aria-invalid]")).to_have_count(0)
    console.expect_score(new, CONTEXT | DISNEY)
    expect(console.at("#ranking .note")).to_contain_text(new.version)
    expect(console.at("#swap-key")).to_be_visible()


@pytest.mark.parametrize("button", ["#score", "#rank"])
def test_on_a_phone_a_fault_stands_at_its_field_and_an_answer_comes_into_view(console, button):
    console.page.set_viewport_size(PHONE)
    console.field("age").fill("abc")
    console.at(button).click()
    expect(console.field("age")).to_be_focused()
    expect(console.field("age")).to_have_accessible_error_message("expected a finite number")
    expect(console.at(".fault")).to_be_in_viewport()
    console.field("age").fill("2")
    expect(console.at(".fault")).to_have_count(0)
    console.at(button).click()
    expect(console.at("dd.score" if button == "#score" else ".ads")).to_be_in_viewport()

    console.at("#ad-id").fill("nobody")
    console.score()
    expect(console.at("#ad-id")).to_have_accessible_error_message("the catalog has no ad 'nobody'")


def test_the_fields_and_the_json_are_two_views_of_one_row(console, model):
    row = {"constructor": int(LONG_ID), "job": ["student", "nurse"], "device": {"os": "ios"}, "weather": "rain"}
    console.score_text(json.dumps(row))
    console.expect_score(model, row)
    expect(console.at(".weight")).to_contain_text(f"constructor={LONG_ID}")
    expect(console.at("#explanation .notice")).to_have_text("Ignored, as the model lacks them: weather.")
    console.at("#as-json").uncheck()
    values = {"constructor": LONG_ID, "job": '["student", "nurse"]', "device.os": "ios", "weather": "rain", "city": ""}
    for name, value in values.items():
        expect(console.field(name)).to_have_value(value)
    console.score(city="Beijing")
    console.expect_score(model, row | {"city": "Beijing"})
    console.at("#as-json").check()
    del row["device"]
    assert json.loads(console.at("#json").input_value()) == {"features": row | {"device.os": "ios", "city": "Beijing"}}


def test_whole_bodies_and_csv_are_scored(console, model):
    for text, rows in [
        ({"features": CONTEXT, "candidates": [LOANS, DISNEY], "id": "a-1"}, [CONTEXT | LOANS, CONTEXT | DISNEY]),
        ({"features": CONTEXT, "ads": ["disney", "loans"], "candidates": None}, [CONTEXT | DISNEY, CONTEXT | LOANS]),
        ({"candidates": {"city": ["Beijing", "Shanghai"]}}, [{"city": "Beijing"}, {"city": "Shanghai"}]),
        ({"features": {"job": "nurse"}, "ad": "loans"}, [{"job": "nurse"} | LOANS]),
        ({"features": [["age", 2]], "candidates": [[["ad=loans", 1]]]}, [[["age", 2], ["ad=loans", 1]]]),
        ("click,city,age\n1,Beijing,1.5\n", [{"city": "Beijing", "age": 1.5}]),
        ("\ufeffcity\tage\tjob\n\n\t2\tnurse\nBeijing\t\t", [{"age": 2, "job": "nurse"}, {"city": "Beijing"}]),
        ('"job";"city"\nnurse;"' + MARKUP.replace('"', '""') + '"', [{"job": "nurse", "city": MARKUP}]),
    ]:
        console.score_text(text if isinstance(text, str) else json.dumps(text))
        for index, row in enumerate(rows):
            if len(rows) > 1:
                console.at("#candidate").select_option(index=index)
            console.expect_score(model, row)

    for text, fault in [
        ('{"city": ', "This is not valid JSON"),
        ("Shanghai", "Expected JSON, or a CSV header with a row under it."),
        ("Monday\ncity,age\nBeijing,2", "Line 1 is not a header"),
        ("city,age\nBeijing", "Row 1 has 1 cell, and the header has 2."),
        ('city,age\n"Beijing"x,2', "Line 2 has a quote"),
        ('{"features": {"age": 1}, "candidates": [{"age": 2}]}', "“age” has a value in both"),
        ('{"age": "old"}', "features.age: expected a finite number"),
    ]:
        console.score_text(text)
        expect(console.at("#json + .fault")).to_contain_text(fault)


def test_a_body_that_predict_refuses_gets_that_error_and_nothing_is_counted(console, server):
    scores = server.metric("fmserve_p_click_count")
    for body in [
        {"features": CONTEXT, "candidates": [DISNEY, {"age": "old"}]},
        {"features": CONTEXT, "candidate": [DISNEY]},
        {"feature": CONTEXT, "ads": ["disney"]},
        {"features": CONTEXT, "id": "x" * 300},
        {"features": CONTEXT, "unit": 1.5},
    ]:
        detail = server.post("/predict", json=body).json()["detail"]
        console.score_text(json.dumps(body))
        expect(console.at("#explanation, .fault")).to_contain_text(
            [detail if isinstance(detail, str) else detail[0]["msg"]]
        )
        expect(console.at("dd.score")).to_have_count(0)
    console.score_text(json.dumps({"features": CONTEXT, "candidates": [DISNEY, LOANS]}))
    expect(console.at("dd.score")).to_be_visible()
    assert server.metric("fmserve_p_click_count") == scores


def test_a_best_ad_is_tried_beside_the_pasted_rows(console, model):
    console.score_text(text := "city,ad,size\nBeijing,disney,small\nShanghai,disney,large")
    console.at("#candidate").select_option(index=1)
    console.at("#rank").click()
    expect(console.at("#ranking .stale")).to_have_count(0)
    console.at(".ads").get_by_role("button", name="loans").click()
    console.expect_score(model, {"city": "Shanghai"} | LOANS)
    expect(console.at("#json")).to_have_value(text)
    expect(console.at("#candidate option:checked")).to_have_text("2 of 2, with the ad loans")
    console.at("#candidate").select_option(index=1)
    console.expect_score(model, {"city": "Shanghai", "ad": "disney", "size": "large"})


def test_long_names_are_shown_whole(server, store, serve, visit):
    ads = [{"ad": f"campaign-2027-spring-sale-{number}-banner-300x250", "bid": 1} for number in range(8)]
    model = make_demo(names=[*NAMES, *(f"ad={ad['ad']}" for ad in ads)])
    serve(model), serve(model, name := "conversions-of-the-spring-campaign-in-the-north-of-the-country")
    make_live(Catalog.of_records(ads, "ad", "bid"), store, server, "catalogs")
    console = visit(server.url)
    console.at("#rank-by").select_option("value")
    console.at("#among").select_option("ad")
    expect(console.at(".ads td:nth-child(5)")).to_have_count(8)
    expect(console.at(".features")).to_contain_text("campaign")
    is_cut = "(cells) => cells.filter((cell) => cell.scrollWidth > cell.clientWidth).map((cell) => cell.textContent)"
    for width in (1200, 360):
        console.page.set_viewport_size({"width": width, "height": 800})
        assert (console.at("tbody th, tbody th button").evaluate_all(is_cut), console.overflows()) == ([], False)
    call_fmserve("retire", name, "--delete", "--store", store)
    make_live(CATALOG, store, server, "catalogs")


def test_a_body_may_be_pasted_into_a_field_and_an_edit_keeps_its_other_candidates(console, model):
    paste = """(input, text) => {
      const clipboardData = new DataTransfer();
      clipboardData.setData("text", text);
      input.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }));
    }"""
    console.field("age").evaluate(paste, json.dumps({"features": {"job": "nurse"}, "candidates": [LOANS, DISNEY]}))
    console.expect_score(model, {"job": "nurse"} | LOANS)
    console.score(size="small", city="Beijing")
    console.expect_score(model, {"job": "nurse", "city": "Beijing", "ad": "loans", "size": "small"})
    console.at("#candidate").select_option(index=1)
    console.expect_score(model, {"job": "nurse", "city": "Beijing"} | DISNEY)


def test_what_was_typed_outlasts_models_with_other_fields(server, serve, visit):
    first = serve(make_model())
    console, row = visit(server.url), {"city": "Beijing", "job": "nurse"}
    console.score(**row)
    console.field("city").focus()
    cities = Categories("city", Texts.of(["Shanghai"]), rows=0, rare_row=1)
    other = serve(make_model(from_fields([cities, Categories("ad", Texts.of(["loans"]), 2)]), rows=3))
    console.poll()
    console.expect_score(other, {"city": "Beijing"})
    expect(console.field("city")).to_be_focused()
    expect(console.at(".step:has(.flag)")).to_contain_text("city=Beijing")
    expect(console.at("#other-fields label")).to_have_text(["job"])

    numbered = serve(make_model(None, rows=50))
    console.poll()
    console.expect_score(numbered, [[0, 1], [49, 0.5]])
    expect(console.at(".pair .step")).to_contain_text("row 0 (1) × row 49 (0.5)")

    serve(first)
    console.poll()
    console.expect_score(first, row)
    expect(console.field("job")).to_have_value("nurse")


def test_a_ranking_warns_as_a_score_does_and_shows_what_it_is_sorted_by(console, server):
    console.field("city").fill("Shangai")
    console.at("#rank").click()
    expect(console.at("#ranking .notice")).to_have_text("The model has not seen “Shangai” in city.")
    console.at("#rank-by").select_option("value")
    best = server.post("/rank", json={"features": CONTEXT | {"city": "Shangai"}, "by": "value"}).json()
    expect(console.at(".ads tbody th")).to_have_text(best["ads"])
    expect(console.at(".ads td:nth-child(2)")).to_have_text([*map(shown, best["p_click"])])
    expect(console.at(".ads td:nth-child(3)")).to_have_text(["50", "1", "0.01"])
    expect(console.at(".ads td:nth-child(4)")).to_have_text([*map(shown, best["value"])])
    widths = console.at(".ads .bar").evaluate_all("bars => bars.map((bar) => bar.getBoundingClientRect().width)")
    assert widths == pytest.approx([widths[0] * value / best["value"][0] for value in best["value"]], abs=1.1)


def test_a_model_without_factors_has_no_interactions(server, serve, visit):
    serve(make_model(["a=1", "b=2", "c=3"], k=0))
    console = visit(server.url)
    expect(console.at("#family, #shape")).to_have_text(["Linear", "3 fields, no interactions"])
    console.score(a="1", b="2", c="3")
    expect(console.at("#explanation")).to_contain_text("No interactions")
    expect(console.at(".pair")).to_have_count(0)
    expect(console.at("#neighbours")).to_contain_text("no interactions")
    expect(console.at("#feature")).to_be_hidden()


def test_every_family_is_explained(server, serve, visit):
    network, row = serve(random_network()), {"f0": "v1", "f1": ["v2", "v3"], "n0": 0.5}
    console = visit(server.url)
    expect(console.at("#family, #link")).to_contain_text(["Network", "hidden layers of 24, 9"])
    console.score(f0="v1", f1='["v2", "v3"]', n0="0.5")
    console.expect_score(network, row)
    term = server.post("/explain", json={"features": row}).json()["network"]
    assert console.rows(".network .step") == [("Network", round(term, 3))]
    expect(console.at(".weight")).to_contain_text("f1=v2, v3")

    crossed = serve(random_network(pairs=False, cross=("matrix", 2, [6])))
    console.poll()
    console.expect_score(crossed, row)
    expect(console.at("#link")).to_contain_text("(DCN-v2) with 2 cross layer(s)")

    hashed = serve(random_hashed(64))
    console.poll()
    console.score(f1="v2")
    console.expect_score(hashed, row | {"f1": "v2"})
    expect(console.at(".pair")).to_contain_text("f0=v1 × f1=v2")
    expect(console.at("#family, #neighbours")).to_contain_text(["Hashed FM", "no neighbours"])

    ffm = serve(random_ffm(named=False))
    console.poll()
    console.expect_score(ffm, [[0, 0, 1], [4, 39, 0.5]])
    expect(console.at("#family")).to_have_text("Field-aware FM")
    expect(console.at(".pair .step")).to_contain_text("field 0 (0) × field 4 (39)")
    expect(console.at("#neighbours")).to_contain_text("no neighbours")


def test_markup_stays_text(console):
    console.score(city=MARKUP, job=MARKUP, **{MARKUP_FIELD: "no"})
    expect(console.at(".weight")).to_contain_text(f"city={MARKUP}")
    expect(console.at("#explanation")).to_contain_text(f"“{MARKUP}” in job")
    expect(console.at(".ads")).to_contain_text(MARKUP)
    console.at("#among").select_option("ad")
    expect(console.at(".features")).to_contain_text(f"ad={MARKUP}")
    console.find(MARKUP_FIELD)
    expect(console.at(".fault")).to_contain_text('has no feature \'<b>"x"')
    console.poll()
    expect(console.at("#unseen-values")).to_contain_text(f"1 in {MARKUP_FIELD}")
    assert console.at("main img, main b").count() == 0


def test_the_keyboard_is_enough_and_the_admin_token_is_kept_only_in_memory(server, serve, visit):
    model = serve(make_model())
    console = visit(server.url)
    keyboard = console.page.keyboard

    def tab_to(control):
        for _ in range(30):
            keyboard.press("Tab")
            if control.and_(console.at(":focus")).count():
                return
        pytest.fail(f"Tab does not reach {control}")

    expect(console.at("#token")).to_be_hidden()
    tab_to(console.field("city"))
    keyboard.type("Beijing\n")
    console.expect_score(model, {"city": "Beijing"})
    tab_to(console.at("#rank"))
    keyboard.press("Space")
    expect(console.at(".ads tbody tr")).to_have_count(3)
    tab_to(console.at("#feature"))
    keyboard.type("job=nurse\n")
    expect(console.at("#token")).to_be_focused()
    keyboard.type("wrong\n")
    expect(console.at(".fault")).to_have_text("The server refused that token.")
    expect(console.at("#token")).to_be_focused()
    keyboard.insert_text(TOKEN)
    keyboard.press("Enter")
    expect(console.at(".features tbody tr")).to_have_count(6)
    expect(console.at("#token")).to_have_value("")
    console.page.reload()
    console.find("job=nurse")
    expect(console.at("#token")).to_be_visible()


def test_hundreds_of_fields_in_a_narrow_window(server, serve, visit):
    fields = [f"a_rather_long_name_for_field_{index}" for index in range(300)]
    model = serve(make_model(fields, k=2))
    console = visit(server.url)
    console.page.set_viewport_size({"width": 320, "height": 640})
    console.at("#field-filter").fill("FIELD_299")
    expect(console.at("#own-fields label:visible")).to_have_text([fields[299]])
    console.page.keyboard.type("\n2\n")
    console.expect_score(model, {fields[299]: 2})

    console.score_text(json.dumps(row := dict.fromkeys(fields[:200], 0.05)))
    console.expect_score(model, row)
    console.at(".pair button", has_text="19,891 smaller pairs").click()
    expect(console.at(".pair button", has_text="19,841 smaller pairs")).to_be_focused()
    (_, bias), (_, margin) = console.rows("tr.end")
    steps = [amount for _, amount in console.rows(".step")]
    assert bias + sum(steps) == pytest.approx(margin, abs=0.0005 * (len(steps) + 1))
    assert not console.overflows()

    console.score_text(json.dumps(row := dict.fromkeys(fields, 0.05)))
    expect(console.at("#explanation")).to_contain_text("Not explained: features: more than the limit of 200 fields")
    console.expect_score(model, row)
