"""nginx, as the provider behind every server and as the plain proxy that shows the limit."""

import json
from pathlib import Path

from harness.http import Json
from harness.launcher import Launcher
from harness.ports import LOOPBACK, is_listening, reserve_port
from harness.process import Process, output_of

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


def _answer(body: str) -> str:
    return f"return 200 '{body}';"


def fixed(launcher: Launcher, body: str = reply(300)) -> Nginx:
    """Answers every request with `body`."""
    folder = launcher.folder("upstream")
    (folder / "api").write_text(body)
    # A directive holds at most 4 kB, and nginx serves a file to a POST only as an error page.
    server = _answer(body) if len(body) < 4000 else f"root {folder}; sendfile on; error_page 405 =200 $uri;"
    return launcher.own(Nginx(folder, server)).start()


def https(launcher: Launcher) -> tuple[Nginx, Path]:
    """Also returns the certificate that a client must trust."""
    folder = launcher.folder("https")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=bench"
    extensions = f"-addext subjectAltName=IP:{LOOPBACK} -addext basicConstraints=critical,CA:FALSE"
    output_of(["openssl", "req", *options.split(), *extensions.split(), "-keyout", key, "-out", certificate])
    server = f"ssl_protocols TLSv1.3; ssl_certificate {certificate}; ssl_certificate_key {key}; {_answer(reply(300))}"
    return launcher.own(Nginx(folder, server, tls=True)).start(), certificate


def mcp_server(launcher: Launcher) -> Nginx:
    """Stateless, with JSON replies. It cannot echo a request's id, which only a stream of events needs."""

    def result(**fields: Json) -> str:
        return _answer(json.dumps({"jsonrpc": "2.0", "id": 1, "result": fields}).replace("\\", "\\\\"))

    discovery = f"if ($http_mcp_method = server/discover) {{ {result(supportedVersions=['2026-07-28'])} }}"
    server = discovery + result(content=[{"type": "text", "text": reply(300)}])
    return launcher.own(Nginx(launcher.folder("mcp"), server)).start()


def facilitator(launcher: Launcher) -> Nginx:
    """Verifies and settles every payment."""
    return fixed(launcher, json.dumps({"isValid": True, "success": True, "transaction": "0x" + "ab" * 32}))


def plain_proxy(launcher: Launcher, upstream: Nginx) -> Nginx:
    pool = f"upstream provider {{ server {LOOPBACK}:{upstream.port}; keepalive 512; keepalive_requests 100000000; }}"
    location = 'location / { proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection ""; }'
    return launcher.own(Nginx(launcher.folder("proxy"), location, pool)).start()
