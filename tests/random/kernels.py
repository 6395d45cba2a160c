"""Random kernels: their loops and branches, and the families that they are drawn from."""

import contextlib
import dataclasses

import pipelines
import statements as simple
from operands import ON_CHIP, any_dtype, any_shape, load, some_part, store
from program import Case, Part, Program, Scope, Style, Tile, require

TARGETS = ("sm_90a", "sm_80", "sm_100a")
SWITCHES = ["disable_tma", "disable_wgmma", "disable_warp_specialization", "disable_async_copy", "disable_shared_reuse"]

# ---- Loops ----


@contextlib.contextmanager
def open_loop(program, choices, kind, may_be_empty=True, always_ends=True):
    require(len(program.scopes) < 4)
    variable = f"n{len(program.scopes)}"
    trips = choices.pick([2, 1, 3, 4, 7, 5] if len(program.scopes) == 1 and program.blocks < 10 else [2, 1, 3])
    is_variable = kind != "unroll" and may_be_empty and choices.chance(25)
    extent = f"({choices.pick(program.counters())[0]} + {trips - 1}) % {trips + 1}" if is_variable else trips
    stages = f", num_stages={choices.pick(program.style.stages)}" * (kind == "Pipelined")
    heading = f"for {variable} in T.{kind}({extent}{stages}):"
    keeps = not may_be_empty or program.oddly(choices, 60)  # whether what it fills may be used after it
    if kind == "while":
        program.emit(f"{variable}_next = T.alloc_var(T.int32, init=0)")
        heading = f"while {variable}_next < {extent}:"
    with program.within(heading, Scope(variable, trips), always_runs=always_ends and not is_variable and keeps):
        if kind == "while":
            program.emit(f"{variable} = {variable}_next", f"{variable}_next += 1")
        yield variable


def loop(program, choices):
    kind, jumps = choices.pick(["serial", "Pipelined", "Pipelined", "Pipelined", "unroll", "while"]), choices.chance(15)
    with open_loop(program, choices, kind, always_ends=not jumps):
        parts = choices.parts(2, 5)
        split = choices.between(0, 3) if jumps else 0
        block(program, parts[:split])
        if jumps:
            program.emit(f"if {condition(program, choices)}:", f"    {choices.pick(['continue', 'break'])}")
        block(program, parts[split:])


def gemm_loop(program, choices):
    """The loop that matters most, with other statements mixed in as attention has them."""
    types = simple.product_types(program, choices)
    c = simple.accumulator(program, choices, types[2])
    clears_first = c.tile.space == "fragment" and not choices.chance(25)
    if clears_first:
        program.emit(f"T.clear({c})")
        program.writes(c, lambda bounds: 0)
    parts, split = choices.parts(0, 3) if choices.chance(50) else [], choices.below(3)
    with open_loop(program, choices, "Pipelined", may_be_empty=clears_first) as variable:
        block(program, parts[:split])
        simple.product(program, choices, c, types, None if clears_first else f"{variable} == 0")
        block(program, parts[split:])
    simple.leave_tensor_memory(program, c)


def double_buffer(program, choices):
    """Each trip loads one stage of a ring while it works on the other."""
    shape, dtype = any_shape(program, choices), any_dtype(program, choices)
    first, second = (program.add_tile("shared", shape, dtype) for _ in range(2))
    load(program, choices, Part.whole(first))
    with open_loop(program, choices, choices.pick(["serial", "Pipelined", "unroll"])) as variable:
        stages = [f"({first.name}, {second.name})[({variable} + {ahead}) % 2]" for ahead in (0, 1)]
        current, following = (Tile(stage, "shared", shape, dtype, first.name) for stage in stages)
        load(program, choices, Part.whole(following))
        program.ready = [tile for tile in program.ready if tile.storage != first.name] + [current]
        store(program, choices, Part.whole(current))
        block(program, choices.parts(0, 2))
    program.ready = [tile for tile in program.ready if tile.storage != first.name]


# ---- Branches ----


def condition(program, choices):
    counter, count = choices.pick(program.counters()[::-1])
    form = choices.pick([f"{counter} % 2 == 0", f"{counter} > 0", f"{counter} < {count - 1}", "tensor", "tile"])
    if form == "tensor":
        return f"{program.add_tensor('In', (count,), 'int32').name}[{counter}] >= 0"
    if form == "tile":
        part = some_part(program, choices)
        return f"T.cast({part.at(*(f'{counter} % {n}' for n in part.shape))}, T.float32) >= 0"
    return form


def branch(program, choices):
    require(len(program.scopes) < 4)
    parts, split = choices.parts(1, 4), choices.between(1, 4)
    for heading, arm in ((f"if {condition(program, choices)}:", parts[:split]), ("else:", parts[split:])):
        if arm:
            with program.within(heading, Scope(), always_runs=False):
                block(program, arm)


