"""A real PostgreSQL cluster that hands out empty databases."""

import itertools
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.ports import LOOPBACK, reserve_port
from harness.process import Process, output_of, run

ROLE = "stallage"
CLUSTER_MAX_BYTES = 4 << 30


def _program(name: str) -> Path:
    # Debian keeps the server's programs off the PATH.
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert initdb, "PostgreSQL is not installed: run scripts/install-tools"
    return Path(initdb).resolve().with_name(name)


class Postgres(Process):
    def __init__(self, folder: Path, user: str | None, durable: bool = False) -> None:
        self.port = reserve_port()
        self._numbers = itertools.count(1)
        settings = {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on" if durable else "off",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        super().__init__([_program("postgres"), "-D", "data", *options], folder / "postgres.log", user=user)

    def url(self, database: str) -> str:
        return f"postgres://{ROLE}@{LOOPBACK}:{self.port}/{database}"

    def start(self) -> None:
        self.spawn()
        self.wait_until(lambda: run([_program("pg_isready"), "-d", self.url("postgres")]).returncode == 0)

    def create_database(self) -> str:
        """Returns the new database's URL."""
        name = f"hub_{next(self._numbers)}"
        self.query(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)

    def query(self, url: str, sql: str) -> str:
        return output_of([_program("psql"), "--no-psqlrc", "-At", "-d", url, "-c", sql])

    def dump(self, url: str) -> str:
        return output_of([_program("pg_dump"), "-d", url])

    def load(self, url: str, dump: str) -> None:
        output_of([_program("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", "-d", url], stdin=dump)


def _memory_folder() -> Path | None:
    """Deleting a cluster's thousands of files from a disk can take ten seconds."""
    folder = Path("/dev/shm")
    return folder if folder.is_dir() and shutil.disk_usage(folder).free > CLUSTER_MAX_BYTES else None


@contextmanager
def postgres_cluster(durable: bool = False) -> Iterator[Postgres]:
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's own folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="stallage-postgres-", dir=_memory_folder()) as name:
        folder = Path(name)
        if user:
            shutil.chown(folder, user)
        options = ["--auth=trust", f"--username={ROLE}", "--encoding=UTF8", "--locale=C", "--no-sync"]
        initdb = Process([_program("initdb"), "-D", "data", *options], folder / "initdb.log", user=user)
        initdb.spawn()
        assert initdb.exit_code() == 0, initdb.log
        cluster = Postgres(folder, user, durable)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop(signal.SIGQUIT)
