"""A real PgBouncer in front of the run's PostgreSQL cluster."""

import os
import shutil
from pathlib import Path
from typing import Literal

from harness.ports import LOOPBACK, is_listening, reserve_port
from harness.postgres import ROLE, Postgres
from harness.process import Process

PoolMode = Literal["session", "transaction"]


class PgBouncer(Process):
    """Has only the settings that any pooler needs. In transaction mode, clients outnumber its connections."""

    def __init__(self, folder: Path, postgres: Postgres, mode: PoolMode) -> None:
        self.port = reserve_port()
        self._postgres = postgres
        settings = {
            "listen_addr": LOOPBACK,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            "pool_mode": mode,
            "default_pool_size": 40 if mode == "session" else 5,
        }
        lines = ["[databases]", f"* = host={LOOPBACK} port={postgres.port} user={ROLE}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (folder / "pgbouncer.ini").write_text("\n".join([*lines, ""]))
        # Debian keeps it off an ordinary user's PATH, and it refuses to run as root.
        program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        assert program, "PgBouncer is not installed: run scripts/install-tools"
        user = ["--user", "nobody"] if os.geteuid() == 0 else []
        super().__init__([program, *user, "pgbouncer.ini"], folder / "pgbouncer.log")

    def start(self) -> None:
        self.spawn()
        self.wait_until(lambda: is_listening(self.port))

    def create_database(self) -> str:
        """Returns the new database's URL, through the pooler."""
        return self._postgres.create_database().replace(f":{self._postgres.port}/", f":{self.port}/")
