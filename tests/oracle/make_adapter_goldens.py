#!/usr/bin/env python3
"""Write an adapter for each family of tests/golden, and what PEFT makes of it in ten steps.

    make_adapter_goldens.py [--only FAMILY...]

Needs what make_goldens.py needs, and peft. Each family gets a folder `lora` with an adapter as PEFT
saves it, whose B is not zero, and expected.json. The family's own job.yaml trains it, with
`adapter.path` set. The settings differ from family to family, so that each occurs.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from golden_families import FAMILIES, Family
from make_goldens import Row, probe, probes, read_rows, take_steps, text_weights, write_expected
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from transformers import AutoModelForCausalLM

GOLDEN = Path(__file__).parent / "../golden"
DEFAULTS = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear"}
SETTINGS: dict[str, dict[str, Any]] = {
    "gemma3": {"modules_to_save": ["embed_tokens"]},
    "gpt2": {"fan_in_fan_out": True, "modules_to_save": ["lm_head", "ln_f"]},
    "gpt_oss": {"target_modules": ["q_proj", "v_proj", "o_proj"]},
    "llama2": {"target_modules": ["q_proj", "v_proj"], "r": 9},
    "llama3": {"use_rslora": True, "r": 2},
    "llama_biased": {"target_modules": ["q_proj", "up_proj"], "modules_to_save": ["k_proj"]},
    "mistral": {"target_modules": r".*layers\.1\..*(k|o|down)_proj", "r": 8},
    "mixtral": {"target_modules": ["q_proj", "o_proj"]},
    "olmo2": {"target_modules": ["k_proj", "gate_proj"], "modules_to_save": ["norm"]},
    "phi3": {"target_modules": ["qkv_proj", "gate_up_proj"], "r": 1},
    "qwen3_5_moe": {"target_modules": ["in_proj_qkv", "in_proj_a", "q_proj", "shared_expert_gate"]},
    "qwen3_moe": {"target_modules": ["k_proj", "v_proj"]},
    "qwen3_yarn": {"target_modules": ["v_proj", "down_proj"], "layers_to_transform": [1]},
    "smollm2": {"r": 1, "modules_to_save": ["embed_tokens", "lm_head"]},
}


def load_base(folder: Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def write_adapter(base: Any, settings: dict[str, Any], folder: Path) -> None:
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", **DEFAULTS | settings))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.requires_grad and "lora_A" not in name and "vision" not in name:
                weight.add_(0.05 * torch.randn_like(weight))
    model.peft_config["default"].base_model_name_or_path = ".."
    shutil.rmtree(folder, ignore_errors=True)
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()


def train_adapter(base: Any, folder: Path, rows: list[Row], family: Family) -> dict[str, Any]:
    model = PeftModel.from_pretrained(base, folder, is_trainable=True)
    expected = take_steps(model, rows, family.schedule, family.balance_weight)
    tensors = get_peft_model_state_dict(model, save_embedding_layers=False)
    adapter = {name: probe(tensor) for name, tensor in tensors.items() if "vision" not in name}
    whole = model.merge_and_unload()
    merged = probes(whole, text_weights(whole))
    return {key: expected[key] for key in ("loss", "grad_norm")} | {
        "adapter": adapter,
        "merged": merged,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [name for name, family in FAMILIES.items() if not family.freeze]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    for name in args.only:
        torch.manual_seed(names.index(name))
        folder = GOLDEN / name
        write_adapter(load_base(folder), SETTINGS.get(name, {}), folder / "lora")
        expected = train_adapter(
            load_base(folder), folder / "lora", read_rows(folder), FAMILIES[name]
        )
        write_expected(expected, folder / "lora")
        print(f"{name}: loss {json.dumps(expected['loss'][::9])}")


if __name__ == "__main__":
    main()
