#!/usr/bin/env python3
"""Measure what each precision costs in held-out loss, on branches of one run.

    paired_check.py CONFIG_FOLDER --sources /usr/lib [--bin build/bin] [--variants fp8-head ...]

Runs from scratch differ more by chance than FP8 should cost. So one trunk trains in BF16 for four
fifths of the steps, and each variant goes on from its checkpoint with the same data, while the
learning rate falls to zero. transformers judges each export in BF16, so that no variant is judged
by its own arithmetic. The text is the Python source under --sources. Exits 1 if a variant ends
over 0.25% above BF16, or if a spoilt recipe does not. Needs torch and transformers.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from precision_variants import TRAINING_VARIANTS
from source_corpus import write_corpus
from transformers import AutoConfig, AutoModelForCausalLM

BOUND = 0.0025
BASELINE = "bf16"
# It leaves most of FP8's range unused, so small values are lost.
SPOILT = "spoilt"
PRECISIONS = TRAINING_VARIANTS | {SPOILT: {"compute": "fp8", "fp8": {"margin": 15}}}


def train(name: str, changes: dict[str, Any], args: argparse.Namespace) -> Path:
    """Returns the output folder. `changes` are by the dotted names of the spec's fields."""
    output: Path = args.scratch / name
    spec = {
        "output_dir": str(output),
        "model": {"path": str(args.config_folder.resolve()), "from_scratch": True},
        "data": {"train": [str(args.scratch / "train.jsonl")], "seq_len": args.seq_len},
        "training": {"steps": args.steps, "batch_samples": args.batch_samples},
        "optimizer": {"learning_rate": 1e-3, "schedule": "wsd", "warmup_steps": args.steps // 20},
        "precision": PRECISIONS.get(name, PRECISIONS[BASELINE]),
        "memory": {"limit": args.memory_limit},
        "resources": {"device": args.device, "ranks": 1},
        "checkpoint": {"every_steps": 0},
    }
    job = output.with_suffix(".json")
    job.write_text(json.dumps(spec))
    overrides = [f"--set={field}={value}" for field, value in changes.items()]
    command = [args.bin / "octet", "run", job, *overrides]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{name} ended with status {result.returncode}:\n{result.stderr[-2000:]}")
    return output


@torch.no_grad()
def held_out_loss(output: Path, args: argparse.Namespace) -> float:
    model: Any = AutoModelForCausalLM.from_pretrained(output / "model", dtype=torch.bfloat16)
    model.to(args.device)
    with (args.scratch / "eval.jsonl").open() as file:
        rows = torch.tensor([json.loads(line)["input_ids"] for line in file], device=args.device)
    losses = (len(ids) * model(ids, labels=ids).loss for ids in rows.split(16))
    return float(sum(losses) / len(rows))


def check(args: argparse.Namespace) -> bool:
    rows = {"eval": args.eval_samples, "train": args.steps * args.batch_samples}
    write_corpus(
        args.sources,
        AutoConfig.from_pretrained(args.config_folder).vocab_size,
        args.seq_len,
        {args.scratch / f"{name}.jsonl": count for name, count in rows.items()},
    )
    fork = args.steps * 4 // 5
    level = {"optimizer.schedule": "constant", "checkpoint.every_steps": fork}
    trunk = train("trunk", level | {"training.steps": fork}, args)
    branch = {"resume_from": trunk / f"checkpoints/step-{fork}"}

    names = list(dict.fromkeys([BASELINE, *args.variants, SPOILT]))
    passed = True
    with ThreadPoolExecutor(args.jobs) as pool:
        outputs = pool.map(lambda name: train(name, branch, args), names)
        for name, output in zip(names, outputs, strict=True):
            loss = held_out_loss(output, args)
            if name == BASELINE:
                baseline = loss
            is_close = loss <= baseline * (1 + BOUND)
            passed &= is_close != (name == SPOILT)
            verdict = "within the bound" if is_close else "beyond the bound"
            print(f"{name:18} {loss:.5f} {loss / baseline - 1:+.3%} {verdict}", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("config_folder", type=Path)
    parser.add_argument("--sources", type=Path, nargs="+", required=True)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the folder of octet")
    parser.add_argument(
        "--variants", nargs="+", choices=TRAINING_VARIANTS, default=["fp8-bf16-storage", "fp8-head"]
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--jobs", type=int, default=1, help="branches at a time")
    parser.add_argument("--memory-limit", default="16GiB", help="of each run")
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--batch-samples", type=int, default=32)
    parser.add_argument("--eval-samples", type=int, default=1024)
    parser.add_argument("--seq-len", type=int, default=1024)
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        args.scratch = Path(folder)
        sys.exit(0 if check(args) else 1)


if __name__ == "__main__":
    main()
