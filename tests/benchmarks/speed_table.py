#!/usr/bin/env python3
"""Measure the table of docs/performance.md on this machine's GPU, and print it as Markdown.

    speed_table.py [--bin build/bin] [--models FOLDER] [--peer] [PART...]

The models start from scratch, so only their config.json is read: from the Hub, or from
the folders in FOLDER that have the names below. With --peer, pytorch_step.py times PyTorch right
after each of Octet's runs. The parts are `dense`, `gemma`, `uneven` and `start`, which are the
default, and `head`, `long`, `small`, `experts`, `hybrid`, `bert`, `lora`, `large`, `dpo`, `session`
and `chats`. `session` needs Octet's Python package, and `chats` needs --chats and --tokenizer.
"""

import argparse
import json
import random
import string
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from timed_run import timed_run


@dataclass(frozen=True)
class Model:
    name: str
    hub_id: str
    step_tokens: int
    peer_micro_batch: int
    # Cuts the model short.
    layers: int | None = None
    seq_len: int = 2048
    fp8_head: bool = False


QWEN = Model("qwen2.5-1.5b", "Qwen/Qwen2.5-1.5B", 131_072, 8)
MISTRAL = Model("mistral-7b", "mistralai/Mistral-7B-v0.1", 65_536, 2)
GEMMAS = [
    Model("gemma-3-1b", "google/gemma-3-1b-pt", 65_536, 8),
    Model("gemma-3-27b", "google/gemma-3-27b-pt", 65_536, 4, layers=6),
]
LLAMA_1B = Model("llama-3.2-1b", "meta-llama/Llama-3.2-1B", 65_536, 1, seq_len=32_768)
SMOL = Model("smollm2-135m", "HuggingFaceTB/SmolLM2-135M", 262_144, 32)
QWEN_MOE = Model("qwen3-30b-a3b", "Qwen/Qwen3-30B-A3B", 65_536, 8, layers=8)
QWEN_HYBRID = Model("qwen3.5-9b", "Qwen/Qwen3.5-9B", 65_536, 2, layers=12)
BERT = Model("bert-base-uncased", "google-bert/bert-base-uncased", 65_536, 128, seq_len=512)
LLAMA = Model("llama-3.1-8b", "meta-llama/Llama-3.1-8B", 32_768, 4)
LORA_RANK = 16
LLAMA_70B = Model("llama-3.1-70b", "meta-llama/Llama-3.1-70B", 8192, 1, seq_len=4096)
PHI = Model("phi-3-mini-128k", "microsoft/Phi-3-mini-128k-instruct", 32_768, 4)
# Each base with its `memory.limit`, and the format of the peer that it is compared with.
BASES = [
    (LLAMA, "auto", None, "fp8"),
    (LLAMA, "bf16", None, "bf16"),
    (LLAMA, "nf4", "9.2GiB", None),
    (LLAMA, "nf4", "7.5GiB", None),
]
LARGE_BASES = [(LLAMA_70B, "nf4", None, None), (PHI, "int8", "12GiB", None)]
STEP_TOKENS_OF_OBJECTIVES = 32_768
PEER_VARIANTS = {"fp8": "compiled-fp8", "bf16": "compiled"}


def job(args: argparse.Namespace, model: Model, compute: str) -> dict[str, Any]:
    """Only the storage formats are named. For FP8, that it is chosen is part of the test."""
    path = str(args.models.resolve() / model.name) if args.models else model.hub_id
    if model.layers:
        config = json.loads((Path(path) / "config.json").read_text())
        text = config.get("text_config", config)
        text["num_hidden_layers"] = model.layers
        if "layer_types" in text:
            del text["layer_types"][model.layers :]
        path = args.scratch
        (Path(path) / "config.json").write_text(json.dumps(config))
    storage = dict.fromkeys(["weights", "gradients", "moments"], "bf16")
    head = {"fp8": {"head": True}} if model.fp8_head else {}
    return {
        "model": {"path": path, "from_scratch": True},
        "data": {"synthetic": True, "seq_len": model.seq_len},
        "training": {"batch_tokens": model.step_tokens},
        "precision": storage | {"compute": "auto" if compute == "fp8" else compute} | head,
        "resources": {"device": "cuda", "ranks": 1},
    }


