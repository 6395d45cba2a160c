"""Fits the table of the approximate instructions to a GPU, or checks the simulator's against one. Needs only NumPy.

`fit` records every mantissa of each function, finds the three integers of each segment that give all its results, and
writes src/sim/isa/approximate_table.c. `check` runs every instruction on both, for each 16-bit input and each STEP-th
32-bit one.
"""

import argparse
import ctypes
import pathlib
import sys

import numpy as np
import probes
from record_hardware import Driver

TABLE = pathlib.Path(__file__).parents[2] / "src/sim/isa/approximate_table.c"
OFFSETS = np.arange(1 << 17)
SQUARES = sum((OFFSETS >> bit & 1) * (OFFSETS >> 18 - bit) for bit in range(17)) >> 1
TANH_SEGMENTS = {-8: 1, -7: 1, -6: 1, -5: 2, -4: 2, -3: 4, -2: 4, -1: 4, 0: 8, 1: 16, 2: 8}
TURN = float(np.float32(1 / (2 * np.pi)))
ROWS, THREADS = 64, 256


def kernel(opcode, bits):
    """Replaces each of ROWS numbers for each thread by its result. A second operand is a scramble of the first."""
    a, result = {16: ("%h0", "%h1"), 32: ("%r0", "%r1"), 64: ("%d0", "%d1")}[bits]
    second = ("mul.lo.u32 %r2, %r0, 0x9E3779B9;", ", %r2") if opcode.startswith("div") else ("", "")
    places = [f"[%d2+{row * THREADS * bits // 8}]" for row in range(ROWS)]
    work = "".join(
        f"ld.global.b{bits} {a}, {at}; {second[0]} {opcode} {result}, {a}{second[1]}; st.global.b{bits} {at}, {result};"
        for at in places
    )
    return f"""{probes.HEADER} .visible .entry each(.param .u64 numbers) {{
        .reg .b16 %h<2>; .reg .b32 %r<3>; .reg .b64 %d<3>;
        ld.param.u64 %d2, [numbers]; mov.u32 %r0, %ctaid.x; mov.u32 %r1, %tid.x;
        mad.lo.u32 %r0, %r0, {ROWS * THREADS}, %r1; mad.wide.u32 %d2, %r0, {bits // 8}, %d2; {work} }}"""


