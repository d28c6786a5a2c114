#!/usr/bin/env python3
"""Write tests/golden: a tiny model of each family and what transformers makes of it in ten steps.

    make_goldens.py [FOLDER] [--only FAMILY...]

Needs torch, torchao, transformers 5 and PyYAML. Each family's folder is a checkpoint with three
more files: train.jsonl, job.yaml (a spec that lacks only `output_dir`) and expected.json. The
models are built so that a mistake shows: attention is far from uniform, no norm is 1 and no bias 0,
and windows and RoPE scaling take effect within a sample.
"""

import argparse
import copy
import json
import math
import random
import re
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
import yaml
from experts import make_lopsided, routing, stored_names
from fp8_peer import use_fp8, use_linear_layers
from golden_families import FAMILIES, Family
from transformers import AutoConfig, AutoModelForCausalLM

STEPS = 10
BATCH_SAMPLES = 4
SEQ_LEN = 48
MASKED = -100
OPTIMIZER = {
    "learning_rate": 0.003,
    "beta1": 0.9,
    "beta2": 0.95,
    "epsilon": 1e-8,
    "weight_decay": 0.1,
    "max_grad_norm": 1.0,
}
SHARED_CONFIG = {
    "num_hidden_layers": 2,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": 2,
}

Row = dict[str, list[int]]


def write_checkpoint(family: Family, folder: Path) -> None:
    config = SHARED_CONFIG | family.config
    if family.wrapper:
        config = family.wrapper | {"text_config": config}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**copy.deepcopy(config)))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("gate_up_proj_bias"):
                # So that the clamps take effect.
                weight.normal_(std=5)
            elif name.endswith("A_log"):
                # So that some heads remember a whole sample.
                weight.uniform_(-4, 0)
            elif name.endswith("bias"):
                weight.normal_(std=0.3)
                if "c_attn" in name:
                    # Without RoPE the keys' bias has no gradient, so AdamW moves it by rounding
                    # noise. From zero, that does not show in the tensor's norm.
                    weight.view(3, -1)[1] = 0
            elif weight.dim() == 1:
                weight.uniform_(0.5, 1.5)
                if config["model_type"].startswith("qwen3_5") and "linear_attn" not in name:
                    # Qwen3.5 adds 1 to all but the gated norm's. With gains of 2, a change in the
                    # weights' last bit moves transformers' own gradient norm by 0.3% in ten steps.
                    weight -= 1
            else:
                gain = 1.5 if "q_proj" in name or "k_proj" in name else 1.0
                weight.normal_(std=gain / math.sqrt(weight.shape[-1]))
        if family.lopsided:
            make_lopsided(model)
    model.to(family.stored_as).save_pretrained(folder, max_shard_size=family.max_shard_size)


def make_rows(family: Family, rng: random.Random) -> list[Row]:
    """Low ids are common, so the padding ids occur and there is something to learn."""
    vocab_size = family.config["vocab_size"]
    odds = [1 / (3 + token) for token in range(vocab_size)]
    lengths = [SEQ_LEN, 2] + [rng.randint(5, SEQ_LEN) for _ in range(STEPS * BATCH_SAMPLES - 2)]
    lengths[2 : 2 + len(family.lengths)] = family.lengths
    rows = []
    for number, length in enumerate(lengths):
        ids = rng.choices(range(vocab_size), odds, k=length)
        row = {"input_ids": ids}
        if number == 0:
            ids[1:4] = [0, 2, vocab_size - 1]
        elif number % 3 == 2:
            prompt = rng.randint(1, length - 2)
            answer = [MASKED if rng.random() < 0.2 else token for token in ids[prompt:-1]]
            row["labels"] = [MASKED] * prompt + answer + ids[-1:]
        rows.append(row)
    return rows


def targets_of(row: Row) -> torch.Tensor:
    return torch.tensor(row.get("labels", row["input_ids"])[1:])


def logits_of(model: Any, row: Row) -> torch.Tensor:
    logits: torch.Tensor = model(input_ids=torch.tensor([row["input_ids"]])).logits[0]
    return logits


