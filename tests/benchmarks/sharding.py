#!/usr/bin/env python3
"""Measure sharded CPU jobs on two workers in network namespaces. Needs root, `ip` and `tc`.

    sharding.py --bin build/bin [--text FILE] [bytes|quality|verdicts|overlap|memory ...]

Each part prints its figures and whether they hold; docs/sharding.md explains them. Times need two
idle cores. Exits 1 if a figure does not hold.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from namespace_cluster import Cluster, Job, cluster, running

Spec = dict[str, Any]
STRATEGIES = (
    "no_shard",
    "shard_optimizer",
    "shard_grad_op",
    "full_shard",
    "hybrid_shard",
    "hybrid_shard_zero2",
)
VOCABULARY = 384


def layer_values(width: int) -> int:
    return 13 * width * width


def job_spec(folder: Path, width: int, layers: int, ranks: int, **sections: Spec) -> Spec:
    """A Llama from scratch; `sections` add to the spec's, and replace their fields."""
    model = folder / f"model-{width}-{layers}"
    model.mkdir(exist_ok=True)
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "vocab_size": VOCABULARY}
    shape = {"num_hidden_layers": layers, "num_attention_heads": width // 32}
    config = {"model_type": "llama", "tie_word_embeddings": True, **sizes, **shape}
    (model / "config.json").write_text(json.dumps(config))
    base: dict[str, Spec] = {
        "model": {"path": str(model), "from_scratch": True, "tokenizer": "bytes"},
        "data": {"synthetic": True, "seq_len": 64},
        "resources": {"device": "cpu", "ranks": ranks},
        # On a slow link, `auto` would rather make a pipeline.
        "sharding": {"tensor": 1, "context": 1, "pipeline": 1},
    }
    return {name: base.get(name, {}) | sections.get(name, {}) for name in base | sections}


def report(holds: bool, finding: str) -> bool:
    print(f"{'ok  ' if holds else 'FAIL'} {finding}", flush=True)
    return holds


def step_seconds(job: Job) -> float:
    return float(statistics.median(step["seconds"] for step in job.steps[1:]))


def expected_bytes(strategy: str, communication: str, width: int, layers: int, k: int) -> float:
    """What one of two nodes sends in a step of k micro-batches, by the table in the manual."""
    weight, gradient = (1, 1 + 4 / 256) if communication == "fp8" else (2, 2)
    per_value = {
        "shard_optimizer": gradient + weight,
        "shard_grad_op": k * gradient + weight,
        "full_shard": k * gradient + (2 * k - (2 * k - 1) / layers) * weight,
    }.get(strategy, 2 * gradient)
    return (per_value * layers * layer_values(width) + 4 * VOCABULARY * width) / 2


def measure_bytes(args: argparse.Namespace, folder: Path) -> bool:
    width, layers, k, steps = 256, 4, 2, 3
    held = []
    sent = {}
    with cluster(args.bin, folder / "bytes", slots=2) as nodes:
        for strategy in STRATEGIES:
            for communication in ("bf16", "fp8"):
                spec = job_spec(
                    folder,
                    width,
                    layers,
                    ranks=4,
                    data={"seq_len": 16},
                    training={"steps": steps, "batch_samples": 4 * k, "micro_batch_tokens": 16},
                    precision={"compute": "fp8", "communication": communication},
                    sharding={"strategy": strategy},
                )
                # Less a job of one step, to leave out what starting and ending send.
                long = nodes.train(spec)
                short = nodes.train(spec | {"training": spec["training"] | {"steps": 1}})
                kernel = (long.sent_bytes - short.sent_bytes) / (steps - 1)
                ours = [job.total("collective_bytes_total", "inter_node") for job in (long, short)]
                metric = 2 * (ours[0] - ours[1]) / (steps - 1)
                formula = expected_bytes(strategy, communication, width, layers, k)
                sent[communication] = kernel
                held.append(
                    report(
                        abs(metric / kernel - 1) <= 0.1 and abs(formula / kernel - 1) <= 0.1,
                        f"{strategy} {communication}: a node sends {kernel / 1e6:.2f} MB a step; "
                        f"the metric says {metric / 1e6:.2f}, the formula {formula / 1e6:.2f}",
                    )
                )
            ratio = sent["fp8"] / sent["bf16"]
            held.append(report(ratio <= 0.55, f"{strategy}: FP8 sends {ratio:.3f} of BF16's bytes"))
    return all(held)


def measure_quality(args: argparse.Namespace, folder: Path) -> bool:
    losses = {}
    with cluster(args.bin, folder / "quality") as nodes:
        # FP32 shows how far any change of rounding moves the loss.
        for communication in ("fp32", "bf16", "fp8"):
            spec = job_spec(
                folder,
                width=64,
                layers=2,
                ranks=2,
                data={"synthetic": False, "train": [str(args.text)], "eval_fraction": 0.05},
                training={"steps": 300, "batch_samples": 8},
                optimizer={"learning_rate": 1e-3, "warmup_steps": 20},
                precision={"compute": "fp8", "communication": communication},
                sharding={"strategy": "full_shard"},
                eval={"max_tokens": 20000},
            )
            losses[communication] = nodes.train(spec).steps[-1]["eval_loss"]
    gap = losses["fp8"] / losses["bf16"] - 1
    return report(
        abs(gap) <= 0.01,
        f"held-out loss {losses['fp8']:.4f} in FP8 and {losses['bf16']:.4f} in BF16: {gap:+.2%}; "
        f"{losses['fp32']:.4f} in FP32",
    )


def measure_verdicts(args: argparse.Namespace, folder: Path) -> bool:
    spec = job_spec(folder, 128, 4, ranks=2, training={"steps": 8, "batch_samples": 64})
    cores = sorted(os.sched_getaffinity(0))
    held = []
    for cause in ("compute", "network", "straggler", "data"):
        with ExitStack() as stack:
            megabits = 20 if cause == "network" else 0
            fault = "slow_data" if cause == "data" else ""
            nodes = stack.enter_context(cluster(args.bin, folder / cause, 1, megabits, fault))
            for worker, core in zip(nodes.workers.values(), (cores[0], cores[-1]), strict=True):
                for thread in Path(f"/proc/{worker}/task").iterdir():
                    os.sched_setaffinity(int(thread.name), {core})
            for _ in range(4 if cause == "straggler" else 0):
                rival = stack.enter_context(running([sys.executable, "-c", "while True: pass"]))
                os.sched_setaffinity(rival.pid, {cores[-1]})
            job = nodes.train(spec)
        verdict = job.status["bottleneck"]["verdict"]
        named = cause != "straggler" or "node b" in verdict
        held.append(report(job.bottleneck() == cause and named, f"{cause}: {verdict}"))
    return all(held)


def measure_overlap(args: argparse.Namespace, folder: Path) -> bool:
    steps = 6

    def train(name: str, samples: int, megabits: int, fault: str, **precision: str) -> Job:
        training = {"steps": steps, "batch_samples": samples, "micro_batch_tokens": 3072}
        sharding = {"strategy": "no_shard"}
        spec = job_spec(
            folder, 128, 16, 2, training=training, precision=precision, sharding=sharding
        )
        with cluster(args.bin, folder / name, megabits=megabits, fault=fault) as nodes:
            return nodes.train(spec)

    def phase(job: Job, name: str) -> float:
        return job.total("phase_seconds_total", f'"{name}"') / steps

    serial = train("serial", 96, args.megabits, "no_overlap")
    overlapped = train("overlapped", 96, args.megabits, "")
    # Waits are compared, since the speed of the cores may differ between the runs.
    transfer = phase(serial, "network")
    saved = transfer - phase(overlapped, "network")
    # Backward has two of each three GEMMs, and lasts until the slower rank is done.
    backward = 2 / 3 * (phase(overlapped, "compute") + phase(overlapped, "straggler"))
    share = saved / min(transfer, backward)
    overlap_holds = report(
        share >= 0.7,
        f"at {args.megabits} Mbit/s a step takes {step_seconds(serial):.2f} s without overlap and "
        f"{step_seconds(overlapped):.2f} s with it, and waits {saved:.2f} s less: {share:.2f} of "
        f"the shorter of transfer ({transfer:.2f} s) and backward ({backward:.2f} s)",
    )
    # Few samples and a slower link, because the CPU is slow at emulating BF16 and FP8.
    slower = max(1, args.megabits // 5)
    bf16, fp8 = (
        step_seconds(train(name, 2, slower, "", compute="bf16", communication=name))
        for name in ("bf16", "fp8")
    )
    finding = f"at {slower} Mbit/s a step takes {bf16:.2f} s in BF16 and {fp8:.2f} s in FP8"
    return report(fp8 < bf16, finding) and overlap_holds


def peak_bytes(args: argparse.Namespace, nodes: Cluster, width: int, ranks: int) -> int:
    """Of the largest rank's process, from loading to export."""
    peak = 0

    def watch() -> None:
        nonlocal peak
        deadline = time.monotonic() + 30
        while (now := nodes.rank_peaks()) or (not peak and time.monotonic() < deadline):
            peak = max([peak, *now])
            time.sleep(0.02)

    data = {"synthetic": False, "train": [str(args.text)], "seq_len": 16}
    training = {"steps": 2, "batch_samples": 4, "micro_batch_tokens": 16}
    sharding = {"strategy": "full_shard"}
    spec = job_spec(nodes.folder, width, 24, ranks, data=data, training=training, sharding=sharding)
    nodes.train(spec, watch)
    return peak


def measure_memory(args: argparse.Namespace, folder: Path) -> bool:
    width = 384
    with cluster(args.bin, folder / "memory", slots=2) as nodes:
        alone, sharded = (peak_bytes(args, nodes, width, ranks) for ranks in (1, 4))
        # With next to no model, a process holds the program and its libraries.
        program = peak_bytes(args, nodes, 32, 4)
    # Four matrices, three gradients and two messages, each as large as the largest matrix.
    buffers = 9 * 4 * 6 * width * width
    ratio = (sharded - program - buffers) / (alone - program)
    return report(
        ratio <= 0.3,
        f"a rank's process peaks at {alone >> 20} MiB alone and {sharded >> 20} MiB as one of "
        f"four: {ratio:.3f} without the program's {program >> 20} MiB and "
        f"{buffers >> 20} MiB of buffers",
    )


PARTS = {
    "bytes": measure_bytes,
    "quality": measure_quality,
    "verdicts": measure_verdicts,
    "overlap": measure_overlap,
    "memory": measure_memory,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="default: all")
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the folder of octet")
    parser.add_argument("--text", type=Path, help="a text file; default: Octet's manual")
    parser.add_argument("--megabits", type=int, default=200, help="the link's rate for overlap")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"{', '.join(unknown)}: the parts are {', '.join(PARTS)}")
    args.bin = args.bin.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        if args.text is None:
            args.text = Path(scratch) / "manual.txt"
            pages = sorted(Path(__file__).resolve().parents[2].glob("docs/*.md"))
            args.text.write_text("".join(page.read_text() for page in pages))
        args.text = args.text.resolve()
        held = [PARTS[part](args, Path(scratch)) for part in args.parts or PARTS]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
