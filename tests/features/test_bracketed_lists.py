import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fmserve.features.text.bracketed_lists import items_in_brackets


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("{DE,AT}", ["DE", "AT"]),
        ('{"New York",NULL,"a \\"b\\"",c}', ["New York", 'a "b"', "c"]),
        (" [sport, New York] ", ["sport", "New York"]),
        ("['a' 'b'\n 'c']", ["a", "b", "c"]),
        ("[ 1 20]", ["1", "20"]),
        ("[1, None, 2]", ["1", "2"]),
        ("['it's','b']", ["it's", "b"]),
        ("[]", []),
        ("{}", []),
        *[(cell, None) for cell in ["", "a,b", "[a]|[b]", "[[1], [2]]", '{"a": 1}', "[a}", "['a", "['a]", "(none)"]],
    ],
)
def test_a_cell_is_a_list_only_if_all_of_it_is(cell, items):
    assert items_in_brackets(cell) == items


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.text("a, '\"\\[}\n\xa0é😀", min_size=1, max_size=4), max_size=3), st.sampled_from([repr, json.dumps])
)
def test_what_python_and_json_write_is_read_back(items, write):
    assert items_in_brackets(write(items)) == items
