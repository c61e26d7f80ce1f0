import pytest

from fmserve.registry.choosing import Versions, choose

NEW, OLD = Versions("m2", "c2"), Versions("m1", "c1")


@pytest.mark.parametrize(
    ("wanted", "last", "unsuited", "chosen"),
    [
        (NEW, OLD, [], NEW),
        (NEW, OLD, [NEW], ("m2", "c1")),
        (NEW, OLD, [NEW, ("m2", "c1")], ("m1", "c2")),
        (NEW, Versions(), [NEW], ("m2", None)),
        (Versions("m2"), OLD, [], ("m2", "c1")),
        (Versions(), OLD, [], OLD),
        (Versions(None, "c2"), Versions(), [], (None, None)),
    ],
)
def test_the_newest_pair_that_suits_is_chosen(wanted, last, unsuited, chosen):
    assert choose(wanted, last, unsuited) == chosen
