#!/usr/bin/env python3
"""Measure how long a checkpoint stalls training, and recover from a killed rank.

    recovery_check.py --bin build/bin [--model FOLDER] [--device cpu] [--only stall]

stall: trains the model from scratch on random tokens, with the default storage, until its first
checkpoint is committed. The stall is the time between two lines of metrics.jsonl that the second
line's step does not account for, and must be under 1 s. Qwen2.5-1.5B needs 40 GB under $TMPDIR.

kill: trains a small model on two ranks that share the GPU through NCCL, and kills one after a
checkpoint. The job must finish, with each step once and the repeated ones within 1% of their
first losses.

Exits 1 if either fails.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sharding_check import BOUND, write_job

sys.path.append(str(Path(__file__).parent / "../testing"))
from observe import family, read_steps

LONGEST_STALL = 1.0
KILL_STEPS = 60
KILL_INTERVAL = 10


class Job:
    """An `octet run` in `folder`, and when each line of its metrics.jsonl appeared."""

    def __init__(self, args: argparse.Namespace, folder: Path, flags: list[str]) -> None:
        self.output = folder / "out"
        self.log = folder / "log"
        self.deadline = time.monotonic() + args.timeout
        self.lines: list[dict[str, Any]] = []
        self.seen: dict[int, float] = {}
        command = [args.bin / "octet", "run", folder / "job.json", *flags]
        command.append(f"--set=output_dir={self.output}")
        environment = {"NCCL_DEBUG": "WARN", **os.environ, "OCTET_CACHE": str(folder / "cache")}
        with self.log.open("w") as sink:
            self.process = subprocess.Popen(command, env=environment, stdout=sink, stderr=sink)

    def wait_for(self, what: str, condition: Callable[[], bool]) -> None:
        while True:
            ended = self.process.poll() is not None
            self.lines = read_steps(self.output)
            for line in self.lines:
                self.seen.setdefault(line["step"], time.monotonic())
            if condition():
                return
            if ended or time.monotonic() > self.deadline:
                raise RuntimeError(f"no {what}:\n{self.log.read_text(errors='replace')}")
            time.sleep(0.002)

    def ranks(self) -> list[int]:
        pids = family(self.process.pid)
        return [pid for pid in pids if Path(f"/proc/{pid}/comm").read_text() == "octet-rank\n"]


@contextlib.contextmanager
def running(args: argparse.Namespace, folder: Path, flags: list[str]) -> Iterator[Job]:
    job = Job(args, folder, flags)
    try:
        yield job
    finally:
        # Any gentler signal would save first.
        if job.process.poll() is None:
            for pid in family(job.process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        job.process.wait()


def check_stall(args: argparse.Namespace, folder: Path) -> tuple[bool, str]:
    draw = random.Random(0)
    with (folder / "train.jsonl").open("w") as file:
        for _ in range(4 * args.batch):
            print(json.dumps({"input_ids": draw.choices(range(100), k=args.seq_len)}), file=file)
    model = Path(args.model)
    spec = {
        "model": {"path": str(model.resolve() if model.exists() else model), "from_scratch": True},
        "data": {"train": ["train.jsonl"], "seq_len": args.seq_len},
        "training": {"steps": 10_000, "batch_samples": args.batch},
        "checkpoint": {"every_steps": args.every},
        "resources": {"device": args.device, "ranks": 1},
    }
    (folder / "job.json").write_text(json.dumps(spec))
    step = args.every
    with running(args, folder, []) as job:
        checkpoint = job.output / f"checkpoints/step-{step}"
        job.wait_for("checkpoint", lambda: checkpoint.exists() and len(job.lines) > step)
        committed = time.monotonic() - job.seen[step]
        size = sum(file.stat().st_size for file in checkpoint.iterdir())
    stall = job.seen[step + 1] - job.seen[step] - job.lines[step]["seconds"]
    before = statistics.median(line["seconds"] for line in job.lines[:step])
    during = [line["seconds"] for line in job.lines[step:]]
    precision = json.loads((job.output / "job.json").read_text())["precision"]
    return stall < LONGEST_STALL, (
        f"{size / 1e9:.1f} GB ({precision['weights']} weights, {precision['moments']} moments) "
        f"stalled training for {stall:.3f} s and was committed after {committed:.1f} s; "
        f"a step took {before:.3f} s before, and {statistics.median(during):.3f} s "
        f"(at most {max(during):.3f} s) meanwhile"
    )


def check_kill(args: argparse.Namespace, folder: Path) -> tuple[bool, str]:
    write_job(args, folder)
    settings = {
        "training.steps": KILL_STEPS,
        "checkpoint.every_steps": KILL_INTERVAL,
        "optimizer.learning_rate": 3e-4,
        "precision.compute": "bf16",
        "resources.ranks": 2,
        "sharding.strategy": "full_shard",
    }
    flags = ["--test-ranks-per-gpu=2", *(f"--set={key}={value}" for key, value in settings.items())]
    with running(args, folder, flags) as job:
        checkpoint = job.output / f"checkpoints/step-{KILL_INTERVAL}"
        job.wait_for("checkpoint", lambda: checkpoint.exists() and len(job.lines) > KILL_INTERVAL)
        before = job.lines
        os.kill(max(job.ranks()), signal.SIGKILL)
        killed = time.monotonic()
        metrics = job.output / "metrics.jsonl"
        with metrics.open() as first:
            # Each attempt puts a new file in its place.
            job.wait_for("restart", lambda: os.fstat(first.fileno()).st_nlink == 0)
        job.wait_for("log", lambda: True)
        resumed = len(job.lines)
        job.wait_for("step after the restart", lambda: len(job.lines) > resumed)
        again = time.monotonic() - killed
        job.wait_for("success", lambda: job.process.returncode == 0)
    pairs = zip(before, job.lines, strict=False)
    gap = max(abs(new["loss"] / old["loss"] - 1) for old, new in pairs)
    whole = [line["step"] for line in job.lines] == list(range(1, KILL_STEPS + 1))
    exported = (job.output / "model/model.safetensors").exists()
    return whole and exported and resumed >= KILL_INTERVAL and gap <= BOUND, (
        f"killed after step {len(before)}, went on after step {resumed} within {again:.1f} s, "
        f"and finished with {len(job.lines)} lines; repeated losses differ by {gap:.3%}"
    )


CHECKS = {"stall": check_stall, "kill": check_kill}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the folder of octet")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--model", default="Qwen/Qwen2.5-1.5B", help="only its config is read")
    parser.add_argument("--seq-len", type=int, default=2048)
    parser.add_argument("--batch", type=int, default=16, help="samples in a step")
    parser.add_argument("--every", type=int, default=30, help="steps before the checkpoint")
    parser.add_argument("--timeout", type=int, default=80, help="seconds for each job")
    args = parser.parse_args()

    status = 0
    for name in args.only:
        begin = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            try:
                passed, finding = CHECKS[name](args, Path(folder))
            except RuntimeError as error:
                passed, finding = False, str(error)
        seconds = time.monotonic() - begin
        print(f"{'ok  ' if passed else 'FAIL'} {name}: {finding} ({seconds:.0f} s)", flush=True)
        status |= not passed
    return status


if __name__ == "__main__":
    sys.exit(main())
