#!/usr/bin/env python3
"""Write tests/worker/checkpoint/mxfp4: the golden gpt-oss with random experts in MXFP4.

Needs what make_goldens.py needs, and accelerate. expected.json has the experts as transformers
dequantises them.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from make_goldens import probes, write_expected
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, Mxfp4Config

SOURCE = Path(__file__).parent / "../golden/gpt_oss"
FOLDER = Path(__file__).parent / "../worker/checkpoint/mxfp4"
BLOCK = 32


def main() -> None:
    torch.manual_seed(0)
    tensors = load_file(SOURCE / "model.safetensors")
    names = [name for name, tensor in tensors.items() if tensor.dim() == 3]
    for name in names:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = (experts, outputs, inputs // BLOCK)
        tensors[f"{name}_blocks"] = torch.randint(256, (*blocks, BLOCK // 2), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(119, 125, blocks, dtype=torch.uint8)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    save_file(tensors, FOLDER / "model.safetensors")
    config = json.loads((SOURCE / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4"}
    (FOLDER / "config.json").write_text(json.dumps(config, indent=2) + "\n")

    options: Any = Mxfp4Config(dequantize=True)
    model = AutoModelForCausalLM.from_pretrained(FOLDER, quantization_config=options)
    write_expected(probes(model, {name: model.get_parameter(name) for name in names}), FOLDER)


if __name__ == "__main__":
    main()
