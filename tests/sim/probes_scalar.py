"""Probes of the instructions that work lane by lane or across a warp, on edge cases and noise."""

import itertools
import re

import numpy as np
from probes import Probe, noise

CASES = 96
FORMATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
INTEGERS = ("s8", "u8", "s16", "u16", "s32", "u32", "s64", "u64")
ROUNDINGS = ("rn", "rz", "rm", "rp")
# Near the limits and the ties of the narrower types.
SIZES = (0.5, 1.5, 2.5, 127.5, 255.5, 464, 480, 61440, 65504, 65520, 2**31, 2**32, 2**63, 2**64)
SIZES += (2**-10, 3 * 2**-10, 2**-17, 2**-25, 3 * 2**-25, 1 + 2**-4, 1 + 3 * 2**-4, 1 + 2**-8, 1 + 3 * 2**-8)
SIZES += (1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-24, 2**-150)


def bits_of(kind):
    return {"pred": 32, "tf32": 32, "count": 32, "e4m3x2": 16, "e5m2x2": 16}.get(kind) or int(
        re.search(r"\d+", kind)[0]
    ) << kind.endswith("x2")


def float_bits(kind, value):
    with np.errstate(over="ignore"):
        if kind == "bf16":
            return int(np.float32(value).view(np.uint32)) >> 16
        return int(np.array(value, f"float{kind[1:]}").view(f"uint{kind[1:]}"))


def float_values(kind, salt):
    exponent_bits, mantissa_bits = FORMATS[kind]
    one, sign = 1 << mantissa_bits, 1 << exponent_bits + mantissa_bits
    infinity = sign - one
    edges = [
        0,
        sign,
        infinity + 5,
        float_bits(kind, 1),
        infinity,
        sign + infinity,
        1,
        sign + one - 1,
        one,
        infinity - 1,
        2 * sign - 1,
    ]
    edges += [float_bits(kind, float(size) * (-1) ** (i % 3)) for i, size in enumerate(SIZES)]
    middle = (1 << exponent_bits - 1) - 1
    rest = [
        word % one | (middle - 9 + (word >> 53) % 16) << mantissa_bits | sign * (word >> 63)
        for word in map(int, noise(CASES, salt))
    ]
    return edges, rest


def values_of(kind, salt):
    """The edge cases of a type, and some noise."""
    if kind in FORMATS:
        return float_values(kind, salt)
    words, top = [int(word) for word in noise(CASES, salt)], 1 << bits_of(kind)
    if kind[:-2] in FORMATS:
        edges, rest = float_values(kind[:-2], salt)
        return [a | b << 16 for a, b in zip(edges, rest)], [a | b << 16 for a, b in zip(rest, edges + rest)]
    if kind == "count":
        return [0, 1, 31, 32, 16, 33, 64, 255, 256], [word % 40 for word in words]
    if kind == "pred":
        return [0, 1, 1, 0, 1, 0], [word >> 40 & 1 for word in words]
    return [0, top - 1, top // 2, 1, top // 2 - 1, 2, 2**24 + 1 & top - 1], [
        word % top >> i % 3 * bits_of(kind) // 3 for i, word in enumerate(words)
    ]


