"""Child processes: servers that log to a file, and commands that run to their end."""

import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from harness.waiting import DEADLINE_SECONDS, wait_for

Command = Sequence[str | Path]
Env = Mapping[str, str]


def child_environment(extra: Env | None) -> dict[str, str]:
    """The developer's own hub settings and proxies must not reach a test."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("STALLAGE_") and not name.upper().endswith("_PROXY")
    }
    return {**inherited, **(extra or {})}


def run(command: Command, env: Env | None = None, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, env=child_environment(env), input=stdin, capture_output=True, text=True, timeout=DEADLINE_SECONDS
    )


def output_of(command: Command, env: Env | None = None, stdin: str = "") -> str:
    """Runs a command that must succeed, and returns what it printed."""
    finished = run(command, env, stdin)
    assert finished.returncode == 0, f"{command} exited with {finished.returncode}:\n{finished.stdout}{finished.stderr}"
    return finished.stdout


class Process:
    """A server that can be stopped and started again. Both output streams go to one log."""

    def __init__(self, command: Command, log_path: Path, env: Env | None = None, user: str | None = None) -> None:
        self.command = command
        self.log_path = log_path
        self.env = dict(env or {})
        self._user = user
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    @property
    def pid(self) -> int:
        assert self._child, "not started"
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def spawn(self) -> None:
        assert not self.running, "already running"
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                cwd=self.log_path.parent,
                env=child_environment(self.env),
                user=self._user,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Fails at once, with the log, if the process exits first."""

        def alive_and_ready() -> object:
            assert self.running, f"{self.command[0]} exited:\n{self.log}"
            return condition()

        wait_for(alive_and_ready, f"{self.command[0]} (see {self.log_path})")

    def send_signal(self, number: signal.Signals) -> None:
        assert self._child, "not started"
        self._child.send_signal(number)

    def freeze(self) -> None:
        """Returns once every thread has stopped. SIGCONT thaws the process."""
        self.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def exit_code(self) -> int:
        """Waits for the process to end."""
        assert self._child, "not started"
        return self._child.wait(DEADLINE_SECONDS)

    def stop(self, number: signal.Signals = signal.SIGTERM) -> int:
        self.send_signal(number)
        return self.exit_code()

    def kill(self) -> None:
        if self.running:
            self.stop(signal.SIGKILL)
