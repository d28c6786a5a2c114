#!/usr/bin/env python3
"""Time training in PyTorch on one GPU, as the peer of speed_table.py, and print JSON.

    pytorch_step.py CONFIG_FOLDER --variant compiled-fp8 --micro-batch 8 --tokens-per-step 131072

It trains transformers' model from random BF16 weights on random tokens, with cuDNN's attention,
clipping and fused AdamW. Each layer and the loss go through torch.compile. `compiled-fp8` needs
torchao, and --lora-rank needs peft. A model with linear attention needs flash-linear-attention, and
the run fails unless a profile shows its kernels.
"""

import argparse
import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

# The share of its positions that a masked LM predicts.
MASK_SHARE = 0.15


class Peer:
    def __init__(self, args: argparse.Namespace) -> None:
        config: Any = AutoConfig.from_pretrained(args.config_folder).get_text_config()
        config.update({"num_hidden_layers": args.layers or config.num_hidden_layers})
        kinds = getattr(config, "layer_types", None) or []
        self.has_linear_attention = "linear_attention" in kinds
        if self.has_linear_attention:
            # Under torch.compile, transformers takes slow code of its own although it has this.
            kernels = importlib.import_module("fla.ops.gated_delta_rule")
            family: Any = importlib.import_module("transformers.models.qwen3_5.modeling_qwen3_5")
            family.torch_chunk_gated_delta_rule = kernels.chunk_gated_delta_rule
        self.is_masked_lm = config.model_type == "bert"
        options = {"dtype": torch.bfloat16, "attn_implementation": "sdpa"}
        if hasattr(config, "num_experts_per_tok"):
            options["experts_implementation"] = "grouped_mm"
        if self.is_masked_lm:
            # Octet does not apply it either.
            config.attention_probs_dropout_prob = 0
        kind: Any = AutoModelForMaskedLM if self.is_masked_lm else AutoModelForCausalLM
        with torch.device("cuda"):
            self.model = kind.from_config(config, **options).train()
        body = self.model.base_model
        self.head = self.model.cls if self.is_masked_lm else self.model.lm_head
        layers = body.encoder.layer if self.is_masked_lm else body.layers
        if args.lora_rank:
            import peft

            adapters = peft.LoraConfig(r=args.lora_rank, target_modules="all-linear")
            peft.inject_adapter_in_model(adapters, self.model)
        if args.variant == "compiled-fp8":
            from torchao import float8

            # Adapters and the gates of linear attention are too narrow to gain.
            float8.convert_to_float8_training(
                layers, module_filter_fn=lambda linear, _: min(linear.weight.shape) >= 128
            )
        for layer in layers:
            layer.compile()
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(self.weights, lr=1e-5, fused=True)

    @torch.compile
    def loss(self, hidden: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return cross_entropy(self.head(hidden).float(), targets)

    def step(self, micro_batches: int, samples: int, length: int) -> None:
        vocabulary = self.model.config.vocab_size
        for _ in range(micro_batches):
            ids = torch.randint(vocabulary, (samples, length), device="cuda")
            hidden = self.model.base_model(ids, use_cache=False).last_hidden_state
            # As in Octet, the head takes only the positions that have a target.
            if self.is_masked_lm:
                hidden = hidden[:, : round(MASK_SHARE * length)]
            rows = hidden.flatten(end_dim=1)
            targets = torch.randint(vocabulary, (len(rows),), device="cuda")
            (self.loss(rows, targets) / micro_batches).backward()
        torch.nn.utils.clip_grad_norm_(self.weights, max_norm=1)
        self.optimizer.step()
        self.optimizer.zero_grad()
        torch.cuda.synchronize()

    def check_linear_attention(self, samples: int, length: int) -> None:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self.step(1, samples, length)
        kernels = " ".join(event.key for event in profile.key_averages())
        if not all(f"chunk_gated_delta_rule_{way}_kernel" in kernels for way in ("fwd", "bwd")):
            sys.exit("the profile shows none of flash-linear-attention's kernels")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("config_folder", type=Path)
    parser.add_argument("--variant", choices=["compiled", "compiled-fp8"], required=True)
    parser.add_argument("--micro-batch", type=int, required=True, help="in samples")
    parser.add_argument("--tokens-per-step", type=int, required=True)
    parser.add_argument("--seq-len", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=3, help="timed, after one that is not")
    parser.add_argument("--layers", type=int, help="keep this many")
    parser.add_argument("--lora-rank", type=int, help="train only adapters, on all linear layers")
    args = parser.parse_args()
    tokens = args.micro_batch * args.seq_len
    if args.tokens_per_step % tokens:
        parser.error(f"--tokens-per-step is not a multiple of a micro-batch's {tokens} tokens")

    peer = Peer(args)
    ends = []
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], set_priority=True):
        for _ in range(1 + args.steps):
            peer.step(args.tokens_per_step // tokens, args.micro_batch, args.seq_len)
            ends.append(time.monotonic())
        speed = args.steps * args.tokens_per_step / (ends[-1] - ends[0])
        result = {"tokens_per_s": speed, "peak_bytes": torch.cuda.max_memory_allocated()}
        print(json.dumps(result), flush=True)
        if peer.has_linear_attention:
            peer.check_linear_attention(args.micro_batch, args.seq_len)


if __name__ == "__main__":
    main()
