"""Twelve of TileLang's own examples, compiled from the same file by tilecc and by TileLang.

Each rung's defaults are the sizes at which its file runs as a script. The inputs and references are ours.
"""

import math

import torch
from contest import Contest, normal
from entrants import Ours, TileLang
from programs import Program
from section import OURS, Section, Skipped, Target

HALF, SINGLE, E4M3 = torch.float16, torch.float32, torch.float8_e4m3fn
GROUP = 128  # the elements that share one fp8 scale


def rung(settings, work, file, function, keywords, tensors, reference, sizes=None, **more):
    program = Program(str(settings.ladder / file), function, keywords, sizes=sizes or {})
    contenders = {OURS: [Ours(program)], "TileLang": [TileLang(program, settings.prepared)]}
    return Contest(work, tensors, reference, contenders, rounds=3, **more)


def halves(*shapes):
    return lambda: [normal(*shape, dtype=HALF) for shape in shapes]


def singles(*shapes):
    return lambda: [normal(*shape, dtype=SINGLE) for shape in shapes]


def elementwise_add(settings, side=1024):
    keywords = dict(M=side, N=side, block_M=32, block_N=32, in_dtype="float32", out_dtype="float32", threads=128)
    source = "elementwise/example_elementwise_add.py", "elementwise_add", keywords
    return rung(settings, f"add, {side} x {side}", *source, singles(*[(side, side)] * 3), lambda a, b, c: [a + b])


def rms_norm(settings, side=8192):
    def reference(x, y):
        return [torch.nn.functional.rms_norm(x, (side,), eps=1e-12)]

    source = "norm/rms_norm.py", "rms_norm", dict(M=side, N=side, blk_m=1)
    return rung(settings, f"RMSNorm, {side} x {side}", *source, singles(*[(side, side)] * 2), reference)


