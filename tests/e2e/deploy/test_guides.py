"""The commands in the operator's pages."""

import os
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from deploy.release import path_with_binary
from harness.cli import Cli
from harness.paths import ROOT
from harness.ports import LOOPBACK, reserve_port
from harness.process import child_environment
from harness.waiting import DEADLINE_SECONDS


def run_session(script, folder, env):
    """Runs a script that leaves hubs in the background, ends those, and returns what it printed."""
    log = folder / "session.log"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=folder,
            env=child_environment(env | path_with_binary()),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    with suppress(subprocess.TimeoutExpired):
        shell.wait(2 * DEADLINE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
    assert shell.wait() == 0, log.read_text()
    return log.read_text()


def test_the_operators_guide_runs_from_top_to_bottom(launcher, postgres, provider):
    guide = (ROOT / "docs/operations/operators.md").read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```$", guide, re.MULTILINE | re.DOTALL))
    first, second, redis = f"{LOOPBACK}:{reserve_port()}", f"{LOOPBACK}:{reserve_port()}", launcher.redis()
    stand_ins = {
        "127.0.0.1:8402": first,
        "127.0.0.1:8403": second,
        "https://api.example.com": provider.url,
        "redis://redis.example.com:6379": redis.url,
        "postgres://stallage@db.example.com/stallage": postgres().create_database(),
    }
    for theirs, ours in stand_ins.items():
        assert theirs in script
        script = script.replace(theirs, ours)
    assert set(re.findall(r"[\w.]+\.example\.com", script)) == {"hub.example.com"}
    env = {"STALLAGE_LISTEN": first, "STALLAGE_URL": f"http://{first}", "STALLAGE_UPSTREAM_ALLOW": LOOPBACK}

    printed = run_session(script, launcher.folder("guide"), env)

    assert [request.path for request in provider.requests] == ["/forecast/Oslo", "/forecast/Lima", "/forecast/Pune"]
    assert "waits for the operator's review" in printed
    assert re.findall(r"^balance +(\S+)$", printed, re.MULTILINE)[-1] == "24.994000"
    assert int(redis.execute("DBSIZE")) > 0


@pytest.mark.parametrize("page", ["operators.md", "runbook.md", "kubernetes.md"])
def test_the_commands_and_settings_that_a_page_mentions_exist(page):
    text, cli = (ROOT / "docs/operations" / page).read_text(), Cli()
    settings = {setting["name"] for setting in cli.json("settings")["items"]} | {"url", "api_key", "pay_token"}

    assert {name.lower() for name in re.findall(r"STALLAGE_(\w+)", text)} <= settings
    for words, rest in set(re.findall(r"`stallage((?: [a-z]+)+)(.*?)`", text)):
        usage = cli.output(*words.split(), "--help")
        assert [flag for flag in re.findall(r"--[a-z-]+", rest) if flag not in usage] == []
