#!/usr/bin/env python3
"""Train a small model under every strategy and split on 2 and 4 ranks, and compare with one rank.

    sharding_check.py --bin build/bin [--device cpu] [--only full_shard] [--jobs 3]

The ranks share one GPU and talk through NCCL; four ranks are two workers of two. FP8 runs also
communicate in FP8. A run passes if each step's loss is within 1% of one rank's, whose loss must
fall by 20%. A last run drops its reductions, and must fail that check. Exits 1 otherwise.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "../testing"))
from observe import read_steps

STRATEGIES = (
    "full_shard",
    "no_shard",
    "shard_optimizer",
    "shard_grad_op",
    "hybrid_shard",
    "hybrid_shard_zero2",
)
# Each over two ranks. With four, the other two are data parallel.
SPLITS = ("tensor", "context", "pipeline")
FP32_STATE = {f"precision.{part}": "fp32" for part in ("weights", "gradients", "moments")}
OFFLOAD = {f"memory.offload.{part}": "host" for part in ("optimizer", "weights", "activations")}
FORMATS = {
    "bf16": {"precision.compute": "bf16", "precision.communication": "bf16", **FP32_STATE},
    "fp8": {"precision.compute": "fp8", "precision.communication": "fp8", **FP32_STATE},
    "o2-offloaded": {"precision.level": "o2", "memory.recompute": "full", **OFFLOAD},
    "fp16-int8-offloaded": {
        "precision.compute": "fp16",
        "precision.loss_scale.initial": "1024",
        "precision.moments": "int8",
        **OFFLOAD,
    },
}
BOUND = 0.01
LEAST_FALL = 0.2
MODEL = {
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 272,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 500,
    "max_position_embeddings": 128,
    "tie_word_embeddings": True,
}
# Steps alternate between eight samples, which are two micro-batches on each of two ranks, and
# three, which leave one of four ranks with none.
LENGTHS = (70, 41, 58, 33, 64, 47, 52, 60, 66, 29, 50)


@dataclass(frozen=True)
class Run:
    compute: str
    strategy: str = "auto"
    ranks: int = 1
    fault: str = ""

    @property
    def name(self) -> str:
        return f"{self.compute}-{self.strategy}-{self.ranks}" + (self.fault and f"-{self.fault}")


def write_job(args: argparse.Namespace, folder: Path) -> None:
    (folder / "config.json").write_text(json.dumps(MODEL))
    draw = random.Random(0)
    with (folder / "train.jsonl").open("w") as file:
        # Each sample has tokens of its own, so no rank can stand in for another.
        for index, length in enumerate(LENGTHS):
            tokens = [10 + 8 * index + draw.randrange(8) for _ in range(length)]
            print(json.dumps({"input_ids": tokens}), file=file)
    job = {
        "model": {"path": ".", "from_scratch": True},
        "data": {"train": ["train.jsonl"], "eval": ["train.jsonl"], "shuffle": False},
        "training": {"steps": 7, "batch_samples": 8, "micro_batch_tokens": 128},
        "optimizer": {"learning_rate": 3e-3, "schedule": "constant"},
        "resources": {"device": args.device, "collective_timeout_seconds": args.timeout // 2},
    }
    (folder / "job.json").write_text(json.dumps(job))


def train(args: argparse.Namespace, folder: Path, run: Run) -> list[float]:
    """Each step's loss, then that of evaluation. Raises RuntimeError with the job's output."""
    output = folder / run.name
    settings = {
        "output_dir": output,
        **FORMATS[run.compute],
        **(
            {f"sharding.{run.strategy}": 2}
            if run.strategy in SPLITS
            else {"sharding.strategy": run.strategy}
        ),
        "resources.ranks": run.ranks,
    }
    programs = args.bin.parent / "faulty" if run.fault else args.bin
    command = [str(programs / "octet"), "run", str(folder / "job.json")]
    command += [f"--workers={max(1, run.ranks // 2)}", f"--test-ranks-per-gpu={run.ranks}"]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    environment = {"NCCL_DEBUG": "WARN", **os.environ, "OCTET_TEST_FAULT": run.fault}
    environment["OCTET_CACHE"] = str(folder / "cache")
    log = folder / f"{run.name}.log"
    with log.open("w") as file:
        job = subprocess.Popen(
            command, env=environment, stdout=file, stderr=file, start_new_session=True
        )
    try:
        problem = f"exit status {job.returncode}" if job.wait(args.timeout) else ""
    except subprocess.TimeoutExpired:
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()
        problem = f"no end in {args.timeout} s"
    if problem:
        raise RuntimeError(f"{problem}: {' '.join(command)}\n{log.read_text(errors='replace')}")
    steps = read_steps(output)
    if any(step["skipped"] for step in steps):
        raise RuntimeError(f"a step was not finite: {steps}")
    return [step["loss"] for step in steps] + [steps[-1]["eval_loss"]]


def check(args: argparse.Namespace, folder: Path, run: Run, alone: dict[str, list[float]]) -> bool:
    """A run on one rank leaves its losses in `alone`."""
    begin = time.monotonic()
    try:
        losses = train(args, folder, run)
    except RuntimeError as error:
        print(f"FAIL {run.name}: {error}", flush=True)
        return False
    if run.ranks == 1:
        alone[run.compute] = losses
        fall = 1 - losses[-2] / losses[0]
        passed, finding = fall >= LEAST_FALL, f"falls by {fall:.1%}"
    else:
        gap = max(abs(got / want - 1) for got, want in zip(losses, alone[run.compute], strict=True))
        passed, finding = (gap > BOUND if run.fault else gap <= BOUND), f"differs by {gap:.3%}"
    print(
        f"{'ok  ' if passed else 'FAIL'} {run.name:44} loss {losses[0]:.4f} to {losses[-2]:.4f}, "
        f"{finding} ({time.monotonic() - begin:.0f} s)",
        flush=True,
    )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the folder of octet")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument(
        "--only", nargs="+", choices=STRATEGIES + SPLITS, default=STRATEGIES + SPLITS
    )
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--jobs", type=int, default=3, help="how many run at once")
    parser.add_argument("--timeout", type=int, default=80, help="seconds for each job")
    args = parser.parse_args()

    begin = time.monotonic()
    runs = [
        Run(compute, strategy, ranks)
        for strategy in args.only
        for ranks in (2, 4)
        for compute in args.formats
    ]
    runs.append(Run(args.formats[0], STRATEGIES[0], 2, "drop_reduction"))
    alone: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        write_job(args, Path(scratch))
        # What breaks the first runs breaks all, so the others wait for them.
        for stage in ([Run(compute) for compute in args.formats], runs[:2], runs[2:]):
            passed = list(pool.map(lambda run: check(args, Path(scratch), run, alone), stage))
            if not all(passed):
                break
    print(f"{'passed' if all(passed) else 'FAILED'} in {time.monotonic() - begin:.0f} s")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
