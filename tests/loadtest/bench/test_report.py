from loadtest.bench.report import Target, spread, verdicts


def test_a_figure_is_the_median_then_the_range_to_three_digits():
    assert spread([0.012345, 71_249, 99.96]) == "100 (0.0123–71,200)"
    assert spread([0, 0]) == "0"
    assert spread([1, 2, float("inf")], " s") == "2.00 s (1.00–∞)"


def test_a_target_goes_by_the_unrounded_median():
    lines = verdicts([Target("near", [0.1, 0.6999, 5], "≥", 0.7), Target("low", [1, 2, 9], "≤", 2)]).splitlines()
    assert lines[2].endswith("| ≥ 0.7× | **missed** |")
    assert lines[3].endswith("| ≤ 2× | met |")
