"""Probes of ldmatrix, stmatrix, mma and wgmma. Those of layouts use small integers, and those of sums use textures."""

import itertools

import numpy as np
from probes import Probe, as_bytes, dump_shared, fill_shared, move_registers, noise, registers

BITS = {
    "f64": 64,
    "tf32": 32,
    "f32": 32,
    "s32": 32,
    "f16": 16,
    "bf16": 16,
    "e4m3": 8,
    "e5m2": 8,
    "s8": 8,
    "u8": 8,
    "s4": 4,
    "u4": 4,
}
SMALL_CODES = {"e4m3": [0xC4, 0xC0, 0xB8, 0, 0x38, 0x40, 0x44], "e5m2": [0xC2, 0xC0, 0xBC, 0, 0x3C, 0x40, 0x42]}
OPERAND_BYTES = 32 * 1024
EXPONENT_BITS = {"f32": 8, "tf32": 8, "bf16": 8, "f16": 5, "e5m2": 5, "e4m3": 4}
TEXTURES = ("close", "wide", "tiny", "subnormal", "huge", "special", "sparse", "zeros", "vanishing")


def elements(kind, count, salt, rough=False):
    """`count` bytes of integers from -3 to 3 or, if `rough`, of floats of 16 or 32 bits that use all their digits."""
    words = noise(count * 8 // max(8, BITS[kind]), salt) >> np.uint64(20)
    if kind[0] in "su":
        return (words % 256).astype(np.uint8) if kind != "s32" else (words % 64).astype(np.int32)
    if kind in SMALL_CODES:
        return np.array(SMALL_CODES[kind], np.uint8)[words % 7]
    values = (words % 2**24) / 2**22 - 2 if rough else (words % 7).astype(np.float64) - 3
    if kind == "bf16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(f"float{BITS[kind]}")


def bias_of(kind):
    return 2 ** (EXPONENT_BITS[kind] - 1) - 1


def exponents_of(texture, a, result):
    """The middle exponents of A, B and C, and how far elements stray from them."""
    if texture == "tiny":
        half = max(-bias_of(a), -bias_of(result) // 2 - 4)
        return half, half, 2 * half, 6
    if texture == "subnormal":
        return -bias_of(a), bias_of(a) // 2, -bias_of(a) // 2 - 4, 2
    if texture == "vanishing":  # the sums are about as large as the smallest subnormal
        half = max(-bias_of(a), {"f16": -14, "f32": -77}[result])
        return half, half, 0, 2
    if texture == "huge":
        half = min(bias_of(a), bias_of(result) // 2 - 1)
        return half, half, 2 * half, 2
    return (0, 0, 0, 1) if texture == "close" else (-3, -3, -4, 7)


def textured(kind, count, salt, texture, role, exponents):
    """`count` bytes of the operand `role` (A, B or C is 0, 1 or 2), which use all their digits."""
    bits, top = BITS[kind], 2 ** EXPONENT_BITS[kind] - 1
    one, sign, stray = 1 << bits - 1 - EXPONENT_BITS[kind], 1 << bits - 1, exponents[3]
    digits, place, luck = (noise(count * 8 // bits, f"{salt} {part}").astype(np.int64) >> 8 for part in range(3))
    field = np.clip(bias_of(kind) + exponents[role] - stray + place % (2 * stray + 1), 0, top - 1)
    words = digits & (sign | one - 1) | field * one
    if texture == "special":
        edges = np.array([top * one, top * one, top * one, 0, 0, 0, 0, sign - 1])[luck >> 20 & 7]
        words = np.where(luck % (8 if role == 2 else 24) == 0, words & sign | edges, words)
    if texture == "sparse":
        words = np.where(luck % 4 == 0, words, words & sign)
    if texture == "vanishing" and role == 2:
        words &= sign
    if texture == "zeros":
        words = (words * 0 + sign, words & sign - 1, np.where(luck % 2 == 0, words, words & sign))[role]
    return words.astype(f"uint{bits}")


def operands(parts, salt, texture):
    """The bytes of each (kind, size, role) in turn."""
    if not texture:
        return joined(*(elements(kind, size, f"{salt} {i}") for i, (kind, size, _) in enumerate(parts)))
    exponents = exponents_of(texture.split()[0], parts[0][0], parts[-1][0])
    return joined(
        *(
            textured(kind, size, f"{salt} {texture} {i}", texture.split()[0], role, exponents)
            for i, (kind, size, role) in enumerate(parts)
        )
    )


def joined(*parts):
    return np.concatenate([as_bytes(part) for part in parts])


def matrix_moves():
    halves = np.arange(512, dtype=np.uint16)
    row = "mul.lo.u32 %r20, %t, 11; and.b32 %r20, %r20, 31; mad.lo.u32 %r20, %r20, 16, %shared;"
    for count, transpose in itertools.product((1, 2, 4), ("", ".trans")):
        form = f"sync.aligned.m8n8.x{count}{transpose}.shared.b16"
        body = f"""{fill_shared(512, 32)} {row} ldmatrix.{form} {registers(0, count)}, [%r20];
            {move_registers(0, count, 32, store=True)}"""
        yield Probe(f"ldmatrix.{form}", body, 32, halves, np.zeros(128 * count, np.uint8))
        body = f"""{fill_shared(512, 32)} {row} {move_registers(0, count, 32, offset=512)}
            stmatrix.{form} [%r20], {registers(0, count)}; bar.sync 0; {dump_shared(512, 32)}"""
        yield Probe(f"stmatrix.{form}", body, 32, halves, np.zeros(512, np.uint8))
    body = f"""{move_registers(0, 1, 32)} movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r0;
        {move_registers(1, 1, 32, store=True)}"""
    yield Probe("movmatrix", body, 32, halves, np.zeros(128, np.uint8))


def mma(m, k, result, a, b=None, texture=""):
    b = b or a
    kind, size = ("d", 8) if a == "f64" else ("r", 4)
    counts = [
        rows * columns * BITS[element] // (256 * size)
        for rows, columns, element in ((m, k, a), (8, k, b), (m, 8, result))
    ]
    first = [0, counts[0], counts[0] + counts[1]]
    opcode = f"mma.sync.aligned.m{m}n8k{k}.row.col.{result}.{a}.{b}.{result}"
    lists = [registers(start, count, kind) for start, count in zip(first, counts)]
    body = f"""{move_registers(0, sum(counts), 32, kind=kind)} {opcode} {lists[2]}, {", ".join(lists)};
        {move_registers(first[2], counts[2], 32, store=True, kind=kind)}"""
    parts = [(element, 32 * size * counts[role], role) for role, element in enumerate((a, b, result))]
    blank = np.zeros(32 * size * counts[2], np.uint8)
    return Probe(f"{opcode} {texture}".strip(), body, 32, operands(parts, opcode, texture), blank)


def mmas():
    for k, (result, kind) in itertools.product((8, 16), (("f32", "f16"), ("f16", "f16"), ("f32", "bf16"))):
        yield mma(16, k, result, kind)
    yield from (mma(16, k, "f32", "tf32") for k in (4, 8))
    yield from (mma(m, k, "f64", "f64") for m, k in ((8, 4), (16, 4), (16, 8), (16, 16)))
    yield from (
        mma(m, k, "s32", "s8", b) for (m, k), b in itertools.product(((8, 16), (16, 16), (16, 32)), ("s8", "u8"))
    )
    yield from (mma(m, k, "s32", "u4", "s4") for m, k in ((8, 32), (16, 32), (16, 64)))
    yield from (mma(16, 32, "f32", "e4m3", b) for b in ("e4m3", "e5m2"))


def descriptor(register, start, swizzle=0, leading=128, stride=256, base=0):
    fields = leading >> 4 << 16 | stride >> 4 << 32 | base << 49 | {0: 0, 128: 1, 64: 2, 32: 3}[swizzle] << 62
    return f"""add.u32 %r140, %shared, {start}; and.b32 %r140, %r140, 0x3FFFF; shr.u32 %r140, %r140, 4;
        cvt.u64.u32 {register}, %r140; or.b64 {register}, {register}, {fields:#x};"""


def wgmma(
    label,
    n=8,
    result="f32",
    a="f16",
    b=None,
    *,
    layout=None,
    start=0,
    in_registers=False,
    transposed=(0, 0),
    adds=1,
    sign=1,
    texture="",
    selector=None,
):
    """It is sparse if it has a selector."""
    is_sparse = selector is not None
    b, count = b or a, n * BITS[result] // 64
    opcode = f"wgmma.mma_async{'.sp' * is_sparse}.sync.aligned.m64n{n}k{(256 << is_sparse) // BITS[a]}.{result}.{a}.{b}"
    tail = [sign, 1] * (result != "s32") + list(transposed[in_registers:]) * (BITS[a] == 16)
    body = f"""{fill_shared(OPERAND_BYTES, 128)} {move_registers(0, 4 + count, 128, offset=OPERAND_BYTES)}
        {descriptor("%d0", start, **layout or {})} {descriptor("%d1", OPERAND_BYTES // 2 + start, **layout or {})}
        {move_registers(139, 1, 128, offset=OPERAND_BYTES + 512 * (4 + count)) * is_sparse} wgmma.fence.sync.aligned;
        {opcode} {registers(4, count)}, {registers(0, 4) if in_registers else "%d0"}, %d1,
        {", ".join(map(str, ["%r139", selector] * is_sparse + [adds, *tail]))};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {move_registers(4, count, 128, store=True)}"""
    parts = (a, OPERAND_BYTES // 2, 0), (b, OPERAND_BYTES // 2, 1), (a, 4 * 512, 0), (result, count * 512, 2)
    source = joined(operands(parts, opcode, texture), metadata(a, 512, opcode)[: 512 * is_sparse])
    return Probe(f"{opcode} {label}", body, 128, source, np.zeros(512 * count, np.uint8))


def wgmmas():
    types = [
        ("f32", "f16"),
        ("f16", "f16"),
        ("f32", "bf16"),
        ("f32", "tf32"),
        ("f32", "e4m3", "e5m2"),
        ("f16", "e5m2", "e4m3"),
        ("s32", "s8", "u8"),
    ]
    for kinds, in_registers in itertools.product(types, (False, True)):
        yield wgmma(
            "A in registers" if in_registers else "A in shared memory",
            16 if kinds[0] == "f16" else 8,
            *kinds,
            in_registers=in_registers,
        )
    yield wgmma("negated, without D", 24, adds=0, sign=-1)
    yield wgmma("K-major, strides exchanged", 16, layout={"leading": 1040, "stride": 128})
    yield wgmma("MN-major, no swizzle", 24, layout={"leading": 128, "stride": 384}, transposed=(1, 1))
    yield wgmma(
        "B MN-major, A in registers",
        16,
        layout={"swizzle": 32, "leading": 512, "stride": 256},
        transposed=(0, 1),
        in_registers=True,
    )
    for swizzle in (32, 64, 128):
        rows = {"swizzle": swizzle, "leading": 16, "stride": 8 * swizzle}
        yield wgmma(f"K-major, swizzle {swizzle}, last of the row", 16, layout=rows, start=swizzle - 32)
        yield wgmma(f"K-major, swizzle {swizzle}, one line in", layout=rows, start=128)
        yield wgmma(
            f"K-major, swizzle {swizzle}, one line in with a base offset", layout={**rows, "base": 1}, start=128
        )
        columns = {"swizzle": swizzle, "leading": 24 * swizzle, "stride": 8 * swizzle}
        yield wgmma(f"MN-major, swizzle {swizzle}", swizzle // 2 + 8, layout=columns, transposed=(1, 1))
    yield wgmma(
        "MN-major, swizzle 128, half a row in",
        32,
        layout={"swizzle": 128, "leading": 4096, "stride": 1024},
        start=64,
        transposed=(0, 1),
    )


def sums(textures=TEXTURES):
    types = [("f32", kind) for kind in ("f16", "bf16", "tf32", "e4m3", "e5m2")]
    types += [("f16", kind) for kind in ("f16", "e4m3", "e5m2")]
    for (result, kind), texture in itertools.product(types, textures):
        yield mma(16, 256 // BITS[kind], result, kind, texture=texture)
        yield wgmma(texture, 8, result, kind, texture=texture)
        if texture.startswith("wide"):
            yield mma(16, 128 // BITS[kind], result, kind, texture=texture)
        if texture.startswith(("wide", "zeros")) and kind == "f16":
            yield wgmma(f"{texture}, negated, without D", 8, result, kind, texture=texture, adds=0, sign=-1)


def metadata(kind, count, salt):
    """`count` bytes, each of which has the places of the elements kept of two groups."""
    codes = np.array([0x4, 0xE] if kind == "tf32" else [0x4, 0x8, 0x9, 0xC, 0xD, 0xE], np.uint8)
    picked = codes[(noise(2 * count, salt) >> np.uint64(20)) % len(codes)]
    return picked[0::2] | picked[1::2] << 4


def sparse_mma(result, kind, selector, texture):
    count = BITS[result] // 8
    opcode = f"mma.sp::ordered_metadata.sync.aligned.m16n8k{512 // BITS[kind]}.row.col.{result}.{kind}.{kind}.{result}"
    body = f"""{move_registers(0, 8 + count, 32)} {move_registers(12, 1, 32, offset=128 * (8 + count))}
        {opcode} {registers(8, count)}, {registers(0, 4)}, {registers(4, 4)}, {registers(8, count)}, %r12, {selector};
        {move_registers(8, count, 32, store=True)}"""
    parts = (kind, 512, 0), (kind, 512, 1), (result, 128 * count, 2)
    source = joined(operands(parts, opcode, texture), metadata(kind, 128, opcode))
    return Probe(f"{opcode} pair {selector} {texture}".strip(), body, 32, source, np.zeros(128 * count, np.uint8))


def sparse_products():
    types = [("f32", kind) for kind in ("f16", "bf16", "tf32", "e4m3")] + [("f16", "f16"), ("s32", "s8")]
    for (result, kind), texture in itertools.product(types, ("", "wide", "special")):
        if result == "s32" and texture:
            continue
        for selector in range(1 if texture or BITS[kind] == 8 else 2):
            yield sparse_mma(result, kind, selector, texture)
            label = f"pair {selector} {texture}".strip()
            yield wgmma(label, 16, result, kind, selector=selector, in_registers=not selector, texture=texture)
    for swizzle in (64, 128):
        rows = {"swizzle": swizzle, "leading": 16, "stride": 8 * swizzle}
        yield wgmma(f"K-major, swizzle {swizzle}", 16, layout=rows, selector=0)
        columns = {"swizzle": swizzle, "leading": 32 * swizzle, "stride": 8 * swizzle}
        yield wgmma(f"MN-major, swizzle {swizzle}", swizzle // 2 + 8, layout=columns, transposed=(1, 1), selector=0)


def probes():
    return [*matrix_moves(), *mmas(), *wgmmas(), *sums(), *sparse_products()]