def cast_to_fp8(settings, side=8192):
    def tensors():
        return [normal(side, side, dtype=SINGLE), normal(side, side, dtype=E4M3), torch.empty(side, side // GROUP)]

    def reference(x, *_):
        groups = x.view(side, -1, GROUP)
        scales = groups.abs().amax(-1, keepdim=True) / 448
        return [(groups / scales).clamp(-448, 448).to(E4M3), scales]

    source = "cast/example_per_token_cast_to_fp8.py", "per_token_cast_to_fp8", dict(M=side, N=side, blk_m=8)
    return rung(settings, f"cast to fp8, {side} x {side}", *source, tensors, reference)


def square_product(settings, name, side, *source, **more):
    return rung(settings, f"{name}, {side}³", *source, halves(*[(side, side)] * 3), lambda a, b, c: [a @ b], **more)


def gemm(settings, side=1024):
    keywords = dict(M=side, N=side, K=side, block_M=128, block_N=128, block_K=32)
    return square_product(settings, "GEMM", side, "gemm/example_gemm.py", "matmul", keywords)


def dynamic_gemm(settings, side=16384):
    keywords = dict(block_M=128, block_N=128, block_K=32, trans_A=False, trans_B=False, num_stages=3, threads=128)
    keywords |= dict(in_dtype="float16", out_dtype="float16", accum_dtype="float32")
    source = "dynamic_shape/example_dynamic.py", "matmul_dynamic_mnk", keywords
    return square_product(settings, "GEMM with run-time sizes", side, *source, sizes=dict.fromkeys("mnk", side))


def scaled_gemm(settings, side=1024, depth=8192):
    def tensors():
        scales = [torch.rand(rows, depth // GROUP) + 0.5 for rows in (side, side // GROUP)]
        return [normal(side, depth, dtype=E4M3), normal(side, depth, dtype=E4M3), *scales, normal(side, side)]

    def reference(a, b, a_scales, b_scales, c):
        b_scales = b_scales.repeat_interleave(GROUP, 0)
        a, b = (x.float() * scales.repeat_interleave(GROUP, 1) for x, scales in [(a, a_scales), (b, b_scales)])
        return [a @ b.T]

    keywords = dict(M=side, N=side, K=depth, block_N=128)
    keywords |= dict(in_dtype="float8_e4m3fn", out_dtype="bfloat16", accum_dtype="float32")
    source = "deepseek_deepgemm/example_deepgemm_fp8_2xAcc.py", "tl_gemm", keywords
    return rung(settings, f"fp8 GEMM with scales, {side} x {side} x {depth}", *source, tensors, reference)


def attend(q, k, v):
    """On tensors of [batch, length, heads, width]."""
    return torch.nn.functional.scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k, v))).transpose(1, 2)


def attention_keywords(shape, tile):
    batch, length, heads, width = shape
    return dict(batch=batch, heads=heads, seq_len=length, dim=width, is_causal=False, block_M=tile, block_N=tile)


def attention_forward(settings, shape=(8, 4096, 32, 128)):
    keywords = dict(attention_keywords(shape, 128), num_stages=1, threads=128)
    source = "flash_attention/example_mha_fwd_bshd.py", "flashattn", keywords
    work = f"attention forward, {' x '.join(map(str, shape))}"
    return rung(settings, work, *source, halves(*[shape] * 4), lambda q, k, v, out: [attend(q, k, v)])


def attention_backward(settings, shape=(8, 1024, 32, 64)):
    batch, length, heads, width = shape

    def parts(q, k, v, d_out):
        """The scores, the weights and their gradient, and each row's dot product of those two."""
        scores = torch.einsum("bqhd,bkhd->bhqk", q.float(), k.float()) * width**-0.5
        weights, d_weights = scores.softmax(-1), torch.einsum("bqhd,bkhd->bhqk", d_out.float(), v.float())
        return scores, weights, d_weights, (weights * d_weights).sum(-1)

    def tensors():
        q, k, v, d_out, d_k, d_v = halves(*[shape] * 6)()
        scores, _, _, delta = parts(q, k, v, d_out)
        return [q, k, v, d_out, scores.logsumexp(-1) / math.log(2), delta, torch.empty(shape), d_k, d_v]

    def reference(q, k, v, d_out, *_):
        _, weights, d_weights, delta = parts(q, k, v, d_out)
        d_scores = weights * (d_weights - delta[..., None]) * width**-0.5
        d_q = torch.einsum("bhqk,bkhd->bqhd", d_scores, k.float())
        as_stored = d_q.reshape(batch, length // 8, 8, heads, width // 8, 4, 2).permute(0, 1, 3, 4, 6, 2, 5)
        return [
            as_stored,
            *(torch.einsum("bhqk,bqhd->bkhd", x, y.float()) for x, y in [(d_scores, q), (weights, d_out)]),
        ]

    source = "flash_attention/example_mha_bwd_bshd.py", "flashattn_bwd", attention_keywords(shape, 64)
    work = f"attention backward, {' x '.join(map(str, shape))}"
    return rung(settings, work, *source, tensors, reference, accumulated=(0,))


def latent_attention(settings, name, file, batch, length, workspaces=(), **keywords):
    heads, width, rotary = 128, 512, 64

    def reference(q, q_rotary, latent, k_rotary, *_):
        latent, k_rotary = latent.squeeze(2), k_rotary.squeeze(2)
        scores = (q @ latent.mT).float() + (q_rotary @ k_rotary.mT).float()
        return [(scores * (width + rotary) ** -0.5).softmax(-1).half() @ latent]

    queries, keys = (batch, heads), (batch, length, 1)
    shapes = [(*queries, width), (*queries, rotary), (*keys, width), (*keys, rotary)]
    shapes += [*((*queries, *rest) for rest in workspaces), (*queries, width)]
    keywords |= dict(batch=batch, heads=heads, kv_head_num=1, seqlen_kv=length, dim=width, pe_dim=rotary)
    keywords |= dict(block_N=64, block_H=64, num_split=1)
    return rung(settings, f"{name}, {batch} x {length}", file, "flashattn", keywords, halves(*shapes), reference)


def mla_decode(settings, batch=132, length=8192):
    file = "deepseek_mla/example_mla_decode.py"
    return latent_attention(settings, "MLA decode", file, batch, length, softmax_scale=576**-0.5)


def top_k(settings, batch=64, length=32768, count=2048):
    def tensors():
        found = torch.empty(batch, count, dtype=torch.int32)
        bounds = [torch.full((batch,), bound, dtype=torch.int32) for bound in (0, length)]
        return [normal(batch, length, dtype=SINGLE), found, *bounds]

    def values(found, tensors):
        return tensors[0].gather(1, found.long().clamp(0, length - 1)).sort(descending=True).values

    source = "deepseek_v32/topk_selector.py", "tl_topk_impl", dict(topk=count)
    more = dict(sizes=dict(batch=batch, seq_len=length), outputs=(1,), canonical=values, tolerance=0)
    work = f"top {count} of {batch} x {length}"
    return rung(settings, work, *source, tensors, lambda x, *_: [x.topk(count).values], **more)


def gemm_with_roles(settings, side=16384):
    file = "warp_specialize/example_warp_specialize_gemm_barrierpipe_stage2.py"
    keywords = dict(M=side, N=side, K=side, block_M=128, block_N=128, block_K=64)
    return square_product(settings, "GEMM with hand-written roles", side, file, "matmul", keywords)


def mla_by_hand(settings, batch=132, length=8192):
    file = "warp_specialize/example_warp_specialize_flashmla.py"
    return latent_attention(settings, "MLA decode scheduled by hand", file, batch, length, [(1,), (1, 512)])


RUNGS = [
    elementwise_add,
    rms_norm,
    cast_to_fp8,
    gemm,
    dynamic_gemm,
    scaled_gemm,
    attention_forward,
    attention_backward,
    mla_decode,
    top_k,
    gemm_with_roles,
    mla_by_hand,
]


def cases(settings):
    if not settings.ladder:
        raise Skipped("it needs `--ladder FOLDER`, the examples of a TileLang checkout")
    return [make(settings) for make in RUNGS]


SECTION = Section(
    "ladder",
    "TileLang's examples",
    """Both compilers get the same file, with the tile sizes, options and problem sizes that it uses as a script;
    tilecc reads it through `tilecc.compat`. `benchmarks/sections/ladder.py` names the files. Attention's sizes are
    batch x length x heads x width, and its backward row is the main kernel of the three.""",
    cases,
    [Target("TileLang", 1.0, mean=True), Target("TileLang", 0.85)],
)
