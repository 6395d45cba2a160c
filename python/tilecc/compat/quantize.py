"""The functions of `tilelang.quantize` that take one integer field out of a packed word.

Each is given the word's type, and returns the function that a kernel calls with the field's width, the word, the
field's place from the low end, and the result's dtype.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilecc import language
from tilecc.staging.trace import refusal

Decoder = Callable[..., Any]


def _field(storage: str, width: int, word: Any, place: Any) -> Any:
    if word.dtype != storage:
        raise refusal(f"this decoder was made for {storage} words, but is given {word.dtype}")
    return language.cast(word >> (language.cast(place, "int32") * width), "int32") & ((1 << width) - 1)


def unsigned_field(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    """The field as it is."""
    return lambda nbit, val, pos, dtype: _field(f"{storage_type}{storage_nbit}", nbit, val, pos).astype(dtype)


def field_less_zero_point(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    """The field less a value, which the decoder takes before the dtype."""
    storage = f"{storage_type}{storage_nbit}"
    return lambda nbit, val, pos, zero, dtype: (_field(storage, nbit, val, pos).astype(storage) - zero).astype(dtype)


def centred_field(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    """The field less half its range."""
    storage = f"{storage_type}{storage_nbit}"
    return lambda nbit, val, pos, dtype: (_field(storage, nbit, val, pos) - (1 << nbit - 1)).astype(dtype)


def signed_field(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    """The field in two's complement."""

    def decode(nbit: int, val: Any, pos: Any, dtype: Any) -> Any:
        sign = 1 << nbit - 1
        return ((_field(f"{storage_type}{storage_nbit}", nbit, val, pos) ^ sign) - sign).astype(dtype)

    return decode


def _place_of(target: str, bits: int, index: int) -> int:
    """The first bit of an element, in the order that `interleave_weight` leaves a row in."""
    if target == "float16":
        return (index // 8 * 8 + index % 2 * 4 + index % 8 // 2) * bits
    if bits == 1:
        return index // 16 * 16 + (0, 8, 4, 12)[index % 4] + index % 16 // 4
    return index // (32 // bits) * 32 + index % 4 * 8 + index % (32 // bits) // 4 * bits


def interleave_weight(qweight: Any, nbits: int = 4, target_dtype: str = "float16") -> Any:
    """Reorders the fields of a packed PyTorch tensor for `get_lop3_intrin_group`'s functions. Gives int8."""
    import torch

    words = qweight.view(torch.int32)
    result = torch.zeros_like(words)
    for index in range(32 // nbits):
        result |= (words >> index * nbits & (1 << nbits) - 1) << _place_of(str(target_dtype), nbits, index)
    return result.view(torch.int8)


def _half_decoder(bits: int, is_signed: bool, steps: str) -> list[str]:
    """Each pair is put under the exponent of 1024, which is then subtracted."""
    mask = ((1 << bits) - 1) * 0x10001
    spread = "packed" if bits == 4 else f"(packed & {(1 << 4 * bits) - 1}) | packed >> {4 * bits} << 16"
    centre = 1024 + (is_signed and bits > 1) * 2 ** (bits - 1)
    return [
        f"unsigned packed = *(const {['unsigned char', 'unsigned short', 'unsigned'][bits // 2]} *)source;",
        f"unsigned both = {spread};",
        "for (int pair = 0; pair < 4; pair++) {",
        f"    unsigned framed = (both >> pair * {bits} & {mask}u) | 0x64006400u;",
        f"    __half2 value = __hsub2(*(__half2 *)&framed, __float2half2_rn({centre}));",
        "    value = __hfma2(value, __float2half2_rn(2), __float2half2_rn(-1));" * (is_signed and bits == 1),
        f"    ((__half2 *)target)[pair] = {steps};",
        "}",
    ]


def _byte_decoder(bits: int, is_signed: bool) -> list[str]:
    """Signed weights are centred on 2 or 7, and one bit stands for -1 or 1."""
    word = "unsigned short" if bits == 1 else "unsigned"
    lines = [f"const {word} *packed = (const {word} *)source;"]
    for quad in range(4):
        place = _place_of("int8", bits, 4 * quad)
        four = f"(packed[0] | packed[0] << 12) >> {place}" if bits == 1 else f"packed[{place // 32}] >> {place % 32}"
        four = f"({four} & {((1 << bits) - 1) * 0x01010101}u)"
        if is_signed:
            four = f"__vsub4({four} * {1 + (bits == 1)}, {(1, 2, 7)[bits // 2] * 0x01010101}u)"
        lines.append(f"((unsigned *)target)[{quad}] = {four};")
    return lines


def get_lop3_intrin_group(
    out_dtype: str,
    source_format: str = "uint",
    source_bit: int = 4,
    storage_dtype: str = "int8",
    with_scaling: bool = False,
    with_zeros: bool = False,
    zeros_mode: str = "original",
    storage_scope: str = "local",
) -> dict[str, str]:
    """C++ for `T.call_extern` that unpacks 8 float16 or 16 int8 from interleaved weights, and its function's name."""
    is_signed, to_half = not str(source_format).startswith("u"), out_dtype == "float16"
    scale, zero = "__half2half2(*(const __half *)scale)", "__half2half2((__half)(float)*zeros)"
    steps = {
        (False, False): "value",
        (True, False): f"__hmul2(value, {scale})",
        (True, "original"): f"__hmul2(__hsub2(value, {zero}), {scale})",
        (True, "quantized"): f"__hmul2(__hsub2(value, {zero}), {scale})",
        (True, "rescale"): f"__hfma2(value, {scale}, __hneg2({zero}))",
    }.get((with_scaling, with_zeros and zeros_mode))
    is_known = steps and (to_half or (out_dtype == "int8" and not with_scaling)) and not (with_zeros and is_signed)
    if not is_known or source_bit not in (1, 2, 4) or (with_scaling and storage_scope != "local"):
        raise NotImplementedError(
            "tilecc's get_lop3_intrin_group unpacks 1, 2 or 4 bits to int8, or to float16 with a scale and, if they "
            "are unsigned, a zero point, in local scope; a plain cast of a narrow type is as fast"
        )
    name = f"decode_i{source_bit}{'us'[is_signed]}_to_{'f16' if to_half else 'i8s'}"
    name += "_scale" * with_scaling + f"_zeros_{zeros_mode}" * with_zeros
    parameters = ["source", "target", *["scale"] * with_scaling, *["zeros"] * with_zeros]
    body = _half_decoder(source_bit, is_signed, str(steps)) if to_half else _byte_decoder(source_bit, is_signed)
    lines = [
        "#include <cuda_fp16.h>" * to_half,
        f"template <{', '.join(f'class {each.title()}' for each in parameters)}>",
        f"__device__ __forceinline__ void {name}({', '.join(f'{each.title()} *{each}' for each in parameters)}) {{",
        *body,
        "}",
    ]
    return {"func_name": name, "c_source": "\n".join(lines)}
