#!/usr/bin/env python3
"""Hold each family, split in each dimension and in all together, to transformers in FP32.

    check_parallel.py [--bin build/bin] [--only FAMILY...]

The families are those of golden_families.py, but with five layers, and fifteen heads in three
groups, so that next to nothing divides evenly. Needs torch, transformers 5 and PyYAML. Exits 1 if a
loss, a gradient norm or an exported tensor differs.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
import yaml
from golden_families import FAMILIES, Family
from make_goldens import (
    OPTIMIZER,
    job_spec,
    make_rows,
    take_steps,
    text_weights,
    write_checkpoint,
    write_rows,
)
from transformers import AutoModelForCausalLM

LAYERS = 5
# Ranks, workers, and the spec's `sharding`.
SPLITS = [
    (4, 1, {"tensor": 4}),
    (4, 1, {"context": 4}),
    (3, 1, {"pipeline": 3}),
    (8, 2, {"tensor": 2, "context": 2, "pipeline": 2, "pipeline_chunks": 2}),
]
EXPERT_SPLITS = [(3, 1, {"expert": 3}), (8, 2, {"tensor": 2, "pipeline": 2, "expert": 4})]
BOUND = 1e-4


def uneven(family: Family) -> Family:
    config = family.config | {"num_hidden_layers": LAYERS}
    if kinds := config.get("layer_types"):
        config["layer_types"] = (kinds * LAYERS)[:LAYERS]
    if config["model_type"] == "gpt2":
        return replace(family, config=config | {"n_head": 5, "n_embd": 40})
    heads = config["num_attention_heads"]
    config.setdefault("head_dim", config["hidden_size"] // heads)
    config |= {"num_attention_heads": 15, "num_key_value_heads": 3, "hidden_size": 60}
    if "linear_num_key_heads" in config:
        config |= {"linear_num_key_heads": 5, "linear_num_value_heads": 10}
    if config["model_type"] == "phi3":
        config["hidden_size"] = 15 * config.pop("head_dim")
    return replace(family, config=config, lopsided=False)


def load(folder: Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def flat(model: Any) -> torch.Tensor:
    return torch.cat([weight.detach().flatten() for weight in text_weights(model).values()])


def check(name: str, folder: Path, programs: Path) -> bool:
    family = uneven(FAMILIES[name])
    write_checkpoint(family, folder)
    rows = make_rows(family, random.Random(0))
    write_rows(rows, folder)
    (folder / "job.yaml").write_text(yaml.safe_dump(job_spec(name, family)))
    model = load(folder)
    before = flat(model)
    expected = take_steps(model, rows, family.schedule, family.balance_weight)

    passed = True
    has_experts = "expert_load" in expected
    for number, (ranks, workers, sharding) in enumerate(SPLITS + has_experts * EXPERT_SPLITS):
        output = folder / f"run-{number}"
        settings = {f"sharding.{key}": value for key, value in sharding.items()}
        command = [programs / "octet", "run", folder / "job.yaml", f"--workers={workers}"]
        command += [f"--set=output_dir={output}", f"--set=resources.ranks={ranks}"]
        command += ["--set=training.micro_batch_tokens=64"]
        command += [f"--set={key}={value}" for key, value in settings.items()]
        subprocess.run(command, check=True, capture_output=True)
        steps = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
        gaps = {
            key: max(abs(a[key] / b - 1) for a, b in zip(steps, expected[key], strict=True))
            for key in ("loss", "grad_norm")
        }
        error = flat(load(output / "model")) - flat(model)
        gaps["update"] = (error.norm() / (flat(model) - before).norm()).item()
        holds = max(gaps.values()) <= BOUND
        passed &= holds
        figures = ", ".join(f"{key} {gap:.1e}" for key, gap in gaps.items())
        print(f"{'ok  ' if holds else 'FAIL'} {name} {sharding}: {figures}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [name for name, family in FAMILIES.items() if not family.freeze]
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the folder of octet")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    # A smaller one magnifies the rounding of gradients that nearly cancel.
    OPTIMIZER["epsilon"] = 1e-4
    with tempfile.TemporaryDirectory() as scratch:
        passed = [check(name, Path(scratch) / name, args.bin) for name in args.only]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
