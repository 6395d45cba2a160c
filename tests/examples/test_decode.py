"""The decode step of examples/decode, at a tiny size in the simulator, against the model written plainly."""

import pathlib

import pytest

torch = pytest.importorskip("torch")


def reference(shape, weights, tokens):
    """The logits at every position."""
    weights = {name.removeprefix("model.").removesuffix(".weight"): value.double() for name, value in weights.items()}

    def norm(x, name):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weights[name]

    def heads(x, name):
        return (x @ weights[name].T).view(len(tokens), -1, shape.width).transpose(0, 1)

    def rotate(x):
        angles = torch.arange(len(tokens))[:, None] * shape.theta ** -(torch.arange(0, shape.width, 2) / shape.width)
        turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles)
        return torch.cat([turned.real, turned.imag], -1)

    x = weights["embed_tokens"][tokens]
    for layer in (f"layers.{number}." for number in range(shape.layers)):
        y = norm(x, layer + "input_layernorm")
        q, k, v = (heads(y, f"{layer}self_attn.{kind}_proj") for kind in "qkv")
        q, k = rotate(norm(q, layer + "self_attn.q_norm")), rotate(norm(k, layer + "self_attn.k_norm"))
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + y.transpose(0, 1).flatten(1) @ weights[layer + "self_attn.o_proj"].T
        y = norm(x, layer + "post_attention_layernorm")
        y = torch.nn.functional.silu(y @ weights[layer + "mlp.gate_proj"].T) * (y @ weights[layer + "mlp.up_proj"].T)
        x = x + y @ weights[layer + "mlp.down_proj"].T
    return norm(x, "norm") @ weights["embed_tokens"].T


def test_greedy_decoding_past_the_first_chunk_of_the_cache(monkeypatch):
    monkeypatch.syspath_prepend(pathlib.Path(__file__).parents[2] / "examples" / "decode")
    from model import Decoder, Shape, random_weights

    shape = Shape(vocabulary=24, hidden=16, inner=16, layers=2, heads=4, groups=2, width=32, theta=100.0)
    weights = random_weights(shape, "cpu")
    decoder = Decoder(shape, weights, capacity=64, chunk=32)
    tokens, logits = torch.arange(35) * 7 % shape.vocabulary, []
    for position, token in enumerate(tokens):
        decoder.now[0] = token
        decoder.step()
        logits.append(decoder.logits.clone())
        assert decoder.now.tolist() == [decoder.logits.argmax(), position + 1]
    want = reference(shape, weights, tokens)
    assert (torch.stack(logits) - want).norm() < 0.005 * want.norm()  # attention is in bfloat16