def peer_speed(args: argparse.Namespace, model: Model, compute: str) -> float:
    command: list[Any] = [Path(__file__).with_name("pytorch_step.py"), args.models / model.name]
    command += [f"--seq-len={model.seq_len}"]
    command += [f"--variant={PEER_VARIANTS[compute]}", f"--steps={args.steps}"]
    command += [f"--micro-batch={model.peer_micro_batch}", f"--tokens-per-step={model.step_tokens}"]
    command += [f"--layers={model.layers}"] if model.layers else []
    command += [f"--lora-rank={LORA_RANK}"] if model is LLAMA else []
    peer = subprocess.run(
        [sys.executable, *command], stdout=subprocess.PIPE, text=True, check=False
    )
    if peer.returncode:
        sys.exit(f"PyTorch failed on {model.name}. It had printed: {peer.stdout}")
    return float(json.loads(peer.stdout.splitlines()[-1])["tokens_per_s"])


def full_samples(args: argparse.Namespace, model: Model, compute: str, formats: list[str]) -> str:
    """`formats` are those that PyTorch is timed in."""
    run = timed_run(args.bin / "octet", job(args, model, compute), args.steps)
    if (chosen := run.resolved_spec["precision"]["compute"]) != compute:
        sys.exit(f"auto chose {chosen} for {model.name}")
    speed = run.per_second("tokens")
    micro_batch = run.resolved_spec["training"]["micro_batch_tokens"]
    work = f"{model.name}, {compute}{' with the head' if model.fp8_head else ''}"
    row = f"| {work} | {speed:,.0f} tokens/s, {micro_batch:,} a micro-batch, "
    row += f"{run.memory()} |"
    if not args.peer:
        return row + " | |"
    peers = {c: peer_speed(args, model, c) for c in formats}
    listed = ", ".join(f"{peer:,.0f} (`{PEER_VARIANTS[c]}`)" for c, peer in peers.items())
    return f"{row} {listed} | {speed / max(peers.values()):.3f} |"


def adapters(
    args: argparse.Namespace, model: Model, base: str, limit: str | None, peer: str | None
) -> str:
    spec = job(args, model, "auto") | {
        "adapter": {"rank": LORA_RANK, "base": base},
        "precision": {},
        "memory": {"limit": limit},
    }
    run = timed_run(args.bin / "octet", spec, args.steps)
    speed = run.per_second("tokens")
    work = f"{model.name}, LoRA over {run.resolved_spec['adapter']['base']}"
    row = f"| {work}{f' in {limit}' if limit else ''} | {speed:,.0f} tokens/s, "
    row += f"{run.memory()} |"
    if not (args.peer and peer):
        return row + " | |"
    theirs = peer_speed(args, model, peer)
    return f"{row} {theirs:,.0f} (`{PEER_VARIANTS[peer]}`) | {speed / theirs:.3f} |"


def uneven_samples(args: argparse.Namespace) -> str:
    rng = random.Random(0)
    # A log-normal spread with a mean of 500.
    lengths = [min(2600, max(2, round(rng.lognormvariate(5.985, 0.7)))) for _ in range(2048)]
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as data:
        for length in lengths:
            print(json.dumps({"input_ids": rng.choices(range(32000), k=length)}), file=data)
        data.flush()
        spec = job(args, MISTRAL, "fp8") | {
            "data": {"train": [data.name], "seq_len": 2600},
            "training": {"batch_samples": 128},
        }
        run = timed_run(args.bin / "octet", spec, 2 * args.steps)
    padding = run.total("padding_tokens") / (run.total("tokens") + run.total("padding_tokens"))
    return (
        f"| {MISTRAL.name}, fp8, samples of {run.total('tokens') / run.total('samples'):.0f} "
        f"tokens on average and {max(lengths):,} at most | {run.per_second('samples'):.1f} "
        f"samples/s, {padding:.1%} padding, {run.memory()} | | |"
    )


def chats(args: argparse.Namespace, model: Model) -> str:
    """With every default. Steps 41 to 70 are timed, by when most shapes have been seen."""
    spec = job(args, model, "auto") | {
        "data": {"train": [str(args.chats.resolve())]},
        "training": {},
        "precision": {},
    }
    spec["model"]["tokenizer"] = str(args.tokenizer.resolve())
    run = timed_run(args.bin / "octet", spec, 30, warm_up=40)
    speed = f"{run.per_second('tokens'):,.0f} tokens/s, {run.total('tokens') / 30:,.0f} a step"
    return f"| {model.name}, {args.chats.name} | {speed}, {run.memory()} | | |"


