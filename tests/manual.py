"""Running the manual's examples as a reader would."""

import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress

from tests.support import FMSERVE, free_port


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_script(script, folder, *, port=None, command=FMSERVE):
    """Returns all that the script printed. `port` stands for 8000, and a server that the script starts is ended."""
    port = port or free_port()
    prelude = f"""set -e
        fmserve() {{ {shlex.join(map(str, command))} "$@"; }}
        python() {{ {shlex.quote(FMSERVE[0])} "$@"; }}
        curl() {{ command curl -fsS --noproxy "*" -w '\\n' "$@"; }}
    """
    script = script.replace("127.0.0.1:8000", f"127.0.0.1:{port}")
    settings = {"FMSERVE_PORT": str(port), "FMSERVE_CACHE_DIR": str(folder / "cache")}
    with (folder / "printed").open("w") as printed:
        streams = {"stdout": printed, "stderr": printed, "start_new_session": True}
        shell = subprocess.Popen(["bash", "-c", prelude + script], cwd=folder, env=os.environ | settings, **streams)
    try:
        status = shell.wait(600)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    output = (folder / "printed").read_text()
    assert status == 0, script + output
    return output