def token_losses(model: Any, row: Row) -> torch.Tensor:
    logits = logits_of(model, row)[:-1]
    return torch.nn.functional.cross_entropy(logits, targets_of(row), reduction="none")


def make_optimizer(model: Any, schedule: dict[str, Any]) -> tuple[Any, Any]:
    decays = {
        weight: weight.dim() > 1 and not name.endswith("bias")
        for name, weight in model.named_parameters()
    }
    optimizer = torch.optim.AdamW(
        [
            {"params": [weight for weight in decays if decays[weight]]},
            {"params": [weight for weight in decays if not decays[weight]], "weight_decay": 0.0},
        ],
        lr=OPTIMIZER["learning_rate"],
        betas=(OPTIMIZER["beta1"], OPTIMIZER["beta2"]),
        eps=OPTIMIZER["epsilon"],
        weight_decay=OPTIMIZER["weight_decay"],
    )
    name = schedule["schedule"].replace("constant", "constant_with_warmup")
    warmup = schedule.get("warmup_steps") or math.ceil(STEPS * schedule["warmup_ratio"])
    return optimizer, transformers.get_scheduler(name, optimizer, warmup, STEPS)


def train(folder: Path, rows: list[Row], family: Family) -> dict[str, Any]:
    # In evaluation mode, so without dropout.
    model: Any = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    rotary = getattr(model.base_model, "rotary_emb", None)
    expected: dict[str, Any] = {
        "parameters": sum(weight.numel() for weight in text_weights(model).values()),
        "rope_frequencies": rotary.inv_freq.tolist() if hasattr(rotary, "inv_freq") else None,
        "first_sample_token_losses": token_losses(model, rows[0]).tolist(),
        "first_sample_logits_last_position": logits_of(model, rows[0])[-1].tolist(),
        "initial_weight_norms": weight_norms(model),
        "bf16_and_fp8_gradient_errors": narrow_gradient_errors(folder, rows),
    }
    if family.lopsided:
        first = [row["input_ids"] for row in rows[:BATCH_SAMPLES]]
        counts = routing(model, first)[1][0]
        assert (counts[0], counts[-1]) == (sum(map(len, first)), 0), counts
    for name, weight in text_weights(model).items():
        weight.requires_grad_(not re.match(family.frozen_names, name))
    expected |= take_steps(model, rows, family.schedule, family.balance_weight)
    clips = min(expected["grad_norm"]) > OPTIMIZER["max_grad_norm"]
    assert family.freeze or clips, "clipping must take effect"
    return expected | {"final_weight_norms": weight_norms(model)}


def balance(model: Any, batch: list[Row]) -> tuple[torch.Tensor, dict[int, float]]:
    """The samples' balancing losses, weighted by their targets, and each layer's load."""
    losses, counts = routing(model, [row["input_ids"] for row in batch])
    targets = torch.stack([(targets_of(row) != MASKED).sum() for row in batch])
    load = {layer: (each.max() / each.double().mean()).item() for layer, each in counts.items()}
    return (losses * targets).sum() / targets.sum(), load


def take_steps(
    model: Any, rows: list[Row], schedule: dict[str, Any], balance_weight: float = 0
) -> dict[str, Any]:
    expected: dict[str, Any] = {}
    optimizer, scheduler = make_optimizer(model, schedule)
    for step in range(STEPS):
        batch = rows[step * BATCH_SAMPLES : (step + 1) * BATCH_SAMPLES]
        targets = sum(int((targets_of(row) != MASKED).sum()) for row in batch)
        loss = torch.cat([token_losses(model, row) for row in batch]).sum() / targets
        loss.backward()
        if hasattr(model.config, "num_experts"):
            balance_loss, load = balance(model, batch)
            (balance_weight * balance_loss).backward()
            expected.setdefault("balance_loss", []).append(balance_loss.item())
            expected.setdefault("expert_load", []).append(load)
        if step == 0:
            expected["first_step_gradients"] = gradient_probes(model)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), OPTIMIZER["max_grad_norm"])
        facts = {
            "loss": loss.item(),
            "grad_norm": norm.item(),
            "learning_rate": scheduler.get_last_lr()[0],
            "target_tokens": targets,
        }
        for key, value in facts.items():
            expected.setdefault(key, []).append(value)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    return expected


