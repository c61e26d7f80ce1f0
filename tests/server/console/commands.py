"""Runs the commands that the page shows, as a person would who pastes them into a shell."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support import call_fmserve


def arguments_of(command, **placeholders):
    """As a real shell splits it, with a value for each word such as MODEL."""
    script = f'fmserve() {{ printf "%s\\0" "$@"; }}; {command}'
    words = subprocess.run(["sh", "-c", script], check=True, capture_output=True, text=True).stdout.split("\0")[:-1]
    return [placeholders.get(word, word) for word in words]


def run_offered(console, words, **placeholders):
    """Run the one command that has these words."""
    call_fmserve(*arguments_of(console.at(".command", has_text=words).text_content(), **placeholders))


def try_all_offered(console, store, **placeholders):
    """Each command must succeed on a copy of the folder `store`. Returns each offer's text, without its --store."""
    offers = []
    for offer in console.at(".offer").all():
        command = offer.locator(".command").text_content()
        *arguments, option, folder = arguments_of(command, **placeholders)
        assert (option, folder) == ("--store", str(store))
        with tempfile.TemporaryDirectory() as scratch:
            call_fmserve(*arguments, option, shutil.copytree(store, Path(scratch, "store")))
        offers.append(offer.text_content().replace(command, command.partition(" --store ")[0]))
    return offers
