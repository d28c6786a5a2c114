"""PyTorch's side of the gradient check: a model, samples, and the gradients in each format."""

import argparse
import copy
import json
import math
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from precision_variants import peer_of
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

sys.path.append(str(Path(__file__).parent / "../oracle"))
from experts import fix_routing, fused_again, least_routing_margin, stored_names
from fp8_peer import use_fp8, use_linear_layers

MASKED = -100
LEAST_ROUTING_MARGIN = 0.3
# Each sample's share of the step's tokens.
SHARES = (0.313, 0.004, 0.127, 0.229, 0.016, 0.071, 0.199, 0.041)

Row = dict[str, list[int]]
Tensors = dict[str, torch.Tensor]
Errors = dict[str, float]


def is_masked_lm(config: Any) -> bool:
    return bool(config.model_type == "bert")


def has_experts(config: Any) -> bool:
    return hasattr(config, "num_experts_per_tok")


def has_linear_attention(config: Any) -> bool:
    return "linear_attention" in (getattr(config, "layer_types", None) or [])


def has_gradient(name: str) -> bool:
    """Without RoPE, the keys' bias adds the same to all of a query's scores."""
    return not name.endswith("attention.self.key.bias")


def targets_of(row: Row, config: Any) -> list[int]:
    return row["labels"] if is_masked_lm(config) else [*row["labels"][1:], MASKED]


def make_rows(config: Any, tokens: int, rng: random.Random) -> list[Row]:
    """Ids are log-uniform, so that common ones repeat within a step as they do in text."""
    rows = []
    for number, share in enumerate(SHARES):
        length = min(max(3, round(share * tokens)), config.max_position_embeddings)
        ids = [int(config.vocab_size ** rng.random()) for _ in range(length)]
        prompt = length // 3 if number % 2 else 0
        rows.append({"input_ids": ids, "labels": [MASKED] * prompt + ids[prompt:]})
    return rows


def short_rope_length(config: Any) -> float:
    rope = getattr(config, "rope_parameters", None) or {}
    longrope = rope.get("rope_type") == "longrope"
    return float(rope["original_max_position_embeddings"]) if longrope else math.inf


def fit_config(config: Any, layers: int | None, longest: int) -> None:
    vars(config).pop("quantization_config", None)
    if is_masked_lm(config):
        config.hidden_dropout_prob = 0
    if layers is not None:
        config.num_hidden_layers = min(layers, config.num_hidden_layers)
        if getattr(config, "layer_types", None):
            # The last layer that is kept is a global one, if the model has both kinds.
            kinds = set(config.layer_types)
            config.layer_types = config.layer_types[:layers]
            if len(kinds) > 1:
                config.layer_types[-1] = "full_attention"
    if (getattr(config, "sliding_window", None) or 0) >= longest:
        config.sliding_window = longest // 2
        print(f"the window is lowered to {config.sliding_window}")
    if longest <= short_rope_length(config) < math.inf:
        config.original_max_position_embeddings = length = longest * 2 // 3
        config.rope_parameters["original_max_position_embeddings"] = length
        print(f"LongRoPE's threshold is lowered to {length}")


def build_model(config: Any, dtype: torch.dtype, attention: str, device: str) -> Any:
    """Builds in `dtype` from the start: a later cast would round the RoPE frequencies too."""
    with torch.device(device):
        options = {"dtype": dtype, "attn_implementation": attention}
        # In evaluation mode, so without dropout.
        kind: Any = AutoModelForMaskedLM if is_masked_lm(config) else AutoModelForCausalLM
        return kind.from_config(copy.deepcopy(config), **options).eval()


@torch.no_grad()
def perturb_vectors(model: Any) -> None:
    """Norms of 1 and biases of 0 would hide an op that forgets them."""
    for name, weight in model.named_parameters():
        # As in a trained model, some heads' states last for a few tokens and some for hundreds.
        if name.endswith("dt_bias"):
            weight.uniform_(-8, -2)
        elif weight.dim() == 1:
            weight += 0.1 * torch.randn_like(weight)


def add_adapters(models: list[Any], rank: int, folder: Path) -> None:
    """Gives all the same adapters, whose B is not zero, and saves those."""
    from peft import LoraConfig, get_peft_model

    targets = [
        name
        for name, module in models[0].named_modules()
        if isinstance(module, torch.nn.Linear)
        and module is not models[0].get_output_embeddings()
        and ".experts." not in name
    ]
    first, *others = (
        get_peft_model(each, LoraConfig(r=rank, lora_alpha=rank, target_modules=targets))
        for each in models
    )
    weights = {name: weight for name, weight in first.named_parameters() if ".lora_" in name}
    with torch.no_grad():
        for name, weight in weights.items():
            if ".lora_B" in name:
                weight.normal_(std=0.02)
    first.save_pretrained(folder)
    for other in others:
        other.load_state_dict(weights, strict=False)


