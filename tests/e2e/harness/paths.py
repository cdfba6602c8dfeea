"""Where the repository, the binary under test and the installed tools are."""

import os
from pathlib import Path

import pytest

E2E = Path(__file__).resolve().parents[1]
ROOT = E2E.parents[1]
TOOLS = ROOT / ".tools"
BINARY = Path(os.environ.get("STALLAGE_BIN", ROOT / "target/debug/stallage")).resolve()


def outside_file(name: str) -> Path:
    """Other people's files are not in the repository. Unless their folder is named, the test is skipped."""
    if not os.environ.get("STALLAGE_SHARED"):
        pytest.skip("set STALLAGE_SHARED to the folder of real API descriptions", allow_module_level=True)
    return Path(os.environ["STALLAGE_SHARED"]) / name
