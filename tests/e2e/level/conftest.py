from collections.abc import Callable, Iterator
from typing import Any

import pytest

pytest.register_assert_rewrite("level.stage")

from harness.launcher import Launcher  # noqa: E402
from harness.postgres import Postgres  # noqa: E402
from level.stage import Stage  # noqa: E402


@pytest.fixture
def open_stage(launcher: Launcher, postgres: Callable[[], Postgres]) -> Callable[..., Stage]:
    def open_stage(*arguments: Any, **options: Any) -> Stage:
        return Stage(launcher, postgres, *arguments, **options).open()

    return open_stage


@pytest.fixture(scope="module")
def module_launcher(tmp_path_factory: pytest.TempPathFactory, postgres: Callable[[], Postgres]) -> Iterator[Launcher]:
    with Launcher(tmp_path_factory.mktemp("module"), postgres) as launcher:
        yield launcher