def loss_sum(model: Any, rows: list[Row]) -> torch.Tensor:
    """Runs the samples as one sequence, padded to what FP8 GEMMs need."""
    length = sum(len(row["input_ids"]) for row in rows)
    padding = [{"input_ids": [0], "labels": [MASKED]}] * (-length % 16)
    columns = [
        (token, target, position, sample)
        for sample, row in enumerate(rows + padding)
        for position, (token, target) in enumerate(
            zip(row["input_ids"], targets_of(row, model.config), strict=True)
        )
    ]
    ids, targets, positions, samples = torch.tensor(columns, device=model.device).T.contiguous()
    distance = positions[:, None] - positions[None, :]
    seen = (samples[:, None] == samples[None, :]) & ((distance >= 0) | is_masked_lm(model.config))
    window = getattr(model.config, "sliding_window", None) or length
    masks: dict[str, torch.Tensor | None] = {
        layer_type: torch.where(visible, 0.0, -math.inf).to(model.dtype)[None, None]
        for layer_type, visible in [
            ("full_attention", seen),
            ("sliding_attention", seen & (distance < window)),
        ]
    }
    masks["linear_attention"] = None
    mask = masks if getattr(model.config, "layer_types", None) else masks["sliding_attention"]
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        output = model(
            ids[None], attention_mask=mask, position_ids=positions[None], use_cache=False
        )
    return torch.nn.functional.cross_entropy(output.logits[0].float(), targets, reduction="sum")


def take_gradients(name: str, model: Any, micro_batches: list[list[Row]]) -> Tensors:
    rows = [row for batch in micro_batches for row in batch]
    targets = sum(label != MASKED for row in rows for label in targets_of(row, model.config))
    total = 0.0
    for batch in micro_batches:
        loss = loss_sum(model, batch) / targets
        loss.backward()
        total += loss.item()
    print(f"{name}: loss {total:.5f} over {targets} targets", flush=True)
    # Octet holds an adapter's B transposed.
    gradients = {
        name.replace(".default.", "."): weight.grad.T if ".lora_B" in name else weight.grad
        for name, weight in model.named_parameters()
        if weight.requires_grad and has_gradient(name)
    }
    model.zero_grad()
    return stored_names(model, fused_again(gradients))


def errors_of(gradient: Callable[[str], torch.Tensor], exact: Tensors) -> Errors:
    errors = {}
    for name, reference in exact.items():
        difference = gradient(name).float().view_as(reference) - reference
        error = (difference.norm() / reference.norm()).item()
        errors[name] = math.inf if math.isnan(error) else error
    return errors


def run_peers(
    folder: Path, args: argparse.Namespace, scratch: Path
) -> tuple[list[Row], Tensors, dict[str, Errors]]:
    """Returns the samples, the exact gradients, and the peer's errors for each compute format."""
    torch.manual_seed(args.seed)
    config = AutoConfig.from_pretrained(folder).get_text_config()
    rows = make_rows(config, args.tokens, random.Random(args.seed))
    fit_config(config, args.layers, max(len(row["input_ids"]) for row in rows))
    # Only the plain attention has sinks.
    attention = "eager" if config.model_type == "gpt_oss" else "sdpa"
    model = build_model(config, torch.bfloat16, attention, args.device)
    perturb_vectors(model)
    if has_experts(config):
        fix_routing(model)
        margin = least_routing_margin(model, [row["input_ids"] for row in rows])
        print(f"the logit of a chosen expert leads the others' by at least {margin:.2f}")
        if margin < LEAST_ROUTING_MARGIN:
            sys.exit("rounding could change the routing; try another --seed")
    model.save_pretrained(scratch / "model")
    (scratch / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    # Plain GEMMs throughout, and a sample at a time so that the attention matrices stay small.
    torch.set_float32_matmul_precision("highest")
    wide = build_model(config, torch.float32, "eager", args.device)
    wide.load_state_dict(model.state_dict())
    use_linear_layers(wide)
    use_linear_layers(model)
    if args.lora_rank:
        add_adapters([wide, model], args.lora_rank, scratch / "adapter")
    exact = take_gradients("PyTorch FP32", wide, [[row] for row in rows])
    del wide

    # transformers chooses LongRoPE's factors by the longest sample of a batch.
    short = [row for row in rows if len(row["input_ids"]) <= short_rope_length(config)]
    batches = [batch for batch in (short, [row for row in rows if row not in short]) if batch]
    # Its linear attention would carry a state from one packed sample to the next.
    if has_linear_attention(config):
        batches = [[row] for row in rows]
    peers = {"bf16": errors_of(take_gradients("PyTorch BF16", model, batches).__getitem__, exact)}
    for name in ["fp8", "fp8-head"]:
        # torchao's GEMMs take only such widths.
        fits = name != "fp8-head" or config.vocab_size % 16 == 0
        if fits and name in map(peer_of, args.variants):
            use_fp8(model, emulate=args.device == "cpu", head=name == "fp8-head")
            gradients = take_gradients(f"torchao {name}", model, batches)
            peers[name] = errors_of(gradients.__getitem__, exact)
    for name, errors in peers.items():
        if not all(0 < error < math.inf for error in errors.values()):
            sys.exit(f"the {name} peer's errors are no yardstick: some are zero or not finite")
    return rows, exact, peers
