"""One hub process."""

import secrets
from pathlib import Path

from harness.accounts import Admin
from harness.http import Client
from harness.mcp import Agent
from harness.paths import BINARY
from harness.ports import LOOPBACK, reserve_port
from harness.process import Env, Process

# Settings that belong to one process; replicas share all the others.
_OWN_SETTINGS = ("STALLAGE_LISTEN", "STALLAGE_DATA_DIR")


def base_settings() -> dict[str, str]:
    """Known keys, providers on loopback, and rate limits that stay out of the way."""
    return {
        "STALLAGE_SECRET": secrets.token_hex(32),
        "STALLAGE_ADMIN_KEY": secrets.token_hex(32),
        "STALLAGE_UPSTREAM_ALLOW": "127.0.0.0/8",
        "STALLAGE_RATE_LIMIT": "1000000",
    }


class Hub(Process, Client):
    """Also an HTTP client of that hub, with no credential."""

    def __init__(self, folder: Path, env: Env, *arguments: str) -> None:
        self.port = reserve_port()
        self.data_dir = Path(env.get("STALLAGE_DATA_DIR", folder / "data"))
        address = f"{LOOPBACK}:{self.port}"
        own = {"STALLAGE_LISTEN": address, "STALLAGE_DATA_DIR": str(self.data_dir)}
        Process.__init__(self, [BINARY, *(arguments or ["serve"])], folder / "hub.log", {**own, **env})
        Client.__init__(self, f"http://{address}")

    @property
    def public_url(self) -> str:
        return self.env.get("STALLAGE_PUBLIC_URL", self.url)

    @property
    def admin(self) -> Admin:
        return Admin(self.url, self.env["STALLAGE_ADMIN_KEY"])

    @property
    def anonymous(self) -> Agent:
        return Agent(self.url)

    @property
    def ready(self) -> bool:
        try:
            return self.get("/readyz").status == 200
        except ConnectionError:
            return False

    def metric(self, series: str) -> float:
        """One sample, named as in the Prometheus text: with its labels, if it has any."""
        samples = (line.rpartition(" ") for line in self.admin.get("/metrics").text.splitlines())
        return {name: float(value) for name, _, value in samples if name == series}[series]

    def metric_sum(self, name: str) -> float:
        """Over all labels. Zero if there is no sample yet."""
        lines = self.admin.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))

    def flushed_log(self) -> str:
        """All that it has logged so far. The hub writes its log in batches, so this waits for a line of its own."""
        trace_id = secrets.token_hex(16)
        self.post("/proxy/nobody_nothing/", json={}, headers={"traceparent": f"00-{trace_id}-{trace_id[:16]}-01"})
        self.wait_until(lambda: trace_id in self.log)
        return self.log

    def start(self) -> None:
        self.spawn()
        self.wait_until(lambda: self.ready)

    def restart(self) -> None:
        """Kills the hub as a crash would, and starts it again on the same port and stores."""
        self.kill()
        self.start()

    def refusal_to_start(self) -> str:
        """Demands that the start fails, and returns what the hub printed."""
        self.spawn()
        assert self.exit_code() != 0, self.log
        return self.log

    def replica_settings(self) -> dict[str, str]:
        shared = {name: value for name, value in self.env.items() if name not in _OWN_SETTINGS}
        return {**shared, "STALLAGE_PUBLIC_URL": self.public_url}
