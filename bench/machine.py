"""CPU time and memory of a server's process group, from Linux's /proc."""

import contextlib
import os
from pathlib import Path


def _members(server):
    for folder in Path("/proc").iterdir():
        with contextlib.suppress(OSError, ValueError):
            if os.getpgid(int(folder.name)) == server.child.pid:
                yield folder


def cpu_seconds(server):
    """Summed over threads, in nanoseconds where /proc/PID/stat has hundredths of a second."""
    threads = (thread for process in _members(server) for thread in process.glob("task/*/schedstat"))
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def memory_mb(server, field="VmRSS"):
    """`VmHWM` is the peak since the start."""
    lines = (line for process in _members(server) for line in (process / "status").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024 / 1e6
