"""The binary as a command-line client."""

import json
import subprocess
from pathlib import Path

from harness.http import Json
from harness.paths import BINARY
from harness.process import output_of, run


class Cli:
    def __init__(self, **env: str) -> None:
        self.env = env

    def run(self, *arguments: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
        return run([BINARY, *arguments], self.env, stdin)

    def output(self, *arguments: str | Path, stdin: str = "") -> str:
        return output_of([BINARY, *arguments], self.env, stdin)

    def json(self, *arguments: str | Path) -> Json:
        return json.loads(self.output(*arguments, "--json"))

    def failure(self, *arguments: str | Path, stdin: str = "") -> str:
        """Demands an orderly failure, and returns the message."""
        finished = self.run(*arguments, stdin=stdin)
        assert finished.returncode > 0, finished
        assert "panicked" not in finished.stderr, finished
        return finished.stderr