def on_gpu(driver, opcode, inputs):
    module, function, results = ctypes.c_void_p(), ctypes.c_void_p(), np.empty_like(inputs)
    driver.cuModuleLoadData(ctypes.byref(module), kernel(opcode, 8 * inputs.itemsize).encode())
    driver.cuModuleGetFunction(ctypes.byref(function), module, b"each")
    memory = driver.upload(probes.as_bytes(inputs))
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    driver.cuLaunchKernel(function, inputs.size // (ROWS * THREADS), 1, 1, THREADS, 1, 1, 0, None, parameters, None)
    driver.cuMemcpyDtoH_v2(ctypes.c_void_p(results.ctypes.data), memory, ctypes.c_size_t(results.nbytes))
    driver.cuMemFree_v2(memory)
    return results


def binades(exponent, count=1):
    return np.arange(127 + exponent << 23, 127 + exponent + count << 23, dtype=np.uint32)


def quadrant():
    """The angles that are each 2^-25 of a turn further on."""
    exact = np.arange(1 << 23) * 2.0**-25 / TURN
    return exact.astype(np.float32).view(np.uint32) + (exact.astype(np.float32) < exact).astype(np.uint32)


def fit_segment(low, high, offsets, squares, shift, bias):
    """The integers with low <= (a << shift) + bias + b * offsets + c * squares < high."""
    few, weights = slice(None, None, 61), 1 / (high - low + 64.0)
    terms = np.stack([np.ones_like(offsets), offsets, squares], 1)
    guess = np.linalg.lstsq(terms[few] * weights[few, None], ((low + high) / 2 * weights)[few], rcond=None)[0]
    for step_b, step_c in sorted(np.ndindex(5, 9), key=lambda step: abs(step[0] - 2) + abs(step[1] - 4)):
        b, c = round(guess[1]) + step_b - 2, round(guess[2]) + step_c - 4
        rest = bias + b * offsets + c * squares
        a = int((high - rest).min()) - 1 >> shift
        if a << shift >= (low - rest).max():
            return a, b, c
    raise ValueError("no quadratic gives a segment's results")


def fit_segments(results, count, point, shift, bias, square_weight=1, stride=1):
    """The results have `point` bits after the point. The first may be a special case, and is left out."""
    low, high = ((bits.view(np.float32).astype(float) * 2.0**point).astype(np.int64) for bits in (results, results + 1))
    size = results.size // count
    offsets = np.arange(size) * OFFSETS.size // size
    fits = zip(np.split(low, count), np.split(np.maximum(high, low + 4), count))
    squares = SQUARES[offsets] * square_weight
    return [fit_segment(x[1:], y[1:], offsets[1:] // stride, squares[1:], shift, bias) for x, y in fits]


def fit_tables(run):
    tanh = [
        fit_segments(run("tanh.approx.f32", binades(exponent)), count, 39 - min(exponent, 0), 14, 0)
        for exponent, count in TANH_SEGMENTS.items()
    ]
    return {
        "RCP": fit_segments(run("rcp.approx.ftz.f32", binades(0)), 128, 39, 13, 0x7E7, stride=2),
        "RSQRT": fit_segments(run("rsqrt.approx.ftz.f32", binades(0, 2)), 128, 40, 14, 0x3FFF, 4),
        "SQRT": fit_segments(run("sqrt.approx.ftz.f32", binades(0, 2)), 128, 41, 16, 0xFFFF, 4),
        "EX2": fit_segments(run("ex2.approx.ftz.f32", binades(0)), 64, 37, 13, 0x17E2),
        "LG2": fit_segments(run("lg2.approx.ftz.f32", binades(0)), 64, 38, 12, 0x345, 2),
        "SIN": fit_segments(run("sin.approx.ftz.f32", quadrant()), 64, 37, 12, 0),
        "TANH": [segment for binade in tanh for segment in binade],
    }


def write_table(tables, path):
    lines = [
        "// The segments of the approximate instructions. tests/sim/approximations.py fits them to a GPU's results.",
        '#include "sim/isa/approximate.h"',
        "\n// clang-format off",
    ]
    for name, segments in tables.items():
        items = [f"{{{a}, {b}, {c}}}," for a, b, c in segments]
        lines.append(f"const Segment SIM_{name}_SEGMENTS[{len(items)}] = {{")
        lines += ["    " + " ".join(items[first : first + 4]) for first in range(0, len(items), 4)] + ["};"]
    path.write_text("\n".join([*lines, "// clang-format on\n"]))


def differences(driver, opcode, inputs):
    import tilecc.sim

    got, want = inputs.copy(), on_gpu(driver, opcode, inputs)
    tilecc.sim.launch(
        kernel(opcode, 8 * got.itemsize), "each", grid=got.size // (ROWS * THREADS), block=THREADS, args=[got]
    )
    wrong = np.flatnonzero(got != want)
    examples = [f"{inputs[i]:x} gives {got[i]:x} for {want[i]:x}" for i in wrong[:: max(1, wrong.size // 4)]]
    print(f"{opcode:24} {wrong.size} of {got.size} differ", *examples, sep="; ")
    return wrong.size


def check(driver, step):
    words = np.arange(0, 1 << 32, step, dtype=np.uint64)
    words = np.concatenate([words, np.arange(1 << 16, dtype=np.uint64) << np.uint64(16)])  # the round numbers
    words = np.resize(words, -(-words.size // (ROWS * THREADS)) * ROWS * THREADS)
    names = [f"{name}.approx" for name in "ex2 lg2 rcp rsqrt sqrt sin cos div".split()] + ["div.full"]
    singles = [f"{name}{flush}.f32" for name in names for flush in ("", ".ftz")] + ["tanh.approx.f32"]
    cases = [(opcode, words.astype(np.uint32)) for opcode in singles]
    doubles = ("rcp.approx.ftz.f64", "rsqrt.approx.ftz.f64", "rsqrt.approx.f64")
    cases += [(opcode, words << np.uint64(32) | words >> np.uint64(7)) for opcode in doubles]
    halves = ("ex2.approx.f16", "ex2.approx.ftz.bf16", "tanh.approx.f16", "tanh.approx.bf16")
    cases += [(opcode, np.arange(1 << 16, dtype=np.uint16)) for opcode in halves]
    return sum(differences(driver, *case) for case in cases)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["fit", "check"])
    parser.add_argument("--step", type=int, default=251, help="for check; default: 251")
    parser.add_argument("--table", type=pathlib.Path, default=TABLE, help="for fit")
    options, driver = parser.parse_args(), Driver()
    if options.action == "check":
        sys.exit(check(driver, options.step) > 0)
    write_table(fit_tables(lambda opcode, inputs: on_gpu(driver, opcode, inputs)), options.table)


if __name__ == "__main__":
    main()