def operand_columns(kinds, salt):
    """The first operands meet in every pair of their first edge cases; the other edge cases meet noise."""
    columns = []
    for position, kind in enumerate(kinds):
        edges, rest = values_of(kind, f"{salt} {position}")
        crossed = [edges[(i // 6**position + position // 2 * i) % 6] for i in range(36)] if len(kinds) > 1 else []
        columns.append((crossed + (edges if position == 0 else []) + rest)[:CASES])
    return np.array(columns, np.uint64)


def register_for(kind, index):
    return f"%p{index}" if kind == "pred" else f"%{ {8: 'h', 16: 'h', 32: 'r', 64: 'd'}[bits_of(kind)] }{index}"


def scalar(opcode, result, *kinds, tail="", statement=None):
    lines = ["mad.wide.u32 %d20, %t, 8, %in;"]
    for i, kind in enumerate(kinds):
        if kind == "pred":
            lines.append(f"ld.global.u32 %r9, [%d20+{8 * CASES * i}]; setp.ne.u32 %p{i + 1}, %r9, 0;")
        else:
            lines.append(f"ld.global.b{max(16, bits_of(kind))} {register_for(kind, i + 1)}, [%d20+{8 * CASES * i}];")
    operands = ", ".join(register_for(kind, i) for i, kind in enumerate((result, *kinds)))
    lines.append(statement or f"{opcode} {operands}{tail};")
    size = max(16, bits_of(result)) // 8
    stored = "%r0" if result == "pred" else register_for(result, 0)
    lines += ["selp.u32 %r0, 1, 0, %p0;"] * (result == "pred")
    lines.append(f"mad.wide.u32 %d20, %t, {size}, %out; st.global.b{8 * size} [%d20], {stored};")
    source = operand_columns(kinds, " ".join(kinds))
    return Probe(opcode + tail, "\n".join(lines), CASES, source, np.zeros(CASES * size, np.uint8))


def conversions():
    for to, source in itertools.permutations(("s8", "u8", "u16", "s32", "u32", "s64", "u64"), 2):
        yield scalar(f"cvt.{to}.{source}", to, source)
        if bits_of(to) < bits_of(source):
            yield scalar(f"cvt.sat.{to}.{source}", to, source)
    for integer, real in itertools.product(INTEGERS, FORMATS):
        if real == "bf16" and bits_of(integer) == 8:
            continue
        for rounding in ROUNDINGS if integer in ("s32", "u64") else ("rz",):
            yield scalar(f"cvt.{rounding}i.{integer}.{real}", integer, real)
        for rounding in ROUNDINGS if integer in ("s32", "s64", "u64") else ("rn",):
            yield scalar(f"cvt.{rounding}.{real}.{integer}", real, integer)
    for rounding in ROUNDINGS:
        for to, source in (
            ("f16", "f32"),
            ("bf16", "f32"),
            ("f32", "f64"),
            ("f16", "f64"),
            ("bf16", "f64"),
            ("f16", "bf16"),
            ("bf16", "f16"),
        ):
            yield scalar(f"cvt.{rounding}.{to}.{source}", to, source)
        for real in FORMATS:
            yield scalar(f"cvt.{rounding}i.{real}.{real}", real, real)
    for opcode in (
        "f32.f16 f32.bf16 f64.f32 f64.f16 sat.f32.f32 ftz.f32.f32 rn.ftz.f32.f64 rn.sat.f16.f32 "
        "rpi.ftz.s32.f32 rn.relu.f16.f32 rn.satfinite.f16.f32 rz.satfinite.bf16.f32 rna.tf32.f32 rn.tf32.f32 "
        "rz.tf32.f32 rna.satfinite.tf32.f32 rn.f16x2.e4m3x2 "
        "rn.f16x2.e5m2x2 rn.relu.f16x2.e4m3x2 rn.satfinite.e4m3x2.f16x2 rn.satfinite.e5m2x2.f16x2"
    ).split():
        yield scalar(f"cvt.{opcode}", *opcode.split(".")[-2:])
    eight_bits = "rn.satfinite.e4m3x2 rn.satfinite.e5m2x2 rn.satfinite.relu.e4m3x2"
    for opcode in f"rn.f16x2 rz.f16x2 rn.bf16x2 rn.relu.bf16x2 {eight_bits}".split():
        yield scalar(f"cvt.{opcode}.f32", opcode.split(".")[-1], "f32", "f32")
    yield scalar("cvt.pack.sat.s16.s32", "b32", "s32", "s32")
    for kind in ("u8", "s8", "s4"):
        yield scalar(f"cvt.pack.sat.{kind}.s32.b32", "b32", "s32", "s32", "b32")


def alike(opcodes, kinds, sources):
    for opcode, kind in itertools.product(opcodes.split(), kinds.split()):
        yield scalar(f"{opcode}.{kind}", kind, *[kind] * sources)


def floats():
    halves = "f16 bf16 f16x2 bf16x2"
    for rounding in ROUNDINGS:
        yield from alike(" ".join(f"{name}.{rounding}" for name in ("add", "sub", "mul", "div")), "f32 f64", 2)
        yield from alike(f"fma.{rounding}", "f32 f64", 3)
        yield from alike(f"sqrt.{rounding} rcp.{rounding}", "f32 f64", 1)
    yield from alike("add.rn sub.rn mul.rn", halves, 2)
    yield from alike("add.rn.ftz mul.rn.ftz add.rn.sat min.ftz", "f32 f16", 2)
    yield from alike("fma.rn fma.rn.relu", halves, 3)
    yield from alike("fma.rn.ftz fma.rn.sat", "f32 f16", 3)
    yield from alike("min max", f"f32 f64 {halves}", 2)
    yield from alike("min.NaN max.NaN max.xorsign.abs", "f32 f16", 2)
    yield from alike("abs neg", f"f32 f64 {halves}", 1)
    yield from alike("copysign", "f32 f64", 2)
    yield from alike("ex2.approx ex2.approx.ftz rcp.approx rcp.approx.ftz sqrt.approx rsqrt.approx", "f32", 1)
    yield from alike("rsqrt.approx.ftz", "f32", 1)
    yield from alike("div.approx div.full", "f32", 2)
    yield from alike("lg2.approx tanh.approx", "f32", 1)
    yield from alike("tanh.approx ex2.approx", "f16 f16x2", 1)
    yield from alike("tanh.approx ex2.approx.ftz", "bf16", 1)
    for name in ("sin", "cos"):
        statement = f"min.f32 %r1, %r1, 3.125; max.f32 %r1, %r1, -3.125; {name}.approx.f32 %r0, %r1;"
        yield scalar(f"{name}.approx.f32", "f32", "f32", statement=statement)


def integers():
    kinds = "s16 u16 s32 u32 s64 u64"
    yield from alike("add sub mul.lo mul.hi min max div rem", kinds, 2)
    yield from alike("mad.lo mad.hi sad", "s32 u32 s64", 3)
    yield from alike("abs neg", "s16 s32 s64", 1)
    yield from alike("add.sat sub.sat mul24.lo mul24.hi max.relu", "s32", 2)
    yield from alike("add min max", "s16x2 u16x2", 2)
    yield from alike("and or xor", "b16 b32 b64", 2)
    yield from alike("not cnot brev", "b32 b64", 1)
    yield from alike("prmt", "b32", 3)
    for mode in ("f4e", "b4e", "rc8", "ecl", "ecr", "rc16"):
        yield scalar(f"prmt.b32.{mode}", *["b32"] * 4)
    for table in (0x96, 0xEA, 0x1B):
        yield scalar("lop3.b32", *["b32"] * 4, tail=f", {table}")
    for kind, wide in (("s16", "s32"), ("u16", "u32"), ("s32", "s64"), ("u32", "u64")):
        yield scalar(f"mul.wide.{kind}", wide, kind, kind)
        yield scalar(f"mad.wide.{kind}", wide, kind, kind, wide)
    for opcode in [
        "shl.b16",
        "shl.b32",
        "shl.b64",
        "szext.clamp.s32",
        "szext.wrap.u32",
        *(f"shr.{kind}" for kind in kinds.split()),
    ]:
        yield scalar(opcode, opcode[-3:], opcode[-3:], "count")
    for opcode in ("shf.l.wrap", "shf.l.clamp", "shf.r.wrap", "shf.r.clamp"):
        yield scalar(f"{opcode}.b32", "b32", "b32", "b32", "count")
    for kind in ("s32", "u32", "s64", "u64"):
        yield scalar(f"bfe.{kind}", kind, kind, "count", "count")
        yield from (scalar(f"{opcode}.{kind}", "u32", kind) for opcode in ("bfind", "bfind.shiftamt"))
    for kind in ("b32", "b64"):
        yield scalar(f"bfi.{kind}", kind, kind, kind, "count", "count")
        yield from (scalar(f"{opcode}.{kind}", "u32", kind) for opcode in ("clz", "popc"))
    yield from (scalar(f"bmsk.{mode}.b32", "b32", "count", "count") for mode in ("clamp", "wrap"))
    yield from (
        scalar(opcode, *["b32"] * 4)
        for opcode in ("dp4a.s32.u32", "dp4a.u32.s32", "dp2a.lo.s32.s32", "dp2a.hi.u32.s32")
    )
    for name, first in (("addc", "add.cc"), ("subc", "sub.cc")):
        yield scalar(f"{name}.u32", *["u32"] * 4, statement=f"{first}.u32 %r0, %r1, %r2; {name}.u32 %r0, %r0, %r3;")
    yield scalar(
        "madc.hi.u32", *["u32"] * 4, statement="mad.lo.cc.u32 %r0, %r1, %r2, %r3; madc.hi.u32 %r0, %r1, %r2, %r0;"
    )


def comparisons():
    for relation in "eq ne lt le gt ge equ neu ltu leu gtu geu num nan".split():
        kinds = ["f32", "f64", "bf16"] + ["s16", "s32", "u32", "s64", "u64"] * (len(relation) == 2)
        yield from (scalar(f"setp.{relation}.{kind}", "pred", kind, kind) for kind in kinds)
    yield scalar("setp.lt.xor.f16", "pred", "f16", "f16", "pred")
    yield from (
        scalar(f"set.le.{to}.{kind}", to, kind, kind)
        for to, kind in (("u32", "f32"), ("f32", "s32"), ("f16x2", "f16x2"), ("u32", "bf16x2"))
    )
    yield scalar("slct.b32.f32", "b32", "b32", "b32", "f32")
    yield scalar("selp.b64", "b64", "b64", "b64", "pred")
    yield from (
        scalar(f"testp.{question}.f32", "pred", "f32")
        for question in ("finite", "infinite", "notanumber", "normal", "subnormal")
    )


def collectives():
    for mode, bounds in itertools.product(("up", "down", "bfly", "idx"), (0, 0x1F, 0x1800, 0x181F)):
        yield scalar(f"shfl.sync.{mode}.b32", "b32", "b32", "count", tail=f", {bounds}, -1")
    yield scalar("vote.sync.ballot.b32", "b32", "pred", tail=", -1")
    yield from (scalar(f"vote.sync.{mode}.pred", "pred", "pred", tail=", -1") for mode in ("all", "any", "uni"))
    yield scalar("match.any.sync.b32", "b32", "count", tail=", -1")
    yield from (
        scalar(f"redux.sync.{name}", "b32", "b32", tail=", -1") for name in ("add.s32", "min.s32", "max.u32", "xor.b32")
    )
    yield scalar("bar.red.popc.u32", "b32", "pred", statement="bar.red.popc.u32 %r0, 0, %p1;")
    yield scalar("elect.sync", "pred", "b32", statement="elect.sync _|%p0, -1;")


def atomics():
    sums = "add.f32 add.f64 add.noftz.f16 add.noftz.bf16x2 add.u64"
    for name in f"{sums} min.s32 max.u32 inc.u32 dec.u32 xor.b32 exch.b32".split():
        kind = name.split(".")[-1]
        bits, (result, old, value) = bits_of(kind), (register_for(kind, i) for i in range(3))
        for space, address, setup in (("global", "%d20", ""), ("shared", "%r20", "mad.lo.u32 %r20, %t, 8, %shared;")):
            statement = f"""{setup} st.volatile.{space}.b{bits} [{address}], {old};
                atom.{space}.{name} {result}, [{address}], {value};
                ld.volatile.{space}.b{bits} {result}, [{address}];"""
            yield scalar(f"atom.{space}.{name}", kind, kind, kind, statement=statement)


def probes():
    return [*conversions(), *floats(), *integers(), *comparisons(), *collectives(), *atomics()]
