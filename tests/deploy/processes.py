"""Running commands, and waiting for what they bring about."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

WORK = Path(os.environ["WORK"])
PATIENCE = 300


class CommandFailed(AssertionError):
    pass


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=2 * PATIENCE, check=False)
    if done.returncode:
        raise CommandFailed(f"{' '.join(map(str, command))}: status {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def wait_for(what: str, probe: Callable[[], T]) -> T:
    """Returns the probe's first true result. A command or a connection that fails counts as "not yet"."""
    deadline = time.monotonic() + PATIENCE
    last: object = None
    while time.monotonic() < deadline:
        try:
            if result := probe():
                return result
        except (CommandFailed, OSError) as error:
            last = error
        time.sleep(0.5)
    raise AssertionError(f"gave up waiting for {what}; last error: {last}")
