"""Where the repository, the binary under test and the installed tools are."""

import os
from pathlib import Path

E2E = Path(__file__).resolve().parents[1]
ROOT = E2E.parents[1]
TOOLS = ROOT / ".tools"
BINARY = Path(os.environ.get("STALLAGE_BIN", ROOT / "target/debug/stallage")).resolve()
SHARED = Path(os.environ.get("STALLAGE_SHARED", ROOT.parent / "shared"))
