"""Ending processes, and saying how one ended."""

import ctypes
import os
import signal
import sys
from contextlib import suppress


def die_with_parent(by: signal.Signals = signal.SIGKILL) -> None:
    """Even `kill -9` of the parent must not leave a spinning kernel behind."""
    if sys.platform == "linux":
        pr_set_pdeathsig = 1
        ctypes.CDLL(None).prctl(pr_set_pdeathsig, by)


def kill_group(pid: int) -> None:
    """Kill a process that leads a group, and whatever it started."""
    for kill in (os.killpg, os.kill):  # It may not have made its group yet.
        with suppress(ProcessLookupError, PermissionError):
            return kill(pid, signal.SIGKILL)
    return None


def describe_exit(exit_code: int | None, last_output: bytes) -> str:
    cause = f"exited with status {exit_code}"
    if exit_code is not None and exit_code < 0:
        cause = f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    lines = [line.strip() for line in last_output.decode(errors="replace").splitlines()]
    lines = [line[:200] for line in lines if line and not line.startswith(("@", "***"))]  # no stack
    return f"{cause}; its last output: {' | '.join(lines[-5:])}" if lines else cause
