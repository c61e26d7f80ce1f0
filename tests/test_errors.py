import pickle

import pytest

from fmserve.cli.terminal import print_table, say
from fmserve.errors import TooLargeError
from fmserve.store import DamagedError, Release


@pytest.mark.parametrize(
    "error", [DamagedError("store", Release("a", 1, "", 0), "it is cut"), TooLargeError("too many", ["ads", 3], "kind")]
)
def test_an_error_crosses_to_another_process_whole(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_no_message_gives_the_terminal_a_command(capsys):
    say("error: \x1b]0;title\x07\x9b2J.csv is empty\nSão")
    print_table([["\x1b[2J", "b"]])
    assert capsys.readouterr() == ("\\x1b[2J  b\n", "error: \\x1b]0;title\\x07\\x9b2J.csv is empty\nSão\n")