def narrow_gradient_errors(folder: Path, rows: list[Row]) -> list[float]:
    """How far the whole gradient is from FP32's, in PyTorch's BF16 and in torchao's FP8."""

    def gradient(dtype: torch.dtype, fp8: bool = False) -> torch.Tensor:
        model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        use_linear_layers(model)
        if fp8:
            use_fp8(model, emulate=True)
        weights = list(text_weights(model).values())
        losses = (token_losses(model, row).sum() for row in rows)
        parts = [torch.autograd.grad(loss, weights, materialize_grads=True) for loss in losses]
        return torch.stack([torch.cat([g.flatten().float() for g in p]) for p in parts]).sum(0)

    exact = gradient(torch.float32)
    narrow = [gradient(torch.bfloat16), gradient(torch.bfloat16, fp8=True)]
    return [((other - exact).norm() / exact.norm()).item() for other in narrow]


def text_weights(model: Any) -> dict[str, torch.Tensor]:
    """Under the names that the text model has on its own."""
    return {
        name.replace("model.language_model.", "model."): weight
        for name, weight in model.named_parameters()
        if "vision_tower" not in name and "multi_modal" not in name
    }


def probe(tensor: torch.Tensor) -> list[float]:
    """The norm, and the sum of x[i] cos(i)."""
    values = tensor.flatten().double()
    wave = torch.arange(len(values), dtype=torch.float64).cos()
    return [values.norm().item(), (values @ wave).item()]


def probes(model: Any, tensors: dict[str, torch.Tensor]) -> dict[str, list[float]]:
    """Under the checkpoint's names, and in nn.Linear's layout."""
    stored = stored_names(model, tensors)
    return {
        name: probe(each.mT if each.dim() == 3 or (".c_" in name and each.dim() == 2) else each)
        for name, each in stored.items()
    }


def gradient_probes(model: Any) -> dict[str, list[float]]:
    weights = text_weights(model).items()
    return probes(model, {name: each.grad for name, each in weights if each.grad is not None})


def weight_norms(model: Any) -> dict[str, float]:
    weights = stored_names(model, text_weights(model))
    return {name: weight.double().norm().item() for name, weight in weights.items()}


def job_spec(name: str, family: Family) -> dict[str, Any]:
    freeze = {"freeze": list(family.freeze)} if family.freeze else {}
    weight = family.balance_weight
    objective = {"objective": {"balance_weight": weight}} if weight else {}
    return {
        "name": f"golden-{name}",
        "model": {"path": "."},
        "data": {"train": ["train.jsonl"], "seq_len": SEQ_LEN, "shuffle": False},
        "training": {"steps": STEPS, "batch_samples": BATCH_SAMPLES} | freeze,
        "optimizer": OPTIMIZER | family.schedule,
        "precision": {"compute": "fp32"},
        "resources": {"device": "cpu"},
    } | objective


def write_rows(rows: list[Row], folder: Path) -> None:
    lines = [json.dumps(row, separators=(",", ":")) + "\n" for row in rows]
    (folder / "train.jsonl").write_text("".join(lines))


def read_rows(folder: Path) -> list[Row]:
    return [json.loads(line) for line in (folder / "train.jsonl").read_text().splitlines()]


def write_expected(expected: dict[str, Any], folder: Path) -> None:
    entries = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent / "../golden")
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    args = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    for seed, (name, family) in enumerate(FAMILIES.items()):
        if name not in args.only:
            continue
        folder = args.folder / name
        if (folder / "expected.json").exists():
            shutil.rmtree(folder)
        torch.manual_seed(seed)
        write_checkpoint(family, folder)
        rows = make_rows(family, random.Random(seed))
        write_rows(rows, folder)
        spec = job_spec(name, family)
        (folder / "job.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
        expected = train(folder, rows, family)
        write_expected(expected, folder)
        print(f"{name}: loss {expected['loss'][0]:.4f} to {expected['loss'][-1]:.4f}")


if __name__ == "__main__":
    main()
