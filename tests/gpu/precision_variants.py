"""The precision settings that the accuracy checks cover, each as a job spec's `precision`."""

from typing import Any

_FP32_STATE = {"weights": "fp32", "gradients": "fp32", "moments": "fp32"}
_BF16_STATE = {"weights": "bf16", "gradients": "bf16", "moments": "bf16"}

VARIANTS: dict[str, dict[str, Any]] = {
    "bf16": {"compute": "bf16", **_FP32_STATE},
    "bf16-storage": {"compute": "bf16", **_BF16_STATE},
    "fp8-current": {"compute": "fp8", "fp8": {"scaling": "current"}, **_FP32_STATE},
    "fp8-delayed": {"compute": "fp8", "fp8": {"scaling": "delayed"}, **_FP32_STATE},
    "fp8-e4m3": {"compute": "fp8", "fp8": {"format": "e4m3"}, **_FP32_STATE},
    "fp8-bf16-storage": {"compute": "fp8", **_BF16_STATE},
    "fp8-fp32-weights": {"compute": "fp8", **_BF16_STATE, "weights": "fp32"},
    "fp8-glu": {"compute": "fp8", "fp8": {"glu_inputs": "fp8"}, **_BF16_STATE},
    "fp8-head": {"compute": "fp8", "fp8": {"head": True}, **_BF16_STATE},
}

# These differ in how state is stored and the loss is scaled, which only training shows.
TRAINING_VARIANTS: dict[str, dict[str, Any]] = VARIANTS | {
    "fp16": {"compute": "fp16", **_FP32_STATE},
    "int8": {"compute": "bf16", **_FP32_STATE, "moments": "int8"},
    **{level: {"level": level} for level in ["o1", "o2", "o3"]},
}


def peer_of(variant: str) -> str:
    """PyTorch's format that has the same GEMMs in FP8: bf16, fp8 or fp8-head."""
    return variant if variant == "fp8-head" else str(VARIANTS[variant]["compute"])
