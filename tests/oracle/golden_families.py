"""The tiny models that make_goldens.py writes, one for each folder of tests/golden."""

from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Family:
    config: dict[str, Any]
    stored_as: torch.dtype
    schedule: dict[str, Any]
    max_shard_size: str = "1GB"
    # Sample lengths that must occur.
    lengths: tuple[int, ...] = ()
    # The job's `training.freeze`, and the same as a regular expression over PyTorch's names.
    freeze: tuple[str, ...] = ()
    frozen_names: str = "^$"
    # The rest of a multimodal config, which has `config` as its text model.
    wrapper: dict[str, Any] | None = None
    # The job's `objective.balance_weight`.
    balance_weight: float = 0
    # In the first layer, the first expert gets every token and the last none.
    lopsided: bool = False


GEMMA3 = {
    "model_type": "gemma3_text",
    "vocab_size": 127,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "query_pre_attn_scalar": 56,
    "sliding_window": 9,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "rms_norm_eps": 1e-2,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 5000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    },
}

# Odd shapes catch swapped sizes: a prime vocabulary, grouped heads whose widths do not add up to
# the hidden size, a large epsilon, and biases on. A family's place is its seed: add at the end.
QWEN3_5 = {
    "vocab_size": 109,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 24,
    "rms_norm_eps": 1e-2,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 7,
    "rope_parameters": {"rope_theta": 100.0, "mrope_section": [1, 1, 1], "mrope_interleaved": True},
}

