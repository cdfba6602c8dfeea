"""nginx, as the provider behind every server and as the plain proxy that shows the limit."""

import json
from pathlib import Path

from harness.launcher import Launcher
from harness.ports import LOOPBACK, is_listening, reserve_port
from harness.process import Process

ARGUMENTS = {"query": "weather in Lisbon", "limit": 5}
# Ends every reply, so a reply that holds it came through whole.
REPLY_END = "end-of-the-reply"


def reply(size_bytes: int) -> str:
    """Search results, as JSON of exactly this size."""
    result = {"title": "Lisbon, Portugal", "url": "https://example.com/lisbon", "score": 0.93, "rank": 1}

    def text(results: int, padding: int) -> str:
        return json.dumps({"results": [result] * results, "next": "x" * padding + REPLY_END}, separators=(",", ":"))

    results = (size_bytes - len(text(0, 0))) // (len(text(2, 0)) - len(text(1, 0)))
    return text(results, size_bytes - len(text(results, 0)))


class Nginx(Process):
    """One process. `server` goes into its only server block, and `http` beside that block."""

    def __init__(self, folder: Path, server: str, http: str = "", tls: bool = False) -> None:
        self.port = reserve_port()
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{self.port}"
        temporary = "".join(f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid;
            events {{ worker_connections 4096; }}
            http {{
                access_log off; keepalive_requests 100000000; default_type application/json; {temporary} {http}
                server {{ listen {LOOPBACK}:{self.port} {"ssl" if tls else ""} backlog=4096; {server} }}
            }}""")
        super().__init__(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder / "nginx.log")

    def start(self) -> "Nginx":
        self.spawn()
        self.wait_until(lambda: is_listening(self.port))
        return self


def fixed(launcher: Launcher, body: str | None = None) -> Nginx:
    """Answers everything with `body`, or with 300 bytes of results."""
    return launcher.own(Nginx(launcher.folder("upstream"), f"return 200 '{body or reply(300)}';")).start()


def plain_proxy(launcher: Launcher, upstream: Nginx) -> Nginx:
    pool = f"upstream provider {{ server {LOOPBACK}:{upstream.port}; keepalive 512; keepalive_requests 100000000; }}"
    location = 'location / { proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection ""; }'
    return launcher.own(Nginx(launcher.folder("proxy"), location, pool)).start()
