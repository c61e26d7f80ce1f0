import numpy as np
import pytest

from fmserve.models.model import Model
from fmserve.registry.gate import why_worse
from tests.training.clicks import write_csv

W = np.linspace(-1, 1, 8)


def model(w0=-2.0, w=W, **options):
    return Model.build(w0, w, np.zeros((8, 0)), [f"ad={ad}" for ad in range(8)], **options)


def draw_log(path, count, seed=0, kept=1.0):
    random = np.random.default_rng(seed)
    ads = random.integers(8, size=count)
    clicks = random.random(count) < 1 / (1 + np.exp(2 - W[ads]))
    keep = clicks | (random.random(count) < kept)
    return write_csv(path, [{"click": int(c), "ad": ad} for c, ad in zip(clicks[keep], ads[keep], strict=True)])


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return draw_log(tmp_path_factory.mktemp("gate") / "log.csv", 30_000)


def test_a_better_or_nearly_equal_model_passes(log):
    assert why_worse(model(), model(w=-W), log) is None
    assert why_worse(model(w=0.9 * W), model(), log) is None


def test_worse_log_loss_and_worse_calibration_are_each_named(log):
    blind, high = why_worse(model(-1.85, 0 * W), model(), log), why_worse(model(-1.85), model(), log)
    assert "log loss" in blind
    assert "calibration" not in blind
    assert "calibration" in high
    assert "log loss" not in high


def test_noise_in_a_short_log_seldom_stops_an_equally_good_model(tmp_path):
    error = 0.3 * (-1) ** np.arange(8)
    verdicts = [
        why_worse(model(w=W + error), model(w=W - error), draw_log(tmp_path / "log", 400, seed)) for seed in range(40)
    ]
    assert verdicts.count(None) >= 37


@pytest.mark.parametrize("kept", [1.0, 0.1])
def test_a_forgotten_negative_rate_is_caught_on_a_whole_log_and_on_a_sampled_one(tmp_path, kept):
    log, w0 = draw_log(tmp_path / "log", 20_000, kept=kept), -2 + np.log(10)
    live = model(w0, negative_rate=0.1)
    assert "calibration" in why_worse(model(w0), live, log, negative_rate=kept)
    assert why_worse(model(), live, log, negative_rate=kept) is None


def test_a_log_too_short_to_judge_by_does_not_pass_a_model(tmp_path):
    assert "at least 10 clicks" in why_worse(model(w=-W), model(), draw_log(tmp_path / "log", 20))


def test_a_log_that_lacks_the_live_models_fields_does_not_pass_a_model(log):
    live = Model.build(-2, [*W, 1], np.zeros((9, 0)), [*(f"ad={ad}" for ad in range(8)), "site=news"])
    assert "lacks the live model's fields 'site'" in why_worse(model(), live, log)


def test_the_model_that_mends_a_drift_passes(log):
    sampled = -2 + np.log(4)
    assert why_worse(model(sampled, negative_rate=0.25), model(-2, negative_rate=0.25), log) is None


def test_a_first_model_must_beat_the_average(log):
    assert why_worse(model(), None, log) is None
    assert "the average's" in why_worse(model(-0.3), None, log)


def test_a_first_model_that_ranks_well_must_still_be_roughly_calibrated(log):
    assert "calibration" in why_worse(model(-1.35), None, log)


def test_a_model_of_counted_rows_is_judged_by_their_counts(tmp_path):
    rows = [{"won": round(5000 / (1 + np.exp(2 - W[ad]))), "shown": 5000, "ad": ad} for ad in range(8)]
    log, about = write_csv(tmp_path / "log", rows), {"label": "won", "impressions": "shown"}
    assert why_worse(model(about=about), model(w=0.5 * W, about=about), log) is None
    assert "log loss" in why_worse(model(w=0.5 * W, about=about), model(about=about), log)