def some_warps(program, choices):
    """Only a part of the block makes a copy."""
    require(program.threads >= 64)
    part, first = some_part(program, choices, ("shared",)), choices.below(program.threads // 32) * 32
    heading = f"if {first} <= T.get_thread_binding() < {first + choices.pick([32, 64, 128])}:"
    with program.within(heading, Scope(), always_runs=False):
        choices.pick([load, store])(program, choices, part)


def warpgroup(program, choices):
    """One warpgroup works alone, on shared tiles and on fragments of its own."""
    require(program.threads >= 256 and len(program.scopes) < 3 and not program.in_role)
    whole_block = program.threads, program.style, False
    with program.within(f"with T.ws({choices.below(program.threads // 128)}):", Scope(), always_runs=False):
        program.ready = [tile for tile in program.ready if tile.space in ("shared", "global")]
        program.threads, program.style, program.in_role = (
            128,
            dataclasses.replace(program.style, weights=COMMON, oddity=0),
            True,
        )
        block(program, choices.parts(1, 3))
        program.threads, program.style, program.in_role = whole_block


# ---- Kernels ----


def block(program, parts):
    """What a loop or a branch leaves unread would otherwise never be compared, so it is stored at their end."""
    earlier = set(program.tiles)
    options = [statement for statement, weight in program.style.weights.items() for _ in range(weight)]
    for choices in parts:
        with program.attempt():
            choices.pick(options)(program, choices)
    for tile in [tile for tile in program.unseen if tile in program.ready and tile.space in ON_CHIP]:
        if parts and tile not in earlier and (len(program.scopes) == 1 or tile == program.tiles[-1]):
            with program.attempt():
                store(program, parts[-1], Part.whole(tile))


COMMON = {
    simple.load_statement: 3, simple.store_statement: 3, simple.move: 6, simple.fill: 1, simple.elementwise: 8,
    simple.reduce: 5, simple.gemm: 3, gemm_loop: 3, loop: 7, branch: 3, simple.atomic: 2,
}  # fmt: skip
RARE = dict.fromkeys([
    simple.scan, simple.reducer, simple.by_threads, simple.reshape, simple.slide, simple.load_some_rows, simple.im2col,
    simple.histogram, simple.reinterpret, simple.scatter, simple.sum_by_hand, simple.one_element, double_buffer,
    some_warps, simple.visit_tensor_memory, warpgroup, simple.unpack, simple.select, simple.general_scan,
    simple.near_the_hardware, simple.sparse_gemm, simple.scaled_gemm,
], 1)  # fmt: skip

ROUND = Style(
    threads=[128, 128, 128, 256, 256, 32, 64, 96, 384, 512],
    sizes=[64, 32, 16, 64, 128, 96, 8],
    grids=[(1,), (2,), (3,), (2, 2), (5,)],
    stages=[2, 1, 3, 4, 0],
    weights=COMMON | RARE,
    oddity=100,
)
ODD = Style(
    [*ROUND.threads, 48, 1, 31, 130],
    [*ROUND.sizes, 1, 2, 3, 5, 7, 12, 17, 24, 33, 40, 48, 63, 72, 100],
    ROUND.grids,
    ROUND.stages,
    ROUND.weights,
    oddity=100,
)
PRODUCTS = Style(
    [128, 128, 256, 384], [64, 64, 64, 128, 32], ROUND.grids, [2, 3, 1, 4], ROUND.weights | {gemm_loop: 30}, 20
)
# Enough blocks, and stages enough to fill a multiprocessor, for blocks to persist and to share their loads.
CROWDED = Style([128, 128, 256], [64], [(8, 8), (12, 11), (14, 10)], [8, 9], COMMON | {gemm_loop: 100}, 0)
STYLES = [ROUND] * 16 + [ODD] * 20 + [PRODUCTS] * 12 + [CROWDED] * 2


def generate(choices, targets=TARGETS, more_statements=None):
    architecture, style = choices.pick(targets), choices.pick(STYLES)
    if choices.chance(20):
        return pipelines.generate(choices, architecture)
    drawn = dataclasses.replace(style, weights=style.weights | (more_statements or {}))
    threads = choices.pick(style.threads)
    sizes = [choices.pick([n for n in style.sizes if n * n <= 128 * threads]) for _ in range(3)]
    program = Program(architecture, threads, choices.pick(style.grids), sizes, drawn)
    switches = (choices.pick(SWITCHES),) if program.oddly(choices, 12) else ()
    block(program, choices.parts(1, 2) if style is CROWDED else choices.parts(2, 5))
    return Case(program.text(), architecture, tuple(program.tensors), switches)
