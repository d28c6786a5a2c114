"""What the scripts see of a job from outside: its processes and its steps."""

import contextlib
import json
from pathlib import Path
from typing import Any


def children(parent: int) -> list[int]:
    """Those that have not ended."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError, ValueError):
            state, own_parent = path.read_text().rpartition(")")[2].split()[:2]
            if int(own_parent) == parent and state != "Z":
                found.append(int(path.parent.name))
    return sorted(found)


def family(pid: int) -> list[int]:
    """The process, and then its descendants."""
    return [pid, *(each for child in children(pid) for each in family(child))]


def read_steps(folder: Path) -> list[dict[str, Any]]:
    """The whole lines of metrics.jsonl, or none while there is no such file."""
    with contextlib.suppress(FileNotFoundError):
        lines = (folder / "metrics.jsonl").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]
    return []
