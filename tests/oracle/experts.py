"""What the oracles need for models with experts, which transformers holds in 3-D tensors."""

import re
from typing import Any

import torch
from torch import nn


def stored_names(model: Any, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A model's weights or gradients under the names that its checkpoint has."""
    if model.config.model_type == "gpt_oss":
        return tensors
    is_mixtral = model.config.model_type == "mixtral"
    gate, up, down = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
    stored = {}
    for name, tensor in tensors.items():
        path = name.replace("mlp", "block_sparse_moe") if is_mixtral else name
        module, last = path.rsplit(".", 1)
        if not module.endswith(".experts"):
            stored[f"{module}.{last}"] = tensor
            continue
        projections = (down,) if last == "down_proj" else (gate, up)
        for number, expert in enumerate(tensor):
            for projection, part in zip(projections, expert.chunk(len(projections)), strict=True):
                stored[f"{module}.{number}.{projection}.weight"] = part
    return stored


def make_lopsided(model: Any) -> None:
    """Gives every token a large first value, for the first router to favour and to shun."""
    layer = model.model.layers[0]
    model.model.embed_tokens.weight[:, 0] = 8
    layer.post_attention_layernorm.weight[0] = 1
    router = layer.mlp.gate.weight
    router[:, 0] = 0
    router[[0, -1]] = 0
    router[0, 0], router[-1, 0] = 0.7, -0.7


def as_linear(fused: Any, projection: str) -> torch.Tensor:
    """The weights of all experts, each as outputs x inputs."""
    weights: torch.Tensor = getattr(fused, projection)
    return weights.mT if fused.is_transposed else weights


@torch.no_grad()
def fix_routing(model: Any) -> None:
    """Marks each token's experts in the first values of its embedding, which no layer changes."""
    config = model.config
    experts, per_token = model.model.layers[0].mlp.experts.num_experts, config.num_experts_per_tok
    embedding = model.model.embed_tokens.weight.normal_()
    # The marks then have half of a row's squares.
    mark = (config.hidden_size / per_token) ** 0.5
    chosen = torch.rand_like(embedding[:, :experts], dtype=torch.float32).topk(per_token).indices
    embedding[:, :experts].zero_().scatter_(1, chosen, mark)
    for layer in model.model.layers:
        for name, module in layer.named_modules():
            if name.endswith(("o_proj", "out_proj", "shared_expert.down_proj")):
                module.weight[:experts] = 0
        as_linear(layer.mlp.experts, "down_proj")[:, :experts] = 0
        router = layer.mlp.router if hasattr(layer.mlp, "router") else layer.mlp.gate
        router.weight.normal_(std=0.2 / config.hidden_size**0.5)
        router.weight.diagonal().add_(8 / mark)


@torch.no_grad()
def least_routing_margin(model: Any, samples: list[list[int]]) -> float:
    """The least gap between the logits of a token's last chosen expert and of the next."""
    per_token = model.config.num_experts_per_tok
    margins = []
    for ids in samples:
        output = model(torch.tensor([ids], device=model.device), output_router_logits=True)
        best = torch.cat(output.router_logits).topk(per_token + 1).values
        margins.append((best[:, -2] - best[:, -1]).min().item())
    return float(min(margins))


def routing(model: Any, samples: list[list[int]]) -> tuple[torch.Tensor, dict[int, torch.Tensor]]:
    """Each sample's balancing loss on its own, and by layer how many tokens each expert got."""
    outputs = [model(input_ids=torch.tensor([ids]), output_router_logits=True) for ids in samples]
    config = model.config
    layers = [
        int(name.split(".layers.")[1].split(".")[0])
        for name, _ in model.named_modules()
        if name.endswith(".experts")
    ]
    counts = {}
    for place, layer in enumerate(layers):
        logits = torch.cat([output.router_logits[place] for output in outputs])
        choices = logits.topk(config.num_experts_per_tok).indices
        counts[layer] = choices.flatten().bincount(minlength=config.num_experts)
    return torch.stack([output.aux_loss for output in outputs]), counts


class LinearExperts(nn.Module):
    """The same experts as nn.Linear modules, which torchao can convert."""

    def __init__(self, fused: Any) -> None:
        super().__init__()
        self.apply_gate = fused._apply_gate
        self.gate_up = self._linears(fused, "gate_up_proj")
        self.down = self._linears(fused, "down_proj")

    @staticmethod
    def _linears(fused: Any, projection: str) -> nn.ModuleList:
        linears = nn.ModuleList()
        for expert, weight in enumerate(as_linear(fused, projection)):
            linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
            linear.weight = nn.Parameter(
                weight.detach().clone(memory_format=torch.contiguous_format)
            )
            if fused.has_bias:
                linear.bias = nn.Parameter(
                    getattr(fused, f"{projection}_bias")[expert].detach().clone()
                )
            linears.append(linear)
        return linears

    def forward(
        self, x: torch.Tensor, choices: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        out = torch.zeros_like(x)
        for expert in choices.unique().tolist():
            rows, slots = torch.where(choices == expert)
            gated = self.apply_gate(self.gate_up[expert](x[rows]))
            result = self.down[expert](gated) * weights[rows, slots, None]
            out = out.index_add(0, rows, result.to(x.dtype))
        return out


def fused_again(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Stacks each LinearExperts' tensors under transformers' names, as outputs x inputs."""
    stacks: dict[str, list[torch.Tensor]] = {}
    others = {}
    for name, tensor in tensors.items():
        if match := re.fullmatch(r"(.*\.experts\.(?:gate_up|down))\.\d+\.(weight|bias)", name):
            suffix = "_proj" if match[2] == "weight" else "_proj_bias"
            stacks.setdefault(match[1] + suffix, []).append(tensor)
        else:
            others[name] = tensor
    return others | {name: torch.stack(stack) for name, stack in stacks.items()}
