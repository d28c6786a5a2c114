#!/usr/bin/env python3
"""Train a model from scratch in several precisions, and compare the final held-out losses.

    convergence_check.py CONFIG_FOLDER --tokenizer FOLDER --bin build/bin --sources /usr/lib \\
        --runs bf16:1 bf16:2 bf16:3 fp8-delayed:1 --jobs 4

The text is the Python source under --sources, split by file and seen once. A run is VARIANT:SEED,
perhaps with :MICRO_BATCH_TOKENS after it; runs of one seed share their initial weights and order.
A variant passes if its gap from `bf16` at the same seed is within --bound, or within the range of
three or more `bf16` seeds. Results accumulate in --results, and a run that is there is not
repeated. Needs `tokenizers`. Exits 1 if a run breaks or a gap fails.
"""

import argparse
import hashlib
import json
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice
from pathlib import Path
from typing import Any

from precision_variants import TRAINING_VARIANTS
from tokenizers import Tokenizer

sys.path.append(str(Path(__file__).parent / "../testing"))
from observe import read_steps

BASELINE = "bf16"
# No single file, such as a generated table, may weigh much in the held-out loss.
MAX_DOCUMENT_CHARACTERS = 150_000


def documents(sources: list[Path]) -> Iterator[str]:
    """Distinct files, in an order that does not depend on the run's seed."""
    paths = [path for source in sources for path in sorted(source.rglob("*.py"))]
    random.Random(0).shuffle(paths)
    seen = set()
    for path in paths:
        try:
            text = path.read_text(encoding="utf-8")[:MAX_DOCUMENT_CHARACTERS]
        except (OSError, UnicodeDecodeError):
            continue
        if text.strip() and text not in seen:
            seen.add(text)
            yield text


def counted(texts: Iterator[str], tokenizer_folder: Path) -> Iterator[tuple[str, int]]:
    tokenizer = Tokenizer.from_file(str(tokenizer_folder / "tokenizer.json"))
    while batch := list(islice(texts, 512)):
        yield from zip(batch, map(len, tokenizer.encode_batch_fast(batch)), strict=True)


def write_corpus(args: argparse.Namespace, scratch: Path) -> str:
    """Writes eval.jsonl and train.jsonl, and returns a hash of both."""
    texts = counted(documents(args.sources), args.tokenizer)
    digest = hashlib.sha256()
    for name, wanted in [("eval", args.eval_tokens), ("train", args.tokens)]:
        tokens = 0
        with (scratch / f"{name}.jsonl").open("wb") as file:
            for text, count in texts:
                line = json.dumps({"text": text}).encode() + b"\n"
                file.write(line)
                digest.update(line)
                tokens += count
                if tokens >= wanted:
                    break
            else:
                sys.exit(f"--sources give {tokens:,} of {wanted:,} {name} tokens; add folders")
        print(f"{name}: {tokens:,} tokens", flush=True)
    return digest.hexdigest()


def job_spec(run: str, args: argparse.Namespace, scratch: Path, output: Path) -> dict[str, Any]:
    variant, seed, tokens, *_ = [*run.split(":"), args.micro_batch_tokens]
    return {
        "output_dir": str(output),
        "model": {
            "path": str(args.config_folder.resolve()),
            "from_scratch": True,
            "tokenizer": str(args.tokenizer.resolve()),
        },
        "data": {
            "train": [str(scratch / "train.jsonl")],
            "eval": [str(scratch / "eval.jsonl")],
            "seq_len": args.seq_len,
        },
        "training": {
            "epochs": 1,
            "batch_tokens": args.batch_tokens,
            "micro_batch_tokens": int(tokens),
            "seed": int(seed),
        },
        "optimizer": {
            "learning_rate": args.learning_rate,
            "schedule": "linear",
            "warmup_ratio": 0.1,
            "beta2": 0.95,
            "weight_decay": 0.1,
        },
        "precision": TRAINING_VARIANTS[variant],
        "resources": {"device": args.device},
        "checkpoint": {"every_steps": 0},
        "eval": {"every_steps": 0, "max_tokens": 2 * args.eval_tokens},
    }


