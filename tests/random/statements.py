"""The statements of random kernels, and the kernels themselves."""

import contextlib
import math

from operands import (
    ANYWHERE,
    ON_CHIP,
    any_dtype,
    any_shape,
    existing_part,
    flat_index,
    index_names,
    load,
    new_tile,
    reshaped,
    some_part,
    source,
    store,
    target,
    window,
)
from program import INPUT_BOUND, Case, Part, Program, Scope, bound_of, fits, require

TARGETS = ("sm_90a", "sm_80", "sm_100a")

# ---- Copies ----


def load_statement(program, choices):
    load(program, choices, target(program, choices, any_shape(program, choices)))


def store_statement(program, choices):
    store(program, choices, some_part(program, choices))


def move(program, choices):
    given = some_part(program, choices, ANYWHERE)
    dtype = None if choices.chance(30) else given.tile.dtype
    taken = target(program, choices, given.shape, ANYWHERE, dtype, avoiding=[given])
    program.emit(f"T.copy({given}, {taken})")
    program.writes(taken, bound_of(given))


def fill(program, choices):
    part, value = target(program, choices, any_shape(program, choices)), choices.between(0, 3)
    program.emit(f"T.fill({part}, {value})")
    program.writes(part, lambda bounds: value)


def atomic(program, choices):
    """Every block and trip adds into the same window."""
    part, dtype = some_part(program, choices), choices.pick(["float32", "int32", "float16"])
    operation = choices.pick(["add", "add", "max", "min"]) if dtype == "int32" else "add"
    _, region = window(program, choices, "Sum", part.shape, dtype, [])
    program.emit(f"T.atomic_{operation}({region}, {part})")
    times = math.prod(count for _, count in program.counters())
    program.scopes[-1].effects.append(lambda bounds: fits(INPUT_BOUND + times * bound_of(part)(bounds), dtype))


