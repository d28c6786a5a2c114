#!/usr/bin/env python3
"""Hold the error of Octet's gradients to twice PyTorch's in BF16, and twice torchao's in FP8.

    gradient_check.py CONFIG_FOLDER... --bin build/tests/bin [--layers 2] [--lora-rank 16]

Draws weights for each folder's config.json and one step of packed samples of uneven length. The
error of a tensor's gradient is its relative L2 distance from transformers' in FP32. Needs torch,
transformers 5 and torchao, and scratch space of six bytes a parameter. Exits 1 if a variant fails.
A sliding window or a LongRoPE threshold that no sample would pass is lowered until some do. With
--lora-rank, which needs peft, the gradients are those of adapters on all linear layers. In a model
with experts, the weights are drawn so that a token's id decides its experts by a wide margin.
Each --split, such as `tensor=2,pipeline=2`, trains on --ranks ranks that share the GPU, and also
fails if one of them takes more memory than `octet plan` says.
"""

import argparse
import gc
import itertools
import json
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from gradient_peers import Errors, Row, Tensors, errors_of, has_gradient, run_peers
from precision_variants import VARIANTS, peer_of
from safetensors import safe_open

sys.path.append(str(Path(__file__).parent / "../benchmarks"))
from gpu_meters import DeviceMemory

LIMIT = 2.0


def run_within_plan(command: list[Any], planned: int) -> None:
    meter, peak = DeviceMemory(), 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            peak = max(peak, meter.largest_share(process.pid))
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    print(f"a rank took {peak / 2**30:.2f} GiB of the {planned / 2**30:.2f} that were planned")
    if not 0 < peak <= planned:
        raise MemoryError


def train_split(job: Path, split: str, args: argparse.Namespace, folder: Path) -> Path:
    """Returns a checkpoint whose first moments are the gradients. Its two steps are the same."""
    settings = [f"sharding.{setting}" for setting in split.split(",")]
    settings += [f"optimizer.{name}=0" for name in ("learning_rate", "beta1", "max_grad_norm")]
    settings += ["precision.moments=fp32", "training.steps=2", f"resources.ranks={args.ranks}"]
    job_with = [job, *(f"--set={setting}" for setting in [*settings, f"output_dir={folder}"])]
    command = [args.octet, "run", *job_with, f"--test-ranks-per-gpu={args.ranks}"]
    if args.device == "cpu":
        subprocess.run(command, check=True)
    else:
        plan = subprocess.check_output(
            [args.octet, "plan", *job_with, f"--gpu={args.gpu}", "--json"]
        )
        run_within_plan(command, int(json.loads(plan)["device_bytes"]))
    return folder / "checkpoints/step-2"


def run_octet(
    variant: str,
    split: str,
    args: argparse.Namespace,
    scratch: Path,
    rows: list[Row],
    exact: Tensors,
) -> Errors | None:
    lengths = [len(row["input_ids"]) for row in rows]
    spec = {
        "output_dir": str(scratch / variant),
        "model": {"path": str(scratch / "model")},
        "data": {
            "train": [str(scratch / "train.jsonl")],
            "seq_len": max(lengths),
            "shuffle": False,
        },
        "training": {
            "steps": 1,
            "batch_samples": len(rows),
            "micro_batch_tokens": args.micro_batch_tokens or math.ceil(sum(lengths) / 128) * 128,
        },
        "precision": VARIANTS[variant],
        "resources": {"device": args.device},
    }
    if args.lora_rank:
        spec["adapter"] = {"path": str(scratch / "adapter")}
    job, output = scratch / f"{variant}.yaml", scratch / "gradients.safetensors"
    job.write_text(json.dumps(spec))
    try:
        checkpoint = [train_split(job, split, args, scratch / "run")] if split else []
        command = [args.bin.resolve() / "octet-gradients", job, output, *checkpoint]
        subprocess.run(command, check=True)
        with safe_open(output, "pt", device=args.device) as ours:
            if differing := set(filter(has_gradient, ours.keys())) ^ set(exact):
                print(f"{variant}: FAIL, tensors on one side only: {sorted(differing)[:5]}")
                return None
            return errors_of(ours.get_tensor, exact)
    except subprocess.CalledProcessError as error:
        print(f"{variant}: FAIL, {Path(error.cmd[0]).name} ended with status {error.returncode}")
        return None
    except MemoryError:
        print(f"{variant}: FAIL, not within the planned memory")
        return None
    finally:
        output.unlink(missing_ok=True)
        shutil.rmtree(scratch / "run", ignore_errors=True)


def report(variant: str, ours: Errors, peer: Errors) -> bool:
    ratios = {name: ours[name] / peer[name] for name in ours}
    worst = sorted(ratios, key=ratios.__getitem__, reverse=True)[:5]
    passed = ratios[worst[0]] <= LIMIT
    print(
        f"{variant}: {'pass' if passed else 'FAIL'}, worst ratio {ratios[worst[0]]:.2f} "
        f"({worst[0]}); medians: ratio {statistics.median(ratios.values()):.2f}, "
        f"ours {statistics.median(ours.values()):.3%}, peer {statistics.median(peer.values()):.3%}"
    )
    for name in worst:
        print(f"  {ratios[name]:6.2f}  ours {ours[name]:8.3%}  peer {peer[name]:8.3%}  {name}")
    return passed


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("config_folders", type=Path, nargs="+")
    parser.add_argument("--layers", type=int, help="keep at most this many")
    parser.add_argument("--lora-rank", type=int)
    parser.add_argument("--bin", type=Path, required=True, help="the folder of octet-gradients")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--split", nargs="+", default=[""], help="settings of `sharding`")
    parser.add_argument("--ranks", type=int, default=2, help="for --split")
    parser.add_argument("--octet", type=Path, default=Path("build/bin/octet"), help="for --split")
    parser.add_argument("--gpu", default="h100-80gb", help="for --split, as `octet plan` takes it")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tokens", type=int, default=4003, help="roughly, over all samples")
    parser.add_argument("--micro-batch-tokens", type=int, help="Octet's; default: the whole step")
    parser.add_argument("--scratch", type=Path, help="where the temporary folder goes")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not (args.bin / "octet-gradients").is_file():
        parser.error(f"{args.bin} has no octet-gradients")
    return args


def check_model(folder: Path, args: argparse.Namespace) -> list[str]:
    """Returns the variants that fail."""
    print(f"== {folder}", flush=True)
    started = time.monotonic()
    failed = []
    with tempfile.TemporaryDirectory(dir=args.scratch) as temporary:
        scratch = Path(temporary).resolve()
        rows, exact, peers = run_peers(folder, args, scratch)
        gc.collect()
        torch.cuda.empty_cache()
        for variant, split in itertools.product(args.variants, args.split):
            name = f"{variant} {split}".strip()
            if peer_of(variant) not in peers:
                print(f"{variant}: skipped, as torchao cannot run it at this vocabulary")
                continue
            print(f"[{time.monotonic() - started:.0f} s] running {name}", flush=True)
            ours = run_octet(variant, split, args, scratch, rows, exact)
            if ours is None or not report(name, ours, peers[peer_of(variant)]):
                failed.append(f"{folder.name} in {name}")
    return failed


def main() -> None:
    args = parse_arguments()
    transformers.logging.disable_progress_bar()
    failed = [name for folder in args.config_folders for name in check_model(folder, args)]
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