def run_job(spec: dict[str, Any], args: argparse.Namespace, scratch: Path) -> list[dict[str, Any]]:
    """Returns the lines of metrics.jsonl, or none if the job failed."""
    output = Path(spec["output_dir"])
    job = output.with_suffix(".yaml")
    job.write_text(json.dumps(spec))
    result = subprocess.run(
        [args.bin.resolve() / "octet", "run", job],
        env={"OCTET_CACHE": str(scratch / "cache"), **os.environ},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        print(f"{job} ended with status {result.returncode}:\n{result.stdout[-2000:]}", flush=True)
        return []
    return read_steps(output)


def exported_loss(spec: dict[str, Any], args: argparse.Namespace, scratch: Path) -> float | None:
    """The held-out loss of the run's export in BF16, which is how the model will be used."""
    output = Path(spec["output_dir"])
    changes = {
        "output_dir": str(output / "again"),
        "model": {"path": str(output / "model")},
        "training": {"steps": 1, "batch_samples": 8, "micro_batch_tokens": args.micro_batch_tokens},
        "optimizer": {"learning_rate": 0},
        "precision": TRAINING_VARIANTS[BASELINE],
    }
    steps = run_job(spec | changes, args, scratch)
    return steps[-1]["eval_loss"] if steps else None


def train(run: str, args: argparse.Namespace, scratch: Path) -> dict[str, Any] | None:
    output = scratch / run.replace(":", "-")
    spec = job_spec(run, args, scratch, output)
    started = time.monotonic()
    if not (steps := run_job(spec, args, scratch)):
        return None
    log = args.results.with_name(f"{args.results.stem}-{output.name}.jsonl")
    shutil.copy(output / "metrics.jsonl", log)
    is_baseline = run.startswith(f"{BASELINE}:")
    export = {} if is_baseline else {"exported_loss": exported_loss(spec, args, scratch)}
    shutil.rmtree(output)
    eval_loss = steps[-1].get("eval_loss")
    if eval_loss is None or not math.isfinite(eval_loss):
        print(f"{run} ended without a finite held-out loss", flush=True)
        return None
    return {
        "eval_loss": eval_loss,
        **export,
        "steps": len(steps),
        "tokens": sum(step["tokens"] for step in steps),
        "skipped_steps": sum(step["skipped"] for step in steps),
        "seconds": round(time.monotonic() - started, 1),
    }


def report(runs: dict[str, Any], bound: float) -> bool:
    losses = {run: result["eval_loss"] for run, result in runs.items()}
    seeds = [loss for run, loss in losses.items() if run.startswith(f"{BASELINE}:")]
    seed_range = max(seeds) - min(seeds) if len(seeds) >= 3 else 0.0
    passed = True
    for run, loss in sorted(losses.items()):
        variant, seed, *_ = run.split(":")
        baseline = losses.get(f"{BASELINE}:{seed}")
        if variant == BASELINE:
            verdict = "baseline"
        elif baseline is None:
            verdict = f"not judged until {BASELINE}:{seed} has run"
        else:
            close = abs(loss - baseline) <= max(bound * baseline, seed_range)
            passed &= close
            verdict = f"gap {loss / baseline - 1:+.2%}, {'pass' if close else 'FAIL'}"
        print(f"{run:24} held-out loss {loss:.4f}  {verdict}")
    if len(seeds) >= 3:
        share = seed_range * len(seeds) / sum(seeds)
        print(f"range of {len(seeds)} {BASELINE} seeds: {seed_range:.4f} ({share:.2%})")
    return passed


def run_name(text: str) -> str:
    variant, *numbers = text.split(":")
    is_sound = len(numbers) in (1, 2) and all(number.isdigit() for number in numbers)
    if variant not in TRAINING_VARIANTS or not is_sound:
        names = ", ".join(TRAINING_VARIANTS)
        raise argparse.ArgumentTypeError(f"write VARIANT:SEED[:TOKENS], with one of {names}")
    return ":".join([variant, *(str(int(number)) for number in numbers)])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("config_folder", type=Path)
    parser.add_argument("--tokenizer", type=Path, required=True, help="has tokenizer.json")
    parser.add_argument("--bin", type=Path, required=True, help="the folder of octet")
    parser.add_argument("--sources", type=Path, nargs="+", required=True)
    parser.add_argument("--runs", type=run_name, nargs="+", default=["bf16:1", "fp8-delayed:1"])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--results", type=Path, default=Path("runs/convergence.json"))
    parser.add_argument("--bound", type=float, default=0.01, help="as a share of the baseline")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tokens", type=int, default=30_000_000)
    parser.add_argument("--eval-tokens", type=int, default=500_000)
    parser.add_argument("--seq-len", type=int, default=2048)
    parser.add_argument("--batch-tokens", type=int, default=32768)
    parser.add_argument("--micro-batch-tokens", type=int, default=16384)
    parser.add_argument("--learning-rate", type=float, default=6e-4)
    parser.add_argument("--scratch", type=Path, help="where the temporary folder goes")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    args.results.parent.mkdir(parents=True, exist_ok=True)
    complete = True
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        scratch = Path(folder).resolve()
        inputs = [args.config_folder / "config.json", args.tokenizer / "tokenizer.json"]
        setup = {
            **{path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in inputs},
            **{key: getattr(args, key) for key in ["seq_len", "batch_tokens", "learning_rate"]},
            "corpus": write_corpus(args, scratch),
        }
        results: dict[str, Any] = {"setup": setup, "runs": {}}
        if args.results.exists():
            results = json.loads(args.results.read_text())
        if differing := [key for key in setup if setup[key] != results["setup"].get(key)]:
            sys.exit(f"{args.results} has another {', '.join(differing)}; name other --results")

        waiting = [run for run in dict.fromkeys(args.runs) if run not in results["runs"]]
        with ThreadPoolExecutor(args.jobs) as pool:
            futures = {pool.submit(train, run, args, scratch): run for run in waiting}
            for future in as_completed(futures):
                if (result := future.result()) is None:
                    complete = False
                    continue
                results["runs"][futures[future]] = result
                args.results.write_text(json.dumps(results, indent=2) + "\n")
                print(futures[future], json.dumps(result), flush=True)
    sys.exit(0 if report(results["runs"], args.bound) and complete else 1)


if __name__ == "__main__":
    main()
