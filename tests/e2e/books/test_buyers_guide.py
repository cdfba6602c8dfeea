"""The commands of docs/guides/buyers.md, run as printed against the demo."""

import json
import os
import re

from harness.mcp import Agent
from harness.paths import BINARY, ROOT
from harness.process import output_of
from harness.waiting import wait_for

PRELUDE = """
set -euo pipefail
cd "$FOLDER"
refused() {
  local code=$1 said
  shift
  if said=$("$@" 2>&1) || [[ $said != *"[$code]"* ]]; then
    echo "expected $code from $*: $said" >&2
    exit 1
  fi
}
"""


def test_the_guide_runs_from_funding_to_a_verified_statement(launcher, tmp_path):
    demo = launcher.unstarted_hub({}, "demo", "--json")
    demo.start()
    welcome = json.loads(wait_for(lambda: re.search(r'.*"adminKey".*\n', demo.log), "the demo's greeting")[0])
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/guides/buyers.md").read_text(), re.MULTILINE | re.DOTALL)
    script = re.sub(r"^(.*)  # refused: (\w+)$", r"refused \2 \1", "".join(blocks), flags=re.MULTILINE)
    (tmp_path / "stallage").symlink_to(BINARY)
    env = {
        "STALLAGE_URL": welcome["url"],
        "STALLAGE_ADMIN_KEY": welcome["adminKey"],
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "FOLDER": str(tmp_path),
    }

    printed = output_of(["bash", "-c", PRELUDE + script], env)

    assert re.search(r"^pausedBecause +the brake", printed, re.MULTILINE)
    assert re.search(r"^research +7 +0\.007000", printed, re.MULTILINE)
    assert re.search(r"^rowsChecked +8$", printed, re.MULTILINE)
    server = json.loads((tmp_path / "mcp.json").read_text())["mcpServers"]["stallage"]
    assert "delegate_budget" in Agent(demo.url, headers=server["headers"]).tools()
    assert server["url"] == welcome["mcpUrl"]
