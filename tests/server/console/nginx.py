"""A real nginx on a free loopback port, with a server behind a path prefix."""

import socket
import subprocess
from contextlib import contextmanager

from tests.support import free_port, need_program, wait_until

CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location / {{ return 404; }}
        location {prefix} {{ proxy_pass {upstream}/; }}
    }}
}}
"""


@contextmanager
def behind_nginx(upstream, prefix, folder):
    """Gives the URL at which `upstream` then is."""
    program, port = need_program("nginx", "nginx"), free_port()
    (folder / "nginx.conf").write_text(CONFIGURATION.format(port=port, prefix=prefix, upstream=upstream))

    def is_listening():
        assert process.poll() is None, "nginx ended at once"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(is_listening, "nginx listens")
            yield f"http://127.0.0.1:{port}{prefix}"
        finally:
            process.terminate()
