#!/usr/bin/env python3
"""Time a step in FP32 on the CPU, in Octet and then in eager PyTorch, on all the cores.

cpu_step.py CONFIG_FOLDER [--bin build/bin]
"""

import argparse
import os
import time
from pathlib import Path

import torch
from timed_run import WARM_UP_STEPS, timed_run
from transformers import AutoConfig, AutoModelForCausalLM


def pytorch_seconds(args: argparse.Namespace) -> float:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    config = AutoConfig.from_pretrained(args.config_folder, use_cache=False)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    seconds = []
    for _ in range(WARM_UP_STEPS + args.steps):
        begin = time.perf_counter()
        tokens = torch.randint(config.vocab_size, (args.samples, args.seq_len))
        model(input_ids=tokens, labels=tokens).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - begin)
    return sum(seconds[WARM_UP_STEPS:]) / len(seconds[WARM_UP_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("config_folder", type=Path)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the folder of octet")
    parser.add_argument("--samples", type=int, default=2)
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--steps", type=int, default=2, help="timed steps")
    args = parser.parse_args()
    spec = {
        "model": {"path": str(args.config_folder.resolve()), "from_scratch": True},
        "data": {"synthetic": True, "seq_len": args.seq_len},
        "training": {"batch_samples": args.samples},
        "precision": {"compute": "fp32"},
    }
    run = timed_run(args.bin / "octet", spec, args.steps)
    print(f"Octet: {run.total('seconds') / len(run.steps):.2f} s a step", flush=True)
    print(f"PyTorch: {pytorch_seconds(args):.2f} s a step")


if __name__ == "__main__":
    main()