FAMILIES = {
    "llama2": Family(
        {
            "model_type": "llama",
            "vocab_size": 97,
            "hidden_size": 32,
            "intermediate_size": 80,
            "num_attention_heads": 2,
            "rms_norm_eps": 1e-5,
            "pad_token_id": 0,
        },
        torch.float16,
        {"schedule": "cosine", "warmup_steps": 2},
    ),
    "llama3": Family(
        {
            "model_type": "llama",
            "vocab_size": 101,
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "rms_norm_eps": 1e-5,
            "eos_token_id": [2, 3],
            # One wave is kept, two are blended and five are slowed.
            "rope_parameters": {
                "rope_type": "llama3",
                "rope_theta": 500.0,
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 32,
            },
        },
        torch.bfloat16,
        {"schedule": "linear", "warmup_steps": 3},
        max_shard_size="60KB",
    ),
    "smollm2": Family(
        {
            "model_type": "llama",
            "vocab_size": 99,
            "hidden_size": 64,
            "intermediate_size": 80,
            "num_attention_heads": 4,
            "num_key_value_heads": 1,
            "rms_norm_eps": 1e-5,
            "tie_word_embeddings": True,
            "pad_token_id": 2,
            "rope_parameters": {"rope_type": "default", "rope_theta": 100000.0},
        },
        torch.bfloat16,
        {"schedule": "constant", "warmup_steps": 2},
    ),
    "mistral": Family(
        {
            "model_type": "mistral",
            "vocab_size": 103,
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 16,
            "sliding_window": 11,
            "rms_norm_eps": 1e-2,
        },
        torch.float32,
        {"schedule": "cosine", "warmup_ratio": 0.25},
    ),
    "qwen2": Family(
        {
            "model_type": "qwen2",
            "vocab_size": 107,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1000000.0},
        },
        torch.float32,
        {"schedule": "linear", "warmup_steps": 1},
    ),
    "qwen3": Family(
        {
            "model_type": "qwen3",
            "vocab_size": 109,
            "hidden_size": 48,
            "intermediate_size": 64,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 32,
            "rms_norm_eps": 1e-2,
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1000000.0},
        },
        torch.bfloat16,
        {"schedule": "cosine", "warmup_steps": 1},
    ),
    "phi3": Family(
        {
            "model_type": "phi3",
            "vocab_size": 113,
            "hidden_size": 96,
            "intermediate_size": 32,
            "num_attention_heads": 1,
            "sliding_window": 17,
            "pad_token_id": 2,
            "original_max_position_embeddings": 24,
            "rope_parameters": {
                "rope_type": "longrope",
                "rope_theta": 10000.0,
                "short_factor": [1 + pair / 16 for pair in range(48)],
                "long_factor": [1.5 + pair for pair in range(48)],
            },
        },
        torch.bfloat16,
        {"schedule": "linear", "warmup_steps": 2},
        lengths=(24, 25),
    ),
    "gpt2": Family(
        {
            "model_type": "gpt2",
            "vocab_size": 89,
            "n_embd": 32,
            "n_head": 2,
            "pad_token_id": 0,
        },
        torch.float32,
        {"schedule": "cosine", "warmup_steps": 2},
    ),
    "llama_biased": Family(
        {
            "model_type": "llama",
            "vocab_size": 83,
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "attention_bias": True,
        },
        torch.bfloat16,
        {"schedule": "constant", "warmup_steps": 1},
    ),
    "gemma3": Family(GEMMA3, torch.bfloat16, {"schedule": "cosine", "warmup_steps": 2}),
    "gemma3_multimodal": Family(
        GEMMA3 | {"hidden_size": 32, "num_attention_heads": 2, "attention_bias": True},
        torch.bfloat16,
        {"schedule": "linear", "warmup_steps": 1},
        wrapper={
            "model_type": "gemma3",
            "mm_tokens_per_image": 1,
            "vision_config": {
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
                "image_size": 4,
                "patch_size": 2,
                "vision_use_head": False,
            },
        },
    ),
    "phi4": Family(
        {
            "model_type": "phi3",
            "vocab_size": 79,
            "hidden_size": 96,
            "intermediate_size": 32,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "tie_word_embeddings": True,
            "pad_token_id": 2,
            "original_max_position_embeddings": 24,
            # 32 of a head's 48 values turn.
            "rope_parameters": {
                "rope_type": "longrope",
                "rope_theta": 10000.0,
                "partial_rotary_factor": 0.67,
                "short_factor": [1 + pair / 16 for pair in range(16)],
                "long_factor": [1.5 + pair for pair in range(16)],
            },
        },
        torch.bfloat16,
        {"schedule": "linear", "warmup_steps": 2},
        lengths=(24, 25),
    ),
    "qwen3_yarn": Family(
        {
            "model_type": "qwen3",
            "vocab_size": 73,
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 32,
            "attention_bias": True,
            "use_sliding_window": True,
            "sliding_window": 7,
            "max_window_layers": 1,
            # Waves are kept, blended and slowed.
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 300.0,
                "factor": 2.0,
                "beta_fast": 3.0,
                "original_max_position_embeddings": 32,
            },
        },
        torch.bfloat16,
        {"schedule": "cosine", "warmup_steps": 1},
    ),
    "llama_mlp_bias": Family(
        {
            "model_type": "llama",
            "vocab_size": 71,
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_attention_heads": 2,
            "mlp_bias": True,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 100.0,
                "factor": 4.0,
                "truncate": False,
                "mscale": 2.0,
                "mscale_all_dim": 0.5,
                "original_max_position_embeddings": 16,
            },
        },
        torch.bfloat16,
        {"schedule": "constant", "warmup_steps": 1},
    ),
    "frozen_half": Family(
        {
            "model_type": "qwen2",
            "vocab_size": 67,
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_hidden_layers": 4,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
        },
        torch.bfloat16,
        {"schedule": "cosine", "warmup_steps": 1},
        freeze=("embed_tokens", "model.layers.[01]"),
        frozen_names=r"model\.(embed_tokens|layers\.0|layers\.1)\.",
    ),
    "frozen_parts": Family(
        GEMMA3 | {"hidden_size": 32, "num_attention_heads": 2},
        torch.bfloat16,
        {"schedule": "linear", "warmup_steps": 1},
        freeze=("lm_head", "k_proj", "layers.1.mlp.up_proj", "layers.2.mlp", "q_norm", "input_*"),
        frozen_names=r".*(embed_tokens|k_proj|1\.mlp\.up_proj|2\.mlp\.|q_norm|input_layernorm)",
    ),
    "olmo2": Family(
        {
            "model_type": "olmo2",
            "vocab_size": 61,
            "hidden_size": 48,
            "intermediate_size": 80,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 16,
            "attention_bias": True,
            "rms_norm_eps": 1e-2,
            "rope_parameters": {"rope_type": "default", "rope_theta": 500000.0},
        },
        torch.bfloat16,
        {"schedule": "cosine", "warmup_steps": 2},
    ),
    "qwen3_moe": Family(
        {
            "model_type": "qwen3_moe",
            "vocab_size": 103,
            "hidden_size": 32,
            "intermediate_size": 48,
            "moe_intermediate_size": 20,
            "num_hidden_layers": 3,
            "mlp_only_layers": [1],
            "num_experts": 7,
            "num_experts_per_tok": 3,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "use_sliding_window": True,
            "sliding_window": 13,
        },
        torch.bfloat16,
        {"schedule": "linear", "warmup_steps": 1},
        balance_weight=0.5,
    ),
    "mixtral": Family(
        {
            "model_type": "mixtral",
            "vocab_size": 101,
            "hidden_size": 32,
            "intermediate_size": 24,
            "num_local_experts": 5,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
        },
        torch.bfloat16,
        {"schedule": "cosine", "warmup_steps": 1},
        # Without it, rounding noise is the only gradient of an idle expert's row in the router.
        balance_weight=0.05,
        lopsided=True,
    ),
    "gpt_oss": Family(
        {
            "model_type": "gpt_oss",
            "vocab_size": 107,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_local_experts": 5,
            "num_experts_per_tok": 3,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "head_dim": 16,
            "sliding_window": 7,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 150.0,
                "factor": 4.0,
                "original_max_position_embeddings": 16,
                "truncate": False,
            },
        },
        torch.bfloat16,
        {"schedule": "linear", "warmup_steps": 1},
        balance_weight=0.1,
    ),
    "qwen3_5": Family(
        {"model_type": "qwen3_5_text", "intermediate_size": 40} | QWEN3_5,
        torch.bfloat16,
        {"schedule": "linear", "warmup_steps": 1},
    ),
    "qwen3_5_moe": Family(
        {
            "model_type": "qwen3_5_moe_text",
            "num_experts": 5,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 12,
            "shared_expert_intermediate_size": 20,
            "attention_bias": True,
        }
        | QWEN3_5,
        torch.bfloat16,
        {"schedule": "cosine", "warmup_steps": 1},
        balance_weight=0.1,
    ),
}
