from collections.abc import Callable

import pytest

from deploy.chart import render
from deploy.release import Release
from harness.http import Json
from harness.launcher import Launcher
from harness.postgres import Postgres


@pytest.fixture
def release_with(launcher: Launcher, postgres: Callable[[], Postgres]) -> Callable[..., Release]:
    """Takes the chart's values."""

    def release(**values: Json) -> Release:
        return Release(launcher, render(**values), postgres().create_database())

    return release
