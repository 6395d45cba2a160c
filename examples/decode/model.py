"""Greedy decoding with a model shaped like Qwen3, from weights named as transformers names them."""

from typing import NamedTuple

import decode_kernels as kernels
import torch

import tilecc


class Shape(NamedTuple):
    """The defaults are those of Qwen3-1.7B."""

    vocabulary: int = 151936
    hidden: int = 2048
    inner: int = 6144
    layers: int = 28
    heads: int = 16
    groups: int = 8  # heads of keys and values
    width: int = 128
    theta: float = 1e6


def pack_layer(shape, weights, number):
    """A layer's weights as its kernels take them."""

    def get(name):
        return weights[f"model.layers.{number}.{name}.weight"]

    heads = [get(f"self_attn.{kind}_proj").view(shape.groups, -1, shape.hidden) for kind in "qkv"]
    query_gain, key_gain = get("self_attn.q_norm"), get("self_attn.k_norm")
    return {
        "attention_gain": get("input_layernorm"),
        "heads": torch.cat(heads, 1).flatten(0, 1),
        "head_gains": torch.stack([query_gain] * (shape.heads // shape.groups) + [key_gain] * 2),
        "out": get("self_attn.o_proj"),
        "mlp_gain": get("post_attention_layernorm"),
        "gate_up": torch.stack([get("mlp.gate_proj"), get("mlp.up_proj")], 1).flatten(0, 1),
        "down": get("mlp.down_proj"),
    }


def turns(shape, capacity):
    """For each position, the rotation's cosines, and its sines with the sign that each half of a head takes."""
    angles = torch.arange(capacity)[:, None] * shape.theta ** -(torch.arange(0, shape.width, 2) / shape.width)
    return torch.stack([angles.cos(), angles.cos(), -angles.sin(), angles.sin()], 1).view(capacity, 2, shape.width)


class Decoder:
    """`now` holds the token to read and its position, which must stay below `capacity`, a multiple of `chunk`."""

    def __init__(self, shape, weights, capacity=1024, chunk=64, overlap=True):
        vocabulary, hidden, inner, layers, heads, groups, width, _ = shape
        queries, chunks = heads // groups, capacity // chunk
        self.table, self.gain = weights["model.embed_tokens.weight"], weights["model.norm.weight"]
        self.layers = [pack_layer(shape, weights, number) for number in range(layers)]
        with self.table.device:
            self.now, self.turns = torch.zeros(2, dtype=torch.int32), turns(shape, capacity)
            self.caches = torch.zeros(layers, 2, groups, capacity, width, dtype=torch.bfloat16)
            self.x, self.inner, self.logits = torch.zeros(hidden), torch.zeros(inner), torch.zeros(vocabulary)
            self.heads, self.attended = torch.zeros(groups, queries + 2, width), torch.zeros(groups, queries, width)
            self.partial = (
                torch.zeros(groups, 2, width, dtype=torch.bfloat16),
                torch.zeros(groups, queries, chunks, width),
                torch.zeros(groups, queries, chunks),
            )

        def build(function):
            return tilecc.compile(function, pass_configs={"pdl" if overlap else "disable_pdl": True})

        # A step's first kernel overlaps nothing, so that all which earlier steps wrote is constant for the rest.
        self.embed = tilecc.compile(kernels.embed(vocabulary, hidden))
        self.project_heads = build(kernels.norm_project(self.heads.numel(), hidden))
        self.attend = build(kernels.attend(groups, queries, width, capacity, chunk))
        self.merge = build(kernels.merge(groups, queries, width, capacity, chunk))
        self.project_out = build(kernels.project_add(hidden, heads * width))
        self.project_up = build(kernels.norm_project(2 * inner, hidden, gated=True))
        self.project_down = build(kernels.project_add(hidden, inner, tile=2))
        self.project_logits = build(kernels.norm_project(vocabulary, hidden))
        self.choose = build(kernels.choose(vocabulary))

    def step(self):
        """Fills `logits`, and moves `now` on to the likeliest token."""
        self.embed(self.now, self.table, self.x)
        for layer, cache in zip(self.layers, self.caches):
            self.project_heads(self.x, layer["attention_gain"], layer["heads"], self.heads.view(-1))
            self.attend(self.now, self.heads, layer["head_gains"], self.turns, *cache, *self.partial)
            self.merge(self.now, *self.partial, *cache, self.attended)
            self.project_out(self.attended.view(-1), layer["out"], self.x)
            self.project_up(self.x, layer["mlp_gain"], layer["gate_up"], self.inner)
            self.project_down(self.inner, layer["down"], self.x)
        self.project_logits(self.x, self.gain, self.table, self.logits)
        self.choose(self.logits, self.now)

    def capture(self):
        """A CUDA graph of one step."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.step()
        return graph


def random_weights(shape, device):
    """Matrices that keep a vector's scale, and gains around 1. The embedding is also the last projection."""
    vocabulary, hidden, inner, layers, heads, groups, width, _ = shape
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (heads * width, hidden),
        "self_attn.k_proj": (groups * width, hidden),
        "self_attn.v_proj": (groups * width, hidden),
        "self_attn.q_norm": (width,),
        "self_attn.k_norm": (width,),
        "self_attn.o_proj": (hidden, heads * width),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    sizes = {f"layers.{number}.{name}": size for number in range(layers) for name, size in layer.items()}
    sizes |= {"embed_tokens": (vocabulary, hidden), "norm": (hidden,)}
    generator = torch.Generator(device).manual_seed(0)

    def draw(size):
        noise = torch.randn(size, generator=generator, device=device)
        return (noise * size[1] ** -0.5 if len(size) == 2 else 1 + noise / 4).bfloat16()

    return {f"model.{name}.weight": draw(size) for name, size in sizes.items()}
