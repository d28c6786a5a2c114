"""Turn a model of transformers into torchao's FP8, whatever its family."""

from typing import Any

import torch
from experts import LinearExperts
from transformers.pytorch_utils import Conv1D


def use_linear_layers(model: Any) -> None:
    """Replaces what torchao passes over, GPT-2's Conv1D and experts, with nn.Linear."""
    for name, module in list(model.named_modules()):
        if isinstance(module, Conv1D):
            linear = torch.nn.Linear(*module.weight.shape, device="meta")
            linear.weight = torch.nn.Parameter(module.weight.detach().T.contiguous())
            linear.bias = module.bias
            model.set_submodule(name, linear)
        elif name.endswith(".experts"):
            model.set_submodule(name, LinearExperts(module))


def use_fp8(model: Any, emulate: bool, head: bool = False) -> None:
    """Converts the GEMMs that Octet does: none of adapters or gates, and the head only if asked."""
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    recipe = Float8LinearConfig(emulate=emulate, pad_inner_dim=True)
    kept = None if head else model.get_output_embeddings()
    convert_to_float8_training(
        model,
        config=recipe,
        module_filter_fn=lambda linear, name: (
            type(linear) is torch.nn.Linear
            and linear is not kept
            and ".lora_" not in name
            and "shared_expert_gate" not in name
        ),
    )
