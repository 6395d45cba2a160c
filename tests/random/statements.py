"""The statements of random kernels that move and combine data."""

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
    part_of,
    reshaped,
    some_part,
    source,
    store,
    target,
    window,
)
from program import DTYPES, INPUT_BOUND, Part, bound_of, fits, require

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


def slide(program, choices):
    """Source and target overlap."""
    given = some_part(program, choices, ANYWHERE)
    shape = tuple(choices.pick([n, max(n - 1, 1), max(n - 8, 1), (n + 1) // 2]) for n in given.tile.shape)
    given, taken = (part_of(program, choices, given.tile, shape) for _ in range(2))
    program.emit(f"T.copy({given}, {taken})")
    program.writes(taken, bound_of(given))


def load_some_rows(program, choices):
    """The number of rows, and where they come from, are read from a tensor."""
    part = some_part(program, choices)
    require(part.is_whole and part.shape[0] > 1)
    counter, count = choices.pick(program.counters())
    index = f"{program.add_tensor('In', (count,), 'int32').name}[{counter}]"
    tensor = program.add_tensor("In", (part.shape[0] * 3, *part.shape[1:]), part.tile.dtype)
    rows = choices.pick([str(part.shape[0]), f"({index} + 5) * {part.shape[0]} // 8"])
    rest = ", :" * (len(part.shape) - 1)
    program.emit(
        f"rows, first = {rows}, {index} * {choices.pick([part.shape[0], 1, 8])}",
        f"T.copy({tensor.name}[first : first + rows{rest}], {part.tile.name}[0:rows{rest}])",
    )
    program.writes(part, lambda bounds: INPUT_BOUND)


def im2col(program, choices):
    rows, columns = (choices.pick(program.sizes) for _ in range(2))
    part = target(program, choices, (rows, columns), ("shared",), choices.pick(["float16", "float32"]))
    shape = (2, choices.between(5, 9), choices.between(5, 9), columns * choices.between(1, 2))
    image = program.add_tensor("In", shape, part.tile.dtype)
    pixel, tap = (choices.pick(program.counters())[0] for _ in range(2))
    stride, dilation, pad = choices.between(1, 2), choices.between(1, 2), choices.between(0, 2)
    program.emit(f"T.im2col({image.name}, {part}, {pixel}, ({tap} + 3) % 9, 3, {stride}, {dilation}, {pad})")
    program.writes(part, lambda bounds: INPUT_BOUND)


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


def histogram(program, choices):
    given = some_part(program, choices)
    taken, names = source(program, choices, (8,), ("shared", "global"), "int32", [given]), index_names(given.shape)
    slot = f"T.cast({given.at(*names)}, T.int64) % 8"
    program.emit(parallel(given.shape), f"    T.atomic_add({taken.at(slot)}, 1)")
    program.writes(taken, lambda bounds: bound_of(taken)(bounds) + math.prod(given.shape))


def reinterpret(program, choices):
    tile = some_part(program, choices).tile
    require(tile.dtype == "int32")
    view = f"T.view({tile.name}, {(*tile.shape[:-1], 2 * tile.shape[-1])}, T.int16)"
    taken = target(program, choices, (*tile.shape[:-1], 2 * tile.shape[-1]), ON_CHIP, "int16")
    program.emit(f"T.copy({view}, {taken})")
    program.writes(taken, lambda bounds: bound_of(Part.whole(tile))(bounds) + 1)


def unpack(program, choices):
    """Words are seen as narrow integers. A layout in shared memory might part those that straddle two."""
    tile = some_part(program, choices).tile
    bits = choices.pick([1, 2, 3, 5, 6] if tile.space == "fragment" else [1, 2])
    require(tile.dtype == "int32" and tile.shape[-1] * 32 % bits == 0)
    shape = (*tile.shape[:-1], tile.shape[-1] * 32 // bits)
    taken = target(program, choices, shape, ON_CHIP, "int8")
    program.emit(f"T.copy(T.view({tile.name}, {shape}, T.{choices.pick(['int', 'uint'])}{bits}), {taken})")
    program.writes(taken, lambda bounds: 2**bits)


def reshape(program, choices):
    tile = some_part(program, choices).tile
    require(tile.name.isidentifier())
    elements = math.prod(tile.shape)
    columns = choices.pick([n for n in (2, 32, 3, 8, 64, 5, elements) if elements % n == 0])
    reshaped(program, tile, (elements // columns, columns))


# ---- Elementwise loops ----


def parallel(shape):
    return f"for {', '.join(index_names(shape))} in T.Parallel({', '.join(map(str, shape))}):"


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
        forms = ["{0}", "({0} + 1) % {1}", "{0} // 2", "({1} - 1 - {0})", "0", "({0} + block) % {1}", "{0} * 2 % {1}"]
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
    program.emit(parallel(shape))
    program.emit(*([f"    {guard}"] if guard else []), f"{'    ' * (1 + bool(guard))}{written.at(*names)} = {text}")
    program.writes(written, bound)


def scatter(program, choices):
    """The loop permutes the elements that it writes, and goes through variables of its own."""
    given = some_part(program, choices)
    order, names = choices.pick([1, -1]), index_names(given.shape)
    taken = target(program, choices, given.shape[::order], ANYWHERE, given.tile.dtype, [given])
    forms = ["{0}", "({0} + 1) % {1}", "({1} - 1 - {0})", "({0} + block) % {1}"]
    places = [choices.pick(forms).format(name, n) for name, n in zip(names, given.shape, strict=True)]
    holder = f"T.alloc_var(T.{given.tile.dtype}, init={given.at(*names)})" if choices.chance(50) else given.at(*names)
    program.emit(parallel(given.shape), f"    held = {holder}", f"    {taken.at(*places[::order])} = held")
    program.writes(taken, bound_of(given))


def sum_by_hand(program, choices):
    """A serial loop along the last dimension, inside or outside a parallel one along the others."""
    given = some_part(program, choices)
    require(len(given.shape) > 1)
    *names, last = index_names(given.shape)
    taken = source(program, choices, given.shape[:-1], ON_CHIP, "float32", [given])
    loops = [parallel(taken.shape), f"for {last} in T.serial({given.shape[-1]}):"][:: choices.pick([1, -1])]
    program.emit(
        loops[0], f"    {loops[1]}", f"        {taken.at(*names)} += T.cast({given.at(*names, last)}, T.float32)"
    )
    program.writes(taken, lambda bounds: bound_of(taken)(bounds) + given.shape[-1] * bound_of(given)(bounds))


def one_element(program, choices):
    """Every thread reads one element, and one is written outside any parallel loop."""
    given, taken = some_part(program, choices), some_part(program, choices)
    places = [[f"{choices.pick(['0', 'block', n - 1])} % {n}" for n in part.shape] for part in (given, taken)]
    program.emit(f"one = T.cast({given.at(*places[0])}, T.{taken.tile.dtype})")
    program.emit(f"T.fill({taken}, one)" if choices.chance(50) else f"{taken.at(*places[1])} = one")
    program.writes(taken, bound_of(given))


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


def near_the_hardware(program, choices):
    """Each element is swapped for a function of itself if it equals its own parity. The rounding is exact."""
    given = some_part(program, choices)
    names, ahead = index_names(given.shape), program.add_tensor("In", (40,), "int32").name
    taken = source(program, choices, given.shape, ("shared", "global"), "int32", [given])
    own = f"T.cast({given.at(*names)}, T.int32)"
    rounded = f'T.cast(T.float32(T.__fns({own} | 64, 0, 1)), T.float8_e5m2, round="rs", rbits={own} ^ -12345)'
    program.emit(
        parallel(given.shape),
        f"    T.prefetch_{choices.pick(['l1', 'l2'])}({ahead}[{names[-1]}])",
        f"    T.atomic_cas({taken.at(*names)}, {own} & 1, T.int32({rounded}))",
    )
    program.writes(taken, lambda bounds: max(bound_of(taken)(bounds), 6))


# ---- Reductions and scans ----


def has_arithmetic(dtype):
    return DTYPES[dtype][1] > 100


def wide_dtype(choices, part):
    own = part.tile.dtype
    return choices.pick([own] * has_arithmetic(own) + ["int32" if "int" in own else "float32"])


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
    require(has_arithmetic(given.tile.dtype))
    dim, reverse = choices.below(len(given.shape)), choices.chance(40)
    taken = target(program, choices, given.shape, ON_CHIP, given.tile.dtype, [given]) if choices.chance(50) else given
    program.emit(f"T.cum{choices.pick(['sum', 'sum', 'max'])}({given}, {taken}, dim={dim}{', reverse=True' * reverse})")
    program.writes(taken, lambda bounds: given.shape[dim] * bound_of(given)(bounds))


def select(program, choices):
    """The places of extremes, the k largest, or a sort."""
    given = some_part(program, choices, ("fragment", "fragment", "shared"))
    dim, operation = choices.below(len(given.shape)), choices.pick(["reduce_argmax", "reduce_argmin", "topk", "sort"])
    length = given.shape[dim]
    require(math.prod(given.shape) <= 16 * program.threads)
    count = {"topk": choices.between(1, min(length, 5)), "sort": length}.get(operation, 1)
    shape = (*given.shape[:dim], count, *given.shape[dim + 1 :])
    places = target(program, choices, shape, ON_CHIP, "int32", [given])
    if operation == "sort":
        program.emit(f"T.sort({given}, dim={dim}, descending={choices.chance(50)}, indices={places})")
        program.writes(given, bound_of(given))
    elif operation == "topk":
        values = target(program, choices, shape, ON_CHIP, given.tile.dtype, [given, places])
        program.emit(f"T.topk({given}, {values}, {places}, dim={dim}, largest={choices.chance(50)})")
        program.writes(values, bound_of(given))
    else:
        program.emit(f"T.{operation}({given}, {places}, dim={dim})")
    program.writes(places, lambda bounds: length)


def general_scan(program, choices):
    """Each zero takes the last value before it that is not one."""
    given = some_part(program, choices)
    require(math.prod(given.shape) <= 16 * program.threads)
    function = "lambda early, late: T.if_then_else(late != 0, late, early)"
    program.emit(f"T.scan({given}, {function}, dim={choices.below(len(given.shape))}, reverse={choices.chance(40)})")
    program.writes(given, bound_of(given))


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
        parallel(given.shape),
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


def computed_from(program, choices, given):
    """A shared tile that only the next statement reads."""
    made, names = Part.whole(program.add_tile("shared", given.shape, given.tile.dtype)), index_names(given.shape)
    counter, count = choices.pick(program.counters())
    signs = program.add_tensor("In", (count, given.shape[0]), "int32").name
    value = f"T.cast({given.at(*names)}, T.int32) * (({signs}[{counter}, i] & 2) - 1)"
    program.emit(parallel(given.shape), f"    {made.at(*names)} = {value}")
    program.writes(made, bound_of(given))
    program.ready.remove(made.tile)
    program.unseen.remove(made.tile)
    return made


def product(program, choices, c, types, clear):
    (m, n), k = c.shape, choices.pick(program.sizes)
    dtype, operand_limit, _ = types
    require(c.tile.space != "tmem" or k * DTYPES[dtype][0] % 32 == 0)  # it has only the tensor cores' own shapes
    in_registers = choices.chance(25)
    transpose_a, transpose_b = not in_registers and choices.chance(20), choices.chance(50)
    a_spaces = ("fragment",) if in_registers else ("shared",)
    a = source(program, choices, (k, m) if transpose_a else (m, k), a_spaces, dtype, avoiding=[c])
    b = source(program, choices, (n, k) if transpose_b else (k, n), ("shared",), dtype, avoiding=[c])
    if choices.chance(15):
        b = computed_from(program, choices, b)
    options = ", transpose_A=True" * transpose_a + ", transpose_B=True" * transpose_b
    options += choices.pick(["", "", ", policy=T.GemmWarpPolicy.FullRow", ", policy=T.GemmWarpPolicy.FullCol"])
    if dtype == "float32" and choices.chance(40):
        options += ', precision="float32"'
        program.spent["remainders"] += sum(4 * math.prod(part.shape) for part in (a, b) if part.tile.space == "shared")
        program.require_room()
    program.emit(f"T.gemm({a}, {b}, {c}{options}{f', clear_accum={clear}' if clear else ''})")

    def bound(bounds):
        left, right = bound_of(a)(bounds), bound_of(b)(bounds)
        total = k * left * right + (0 if clear == "True" else bound_of(c)(bounds))
        require(max(left, right) <= operand_limit and (dtype != "float8_e4m3fn" or total <= 4096))
        return total

    program.writes(c, bound)


def has_tensor_memory(program):
    return program.target == "sm_100a" and program.threads % 32 == 0 and program.threads >= 128 and not program.in_role


def accumulator(program, choices, dtype):
    shape = (choices.pick(program.sizes), choices.pick(program.sizes))
    if has_tensor_memory(program) and shape[0] in (64, 128) and shape[1] % 16 == 0 and choices.chance(70):
        return Part.whole(program.add_tile("tmem", shape, dtype))
    part = existing_part(program, choices, shape, ("fragment",), dtype)
    return part or Part.whole(new_tile(program, choices, "fragment", shape, dtype))


def leave_tensor_memory(program, c):
    if c.tile.space == "tmem":
        taken = Part.whole(program.add_tile("fragment", c.shape, c.tile.dtype))
        program.emit(f"T.copy({c}, {taken})")
        program.writes(taken, bound_of(c))


def visit_tensor_memory(program, choices):
    given = some_part(program, choices)
    require(has_tensor_memory(program) and len(given.shape) == 2 and given.shape[0] <= 128)
    require(given.tile.space == "fragment" or given.shape[0] == 128)
    require(given.shape[1] * DTYPES[given.tile.dtype][0] % 4 == 0)  # the simulator knows only whole cells as written
    held = Part.whole(program.add_tile("tmem", given.shape, given.tile.dtype))
    program.emit(f"T.copy({given}, {held})")
    program.writes(held, bound_of(given))
    part = part_of(
        program, choices, held.tile, (held.shape[0], choices.pick([held.shape[1], (held.shape[1] + 1) // 2]))
    )
    taken = target(program, choices, part.shape, ANYWHERE, given.tile.dtype)
    program.emit(f"T.copy({part}, {taken})")
    program.writes(taken, bound_of(part))


def gemm(program, choices):
    types = product_types(program, choices)
    c = accumulator(program, choices, types[2])
    product(program, choices, c, types, None if c.tile in program.ready and choices.chance(70) else "True")
    leave_tensor_memory(program, c)


def side_operand(program, choices, shape, value):
    """Bytes that only the next statement reads, which needs a whole warp."""
    require(program.threads >= 32)
    tile = new_tile(program, choices, choices.pick(ON_CHIP), shape, "int8")
    program.emit(parallel(shape), f"    {tile.name}[i, j] = T.cast({value}, T.int8)")
    return tile.name


def sparse_gemm(program, choices):
    dtype, limit, sum_dtype = product_types(program, choices)
    (m, n), k = (choices.pick(program.sizes) for _ in range(2)), choices.pick([32, 64, 16, 48, 128])
    c, transposed = target(program, choices, (m, n), ("fragment",), sum_dtype), choices.chance(50)
    a = source(program, choices, (m, k // 2), ON_CHIP, dtype, avoiding=[c])
    b = source(program, choices, (n, k) if transposed else (k, n), ("shared",), dtype, avoiding=[c])
    codes, columns = ("0x4EE4E4", k // 4) if DTYPES[dtype][0] == 4 else ("0xEDC984", k // 8)
    metadata = side_operand(program, choices, (m, columns), f"{codes} >> (i + 2 * j + i // 8) % 5 * 4")
    program.emit(f"T.gemm_sp({a}, {metadata}, {b}, {c}, transpose_B={transposed}, clear_accum=True)")

    def bound(bounds):
        left, right = bound_of(a)(bounds), bound_of(b)(bounds)
        require(max(left, right) <= limit)
        return k * left * right

    program.writes(c, bound)


def scaled_gemm(program, choices):
    (m, n), k = (choices.pick(program.sizes) for _ in range(2)), choices.pick([64, 32, 128, 96])
    dtype, block = choices.pick(["float8_e4m3fn", "float4_e2m1fn", "float8_e5m2"]), choices.pick([32, 64])
    c = target(program, choices, (m, n), ("fragment",), "float32")
    a, b = (source(program, choices, (rows, k), ON_CHIP, dtype) for rows in (m, n))
    factors = [side_operand(program, choices, (rows, -(-k // block)), "127 + (i // 3 + j) % 2") for rows in (m, n)]
    options = f"clear_accum=True, k_start=0, sf_a_granularity_k={block}, sf_b_granularity_k={block}"
    program.emit(f"T.gemm_blockscaled({a}, {b}, {c}, {', '.join(factors)}, transpose_B=True, {options})")
    program.writes(c, lambda bounds: 4 * k * bound_of(a)(bounds) * bound_of(b)(bounds))
