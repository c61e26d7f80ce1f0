import numpy as np
import pytest

from fmserve.features.columns.encoder import ColumnEncoder, cells_of_pairs
from fmserve.features.json.encoder import JsonEncoder, JsonRows
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import NO_VOCABULARY
from tests.models.test_scorer import CAPACITY


def encode(request, encoder_type=JsonEncoder, numbered_fields=3):
    encoder = encoder_type(NO_VOCABULARY, 10, CAPACITY, numbered_fields)
    encoded = encoder.encode(JsonRows.of(request.encode(), b"") if encoder_type is JsonEncoder else [request], 1)
    outcome = encoded.faults.get(0) or (*encoded.rows.tolist(), *encoded.ignored_by_request())
    return outcome, encoder.entries.items[: encoder.entries.part_starts[2]][["field", "row", "x"]].tolist()


def test_a_triple_gives_its_entry_a_field():
    expected = (1, b"[10]"), [(2, 9, 0.5), (-1, 1, 1), (0, -1, 2)]
    assert encode("[[2, 9, 0.5], [1e30, 1, 1], [0.0, 10, 2]]") == expected
    columns = Texts.of(["9", "1", "10"]), np.array([0.5, 1, 2]), np.array([0, 3]), np.array([2, 2**40, 0])
    assert encode(cells_of_pairs(NO_VOCABULARY, *columns), ColumnEncoder) == expected


@pytest.mark.parametrize("item", ["[]", "[1]", "[1, 1]", "[-1, 1, 1]", "[0.5, 1, 1]", '["a", 1, 1]', "[1, 1, 1, 1]"])
def test_a_field_aware_model_takes_only_triples(item):
    outcome, _ = encode(f"[[0, 0, 1], {item}]")
    assert str(outcome).startswith("features[1]: this model is field-aware")


def test_other_models_refuse_triples():
    outcome, _ = encode("[[0, 0, 1]]", numbered_fields=0)
    assert "Only a field-aware model" in outcome.cause