def preferences(args: argparse.Namespace) -> str:
    """Each side of a pair is as long as a sample of the ordinary job, and nearly all answer."""
    spec = job(args, QWEN, "fp8")
    spec["training"]["batch_tokens"] = STEP_TOKENS_OF_OBJECTIVES
    ordinary = timed_run(args.bin / "octet", spec, 2 * args.steps).per_second("tokens")
    rng = random.Random(0)
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as data:
        for _ in range(32):
            sides = ("".join(rng.choices(string.ascii_letters, k=QWEN.seq_len - 8)) for _ in "ab")
            row = dict(zip(["chosen", "rejected"], sides, strict=True), prompt="Answer:")
            print(json.dumps(row), file=data)
        data.flush()
        spec["model"]["tokenizer"] = "bytes"
        spec["data"] = {"train": [data.name], "seq_len": QWEN.seq_len}
        spec["objective"] = {"kind": "dpo"}
        speed = timed_run(args.bin / "octet", spec, 2 * args.steps).per_second("tokens")
    return share_row("DPO", speed, ordinary)


def session(args: argparse.Namespace) -> str:
    from timed_session import session_speed

    spec = job(args, QWEN, "fp8")
    spec["training"]["batch_tokens"] = STEP_TOKENS_OF_OBJECTIVES
    ordinary = timed_run(args.bin / "octet", spec, 2 * args.steps).per_second("tokens")
    return share_row("a session", session_speed(args.bin, spec, 2 * args.steps), ordinary)


def share_row(work: str, speed: float, ordinary: float) -> str:
    share = f"{speed / ordinary:.1%} of an ordinary job's {ordinary:,.0f}"
    return f"| {QWEN.name}, fp8, {work} | {speed:,.0f} tokens/s, {share} | | |"


def start_up(args: argparse.Namespace) -> str:
    """Runs twice, since the first run on a card also times cuBLASLt's algorithms."""
    runs = [timed_run(args.bin / "octet", job(args, QWEN, "fp8"), 1) for _ in range(2)]
    seconds = runs[-1].start_up_seconds()
    return f"| {QWEN.name}, from `octet run` to training, second run | {seconds:.1f} s | | |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["dense", "gemma", "uneven", "start"])
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the folder of octet")
    parser.add_argument("--models", type=Path)
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--chats", type=Path, help="a file of short chats, such as Alpaca's")
    parser.add_argument("--tokenizer", type=Path, help="a folder, with a chat template")
    parser.add_argument("--steps", type=int, default=3, help="timed steps of each run")
    args = parser.parse_args()
    if not args.models and (args.peer or {"gemma", "experts", "hybrid"} & set(args.parts)):
        parser.error("--peer and the parts gemma, experts and hybrid need --models")
    if "chats" in args.parts and not (args.chats and args.tokenizer):
        parser.error("the part chats needs --chats and --tokenizer")

    print("| Work | Octet | PyTorch | Ratio |\n|---|---|---|---|")
    whole_models = {
        "dense": [(model, each, [each]) for each in PEER_VARIANTS for model in [MISTRAL, QWEN]],
        # Gemma's widths are such that PyTorch may be faster without FP8.
        "gemma": [(model, "fp8", ["fp8", "bf16"]) for model in GEMMAS],
        "head": [(replace(QWEN, fp8_head=True), "fp8", ["fp8"])],
        "long": [(LLAMA_1B, "fp8", ["fp8"])],
        "small": [(SMOL, "bf16", ["bf16"])],
        "experts": [(QWEN_MOE, "fp8", ["bf16"])],
        "hybrid": [(QWEN_HYBRID, "fp8", ["fp8"])],
        "bert": [(BERT, "fp8", ["bf16"])],
    }
    with tempfile.TemporaryDirectory() as args.scratch:
        for part, jobs in whole_models.items():
            for work in jobs if part in args.parts else []:
                print(full_samples(args, *work), flush=True)
    for part, bases in [("lora", BASES), ("large", LARGE_BASES)]:
        for base in bases if part in args.parts else []:
            print(adapters(args, *base), flush=True)
    for model in [QWEN, MISTRAL] if "chats" in args.parts else []:
        print(chats(args, model), flush=True)
    single = {"uneven": uneven_samples, "dpo": preferences, "session": session, "start": start_up}
    for part, row in single.items():
        if part in args.parts:
            print(row(args), flush=True)


if __name__ == "__main__":
    main()