def reshape(program, choices):
    tile = some_part(program, choices).tile
    elements = math.prod(tile.shape)
    columns = choices.pick([n for n in (2, 32, 3, 8, 64, 5, elements) if elements % n == 0])
    reshaped(program, tile, (elements // columns, columns))


# ---- Elementwise loops ----


def element(program, choices, written):
    """The text of one operand of the loop that writes `written`, and its bound."""
    shape, names = written.shape, index_names(written.shape)
    form = choices.pick(["same", "same", "same", "broadcast", "broadcast", "transposed", "shifted", "global", "index"])
    if form == "index":
        return f"({flat_index(names, shape)} + {choices.pick(program.counters())[0]}) % 7", lambda bounds: 6
    if form == "global":
        tensor = program.add_tensor("In", [n + choices.pick([0, 3]) for n in shape], any_dtype(program, choices))
        indices = [
            name + choices.pick(["", " + block", " - 1" * (n > 1)]) for name, n in zip(names, shape, strict=True)
        ]
        return f"{tensor.name}[{', '.join(indices)}]", lambda bounds: INPUT_BOUND
    if form == "broadcast" and len(shape) > 1:
        dropped = choices.below(len(shape))
        shape, names = shape[:dropped] + shape[dropped + 1 :], names[:dropped] + names[dropped + 1 :]
    elif form == "transposed":
        shape, names = shape[::-1], names[::-1]
    elif form == "shifted":
        forms = ["{0}", "({0} + 1) % {1}", "{0} // 2", "({1} - 1 - {0})", "0", "({0} + block) % {1}"]
        names = [choices.pick(forms).format(name, n) for name, n in zip(names, shape, strict=True)]
    part = source(program, choices, shape, ANYWHERE, avoiding=[written])
    return part.at(*names), bound_of(part)


def formula(program, choices, written, dtype):
    """Operands joined by operators, all in one dtype."""
    operands = [element(program, choices, written) for _ in range(choices.between(1, 3))]
    if written.tile in program.ready and choices.chance(50):
        operands.append((written.at(*index_names(written.shape)), bound_of(written)))
    operators = {
        "{} + {}": int.__add__,
        "{} - {}": int.__add__,
        "({}) * {}": lambda a, b: max(a * b, a, b),
        "T.max({}, {})": max,
        "T.if_then_else({1} > 0, {0}, {1})": max,
    }
    chosen = [choices.pick(list(operators)) for _ in operands[1:]]
    text = f"T.cast({operands[0][0]}, T.{dtype})"
    for operator, (operand, _) in zip(chosen, operands[1:], strict=True):
        text = operator.format(text, f"T.cast({operand}, T.{dtype})")

    def bound(bounds):
        total = operands[0][1](bounds)
        for operator, (_, operand_bound) in zip(chosen, operands[1:], strict=True):
            total = operators[operator](total, operand_bound(bounds))
        return fits(total, dtype)

    return f"T.cast({text}, T.{written.tile.dtype})", bound


def elementwise(program, choices):
    shape = some_part(program, choices).shape if choices.chance(80) else any_shape(program, choices)
    written = target(program, choices, shape, ANYWHERE)
    text, bound = formula(
        program, choices, written, choices.pick(["float32", "int32", "float32", "float16", "bfloat16"])
    )
    names = index_names(shape)
    guards = [f"{names[0]} % 2 == 0", f"{names[-1]} <= {names[0]} + block", f"{names[-1]} < {shape[-1] - 1}"]
    guard = f"if {choices.pick(guards)}:" if written.tile in program.ready and choices.chance(25) else None
    program.emit(f"for {', '.join(names)} in T.Parallel({', '.join(map(str, shape))}):")
    program.emit(*([f"    {guard}"] if guard else []), f"{'    ' * (1 + bool(guard))}{written.at(*names)} = {text}")
    program.writes(written, bound)


def by_threads(program, choices):
    """Each thread moves its own elements, so the compiler must put barriers around the loop."""
    given = some_part(program, choices, ("shared",))
    taken = target(program, choices, given.shape, ("shared", "shared", "global"), given.tile.dtype, avoiding=[given])
    count, shape = math.prod(given.shape), given.shape
    indices = [f"e // {math.prod(shape[d + 1 :])} % {n}" for d, n in enumerate(shape)]
    mirrored = [f"({n - 1} - {index})" for index, n in zip(indices, shape, strict=True)]
    program.emit(
        f"for step in T.serial({-(-count // program.threads)}):",
        f"    e = step * {program.threads} + T.get_thread_binding()",
        f"    if e < {count}:",
        f"        {taken.at(*indices)} = {given.at(*mirrored)}",
    )
    program.writes(taken, bound_of(given))


# ---- Reductions and scans ----


def wide_dtype(choices, part):
    return choices.pick([part.tile.dtype, "int32" if "int" in part.tile.dtype else "float32"]).replace(
        "float8_e4m3fn", "float32"
    )


def reduce(program, choices):
    given = some_part(program, choices, ("fragment", "fragment", "shared"))
    dim, operation = choices.below(len(given.shape)), choices.pick(["sum", "max", "min", "sum", "absmax", "abssum"])
    kept = given.shape[:dim] + given.shape[dim + 1 :] or (1,)
    taken = target(program, choices, kept, ("fragment", "fragment", "shared"), wide_dtype(choices, given), [given])
    clear = taken.tile not in program.ready or not choices.chance(60)
    program.emit(f"T.reduce_{operation}({given}, {taken}, dim={dim}{'' if clear else ', clear=False'})")
    length = given.shape[dim] if "sum" in operation else 1
    program.writes(taken, lambda bounds: length * bound_of(given)(bounds) + (0 if clear else bound_of(taken)(bounds)))


def scan(program, choices):
    given = some_part(program, choices)
    require(given.tile.dtype != "float8_e4m3fn")
    dim, reverse = choices.below(len(given.shape)), choices.chance(40)
    taken = target(program, choices, given.shape, ON_CHIP, given.tile.dtype, [given]) if choices.chance(50) else given
    program.emit(f"T.cumsum({given}, {taken}, dim={dim}{', reverse=True' * reverse})")
    program.writes(taken, lambda bounds: given.shape[dim] * bound_of(given)(bounds))


def reducer(program, choices):
    given = some_part(program, choices)
    names, dim, operation = (
        index_names(given.shape),
        choices.below(len(given.shape)),
        choices.pick(["sum", "max", "min"]),
    )
    size, index = (given.shape[dim], names[dim]) if choices.chance(70) else (1, "0")
    require(size <= 128)
    dtype = choices.pick(["float32", "int32"])
    taken = Part.whole(program.add_tile("fragment", (size,), dtype))
    pending = f"r{taken.tile.name}"
    program.declarations.append(f'{pending} = T.alloc_reducer(({size},), T.{dtype}, op="{operation}")')
    program.emit(
        f"T.reducer_init({pending})",
        f"for {', '.join(names)} in T.Parallel({', '.join(map(str, given.shape))}):",
        f"    T.reducer_update({pending}[{index}], T.cast({given.at(*names)}, T.{dtype}))",
        f"T.finalize_reducer({pending}, {taken})",
    )
    length = math.prod(given.shape) // size if operation == "sum" else 1
    program.writes(taken, lambda bounds: length * bound_of(given)(bounds))


# ---- Matrix products ----


def product_types(program, choices):
    """The operands' dtype, the size up to which the tensor cores take them exactly, and the accumulator's dtype."""
    rows = [("float16", 2048, "float32"), ("bfloat16", 256, "float32")] * 3
    rows += [
        ("float32", 2048, "float32"),
        ("int8", 127, "int32"),
        ("float16", 2048, "float16"),
        ("tfloat32", 2048, "float32"),
    ]
    return choices.pick(rows + [("float8_e4m3fn", 3, "float32")] * (program.target != "sm_80"))


def product(program, choices, c, types, clear):
    (m, n), k = c.shape, choices.pick(program.sizes)
    dtype, operand_limit, _ = types
    in_registers = choices.chance(25)
    transpose_a, transpose_b = not in_registers and choices.chance(20), choices.chance(50)
    a_spaces = ("fragment",) if in_registers else ("shared",)
    a = source(program, choices, (k, m) if transpose_a else (m, k), a_spaces, dtype, avoiding=[c])
    b = source(program, choices, (n, k) if transpose_b else (k, n), ("shared",), dtype, avoiding=[c])
    options = ", transpose_A=True" * transpose_a + ", transpose_B=True" * transpose_b
    options += choices.pick(["", "", ", policy=T.GemmWarpPolicy.FullRow", ", policy=T.GemmWarpPolicy.FullCol"])
    program.emit(f"T.gemm({a}, {b}, {c}{options}{f', clear_accum={clear}' if clear else ''})")

    def bound(bounds):
        left, right = bound_of(a)(bounds), bound_of(b)(bounds)
        total = k * left * right + (0 if clear == "True" else bound_of(c)(bounds))
        require(max(left, right) <= operand_limit and (dtype != "float8_e4m3fn" or total <= 4096))
        return total

    program.writes(c, bound)


def accumulator(program, choices, dtype):
    shape = (choices.pick(program.sizes), choices.pick(program.sizes))
    if program.target == "sm_100a" and shape[0] <= 128 <= program.threads and choices.chance(60):
        return Part.whole(program.add_tile("tmem", shape, dtype))
    part = existing_part(program, choices, shape, ("fragment",), dtype)
    return part or Part.whole(new_tile(program, choices, "fragment", shape, dtype))


def leave_tensor_memory(program, c):
    if c.tile.space == "tmem":
        taken = Part.whole(program.add_tile("fragment", c.shape, c.tile.dtype))
        program.emit(f"T.copy({c}, {taken})")
        program.writes(taken, bound_of(c))


def gemm(program, choices):
    types = product_types(program, choices)
    c = accumulator(program, choices, types[2])
    product(program, choices, c, types, None if c.tile in program.ready and choices.chance(70) else "True")
    leave_tensor_memory(program, c)


def gemm_loop(program, choices):
    """The loop that matters most, with other statements mixed in as attention has them."""
    types = product_types(program, choices)
    c = accumulator(program, choices, types[2])
    clears_first = c.tile.space == "fragment" and not choices.chance(25)
    if clears_first:
        program.emit(f"T.clear({c})")
        program.writes(c, lambda bounds: 0)
    with open_loop(program, choices, "Pipelined", may_be_empty=clears_first) as variable:
        product(program, choices, c, types, None if clears_first else f"{variable} == 0")
        block(program, choices.parts(0, 2) if choices.chance(50) else [])
    leave_tensor_memory(program, c)


# ---- Control flow ----


@contextlib.contextmanager
def open_loop(program, choices, kind, may_be_empty=True):
    require(len(program.scopes) < 4)
    variable, trips = (
        f"n{len(program.scopes)}",
        choices.pick([2, 1, 3, 4, 7, 5] if len(program.scopes) == 1 else [2, 1, 3]),
    )
    stages = choices.pick([2, 1, 3, 4, 0]) if kind == "Pipelined" else 1
    is_variable = kind != "unroll" and may_be_empty and choices.chance(25)
    extent = f"({choices.pick(program.counters())[0]} + {trips - 1}) % {trips + 1}" if is_variable else trips
    heading = f"for {variable} in T.{kind}({extent}{f', num_stages={stages}' if kind == 'Pipelined' else ''}):"
    with program.within(heading, Scope(variable, trips, max(stages, 1)), always_runs=not is_variable):
        yield variable


def loop(program, choices):
    with open_loop(program, choices, choices.pick(["serial", "Pipelined", "Pipelined", "Pipelined", "unroll"])):
        block(program, choices.parts(2, 5))


def branch(program, choices):
    require(len(program.scopes) < 4)
    counter, count = choices.pick(program.counters()[::-1])
    condition = choices.pick([f"{counter} % 2 == 0", f"{counter} > 0", f"{counter} < {count - 1}", None])
    condition = condition or f"{program.add_tensor('In', (count,), 'int32').name}[{counter}] >= 0"
    parts = choices.parts(1, 4)
    split = choices.between(1, 4)
    for heading, arm in ((f"if {condition}:", parts[:split]), ("else:", parts[split:])):
        if arm:
            with program.within(heading, Scope(), always_runs=False):
                block(program, arm)


WEIGHTS = {
    load_statement: 2, store_statement: 2, move: 4, fill: 1, elementwise: 5, reduce: 3, scan: 1, reducer: 1,
    gemm: 2, gemm_loop: 2, loop: 4, branch: 2, atomic: 1, by_threads: 1, reshape: 1,
}  # fmt: skip
STATEMENTS = [statement for statement, weight in WEIGHTS.items() for _ in range(weight)]


def block(program, parts):
    """What a loop or a branch leaves unread would otherwise never be compared, so it is stored at their end."""
    earlier = set(program.tiles)
    for choices in parts:
        with program.attempt():
            choices.pick(STATEMENTS)(program, choices)
    for tile in [tile for tile in program.unseen if tile in program.ready and tile.space in ON_CHIP]:
        if parts and tile not in earlier and (len(program.scopes) == 1 or tile == program.tiles[-1]):
            with program.attempt():
                store(program, parts[-1], Part.whole(tile))


SWITCHES = ["disable_tma", "disable_wgmma", "disable_warp_specialization", "disable_async_copy", "disable_shared_reuse"]


def generate(choices, targets=TARGETS):
    architecture = choices.pick(targets)
    threads = choices.pick([128, 128, 128, 128, 256, 256, 32, 64, 96, 384, 48, 512, 1, 31, 130])
    round_sizes, odd_sizes = [64, 32, 16, 64, 128, 96, 8], [1, 2, 3, 5, 7, 12, 17, 24, 33, 40, 48, 63, 72, 100]
    options = [n for n in round_sizes * 2 + odd_sizes * choices.chance(50) if n * n <= 128 * threads]
    sizes = [choices.pick(options) for _ in range(3)]
    program = Program(architecture, threads, choices.pick([(1,), (2,), (3,), (2, 2), (5,)]), sizes)
    switches = (choices.pick(SWITCHES),) if choices.chance(10) else ()
    block(program, choices.parts(2, 6))
    return Case(program.text(), architecture, tuple(program.tensors), switches)
