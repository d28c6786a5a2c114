#!/usr/bin/env python3
"""Load an exported model in transformers 4 or 5, and print its mean loss on a JSONL of input_ids.

    check_export.py EXPORT --source ORIGINAL --data train.jsonl

Fails if a tensor is missing, unexpected or of another shape, or if the RoPE frequencies that
transformers derives from the export are not those that the source's config.json asks for.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM


def frequencies_of(model: Any) -> list[float]:
    """With the factor that RoPE scales by. Empty for learned positions."""
    rotary = getattr(model.base_model, "rotary_emb", None)
    return [*rotary.inv_freq.tolist(), rotary.attention_scaling] if rotary else []


def source_frequencies(source: Path) -> list[float]:
    """Spells the settings out, because transformers 4 would pass over `rope_parameters`."""
    settings = json.loads((source / "config.json").read_text())
    rope = settings.pop("rope_parameters", None)
    if rope and not settings.get("rope_scaling"):
        settings["rope_theta"] = rope.pop("rope_theta", settings.get("rope_theta", 10000.0))
        settings["rope_scaling"] = rope
    settings |= {"num_hidden_layers": 1, "vocab_size": 16, "intermediate_size": 16}
    settings |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
    settings.pop("layer_types", None)
    return frequencies_of(AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings)))


@torch.no_grad()
def mean_loss(model: Any, data: Path) -> tuple[float, int]:
    total, count = 0.0, 0
    for line in data.read_text().splitlines():
        row = json.loads(line)
        targets = torch.tensor(row.get("labels", row["input_ids"])[1:])
        logits = model(input_ids=torch.tensor([row["input_ids"]])).logits[0, :-1]
        total += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
        count += int((targets != -100).sum())
    return total / count, count


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("export", type=Path)
    parser.add_argument("--source", type=Path, required=True, help="the model that was trained")
    parser.add_argument("--data", type=Path, required=True)
    args = parser.parse_args()

    dtype_key = "torch_dtype" if transformers.__version__.startswith("4.") else "dtype"
    options: dict[str, Any] = {dtype_key: torch.float32, "output_loading_info": True}
    model, report = AutoModelForCausalLM.from_pretrained(args.export, **options)
    if faults := {kind: names for kind, names in report.items() if names}:
        sys.exit(f"{args.export} does not load cleanly: {faults}")
    if frequencies_of(model) != source_frequencies(args.source):
        sys.exit(f"{args.export} has other RoPE settings than {args.source}")
    loss, targets = mean_loss(model, args.data)
    version = transformers.__version__
    print(json.dumps({"transformers": version, "loss": loss, "target_tokens": targets}))


if __name__ == "__main__":
    main()
