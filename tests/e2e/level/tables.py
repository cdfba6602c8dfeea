"""A look into a hub's database, of either kind."""

import sqlite3
from collections.abc import Callable
from contextlib import closing

from harness.hub import Hub
from harness.postgres import Postgres


class Tables:
    def __init__(self, hub: Hub, postgres: Callable[[], Postgres]) -> None:
        self._hub, self._postgres = hub, postgres
        self._url = hub.env.get("STALLAGE_DATABASE_URL")

    def sql(self, statement: str) -> str:
        """The first value of the answer, if there is one."""
        if self._url:
            return self._postgres().query(self._url, statement).strip()
        with closing(sqlite3.connect(self._hub.data_dir / "hub.db", timeout=60)) as database, database:
            row = database.execute(statement).fetchone()
        return str(row[0]) if row else ""

    def count(self, rows: str) -> int:
        """Takes what follows `FROM`."""
        return int(self.sql(f"SELECT COUNT(*) FROM {rows}"))

    def table_bytes(self, *tables: str) -> int:
        """With their indexes, and without the space that deleted rows have left for new ones."""
        if self._url:
            self.sql(f"VACUUM FULL {', '.join(tables)}")
            return sum(int(self.sql(f"SELECT pg_total_relation_size('{table}')")) for table in tables)
        names = ", ".join(f"'{table}'" for table in tables)
        return int(
            self.sql(f"SELECT SUM(pgsize) FROM dbstat JOIN sqlite_schema USING (name) WHERE tbl_name IN ({names})")
        )
