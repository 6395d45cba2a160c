"""Random kernels for the scheduler: chains of MMAs in a pipelined loop, fed and surrounded in every way it knows.

Inputs lie between -3 and 3, and every result is wrapped back into that range before it is multiplied again, so all
sums are exact.
"""

import contextlib
import math

from program import Case, Tensor

SWITCHES = [
    "disable_tma", "disable_warp_specialization", "disable_turns", "disable_multicast", "disable_stream_k", "pdl",
    "disable_wgmma",
]  # fmt: skip
FILLS = [
    "copy", "copy", "copy", "copy", "loop", "gather", "gather by shared", "gather by fragment", "masked", "either",
    "rows", "pages", "halves", "computed", "converted",
]  # fmt: skip
RESPELT_FILLS = [
    "bounded",
    "columns first",
    "flat",
    "by each thread",
    "two copies",
    "copy or mask",
    "transposed",
    "cleared",
]
LONGEST = 6  # of the loops whose length is read from a tensor


def wrapped(value, dtype):
    return f"T.cast(T.cast({value}, T.int32) % 7 - 3, T.{dtype})"


class Kernel:
    def __init__(self, choices, target):
        self.choices, self.target = choices, target
        self.tensors, self.declarations, self.before, self.lines, self.depth = [], [], [], [], 0
        self.threads = choices.pick([128, 256, 128, 256, 384])
        self.rows = choices.pick([self.threads // 2] * 3 + [64])
        self.dtype = choices.pick(["float16", "bfloat16"])
        self.sums, self.tiles = [], []
        self.found = None  # the name of a number from 0 to LONGEST that one thread has looked up for the block
        self.may_jump = False

    def emit(self, *lines):
        self.lines += ["    " * self.depth + line for line in lines]

    @contextlib.contextmanager
    def within(self, heading):
        self.emit(heading)
        self.depth += 1
        yield
        self.depth -= 1

    def tensor(self, prefix, shape, dtype, **form):
        self.tensors.append(Tensor(f"{prefix}{len(self.tensors)}", tuple(shape), dtype, **form))
        return self.tensors[-1].name

    def buffer(self, space, shape, dtype):
        name = f"{space[0]}{len(self.declarations)}"
        self.declarations.append(f"{name} = T.alloc_{space}({tuple(shape)}, T.{dtype})")
        return name

    def number(self, counter, count):
        """A value between -3 and 3 that only the launch knows."""
        return f"{self.tensor('In', (count,), 'int32')}[{counter}]"


# ---- Loads ----


def row_numbers(kernel, form, rows):
    """The text of the row that `i` stands for. Some lie outside the tensor."""
    moves = kernel.choices.chance(50)
    table = kernel.tensor("In", (kernel.trips, rows), "int32")
    if form.startswith("gather by"):
        held = kernel.buffer(form.split()[-1], (rows,), "int32")
        (kernel.emit if moves else kernel.before.append)(f"T.copy({table}[{'k' if moves else 0}, :], {held})")
        return f"{held}[i]"
    return f"{table}[{'k' if moves else 0}, i]"


def edge_mask(kernel, row, column, shape):
    """It hides what lies outside the tensor, or a little more or less."""
    choices = kernel.choices
    below, before = (
        f"{row} < {shape[0] + choices.pick([0, 0, 1, -1])}",
        f"{column} <= {shape[1] - choices.pick([1, 0, 2])}",
    )
    within = f"{row} >= {choices.pick([0, 1])} and {before}"
    return choices.pick([below, before, within, f"i < 9 + {kernel.number('k', kernel.trips)} or {below}"])


def respelt_fill(kernel, form, tile, shape, top):
    """The lines that fill a shared tile from a box of a tensor, in one of the ways that the planner rewrites."""
    choices, (rows, columns) = kernel.choices, shape
    whole = (rows * 3 - choices.pick([0, 5]), kernel.trips * columns - choices.pick([0, 8]))
    source, left = kernel.tensor("In", whole, kernel.dtype), f"k * {columns}"
    loop, element = f"for i, j in T.Parallel{shape}:", f"{source}[{top} + i, {left} + j]"
    mask = edge_mask(kernel, f"{top} + i", f"{left} + j", whole)
    masked = f"    {tile}[i, j] = T.if_then_else({mask}, {element}, 0)"
    numbered = f"{tile}[n // {columns}, n % {columns}] = {source}[{top} + n // {columns}, {left} + n % {columns}]"
    if form == "by each thread" and rows * columns % (4 * kernel.threads) == 0:
        turns, number = (
            rows * columns // (4 * kernel.threads),
            f"(r * {kernel.threads} + T.get_thread_binding()) * 4 + v",
        )
        return [
            f"for r in T.serial({turns}):",
            "    for v in T.vectorized(4):",
            f"        n = {number}",
            f"        {numbered}",
        ]
    if form in ("two copies", "copy or mask"):
        condition = choices.pick([f"{kernel.number('k', kernel.trips)} > 0", "k % 2 == 0"])
        first = f"T.copy({source}[{top} + {choices.pick([0, 8, -8])}, {left}], {tile})"
        second = [f"T.copy({source}[{top}, {left} + 8], {tile})"] if form == "two copies" else [loop, masked]
        return [f"if {condition}:", f"    {first}", "else:", *(f"    {line}" for line in second)]
    return {
        "columns first": [f"for j, i in T.Parallel({columns}, {rows}):", masked],
        "flat": [f"for n in T.Parallel({rows * columns}):", f"    {numbered}"],
        "transposed": [loop, f"    {tile}[i, j] = {source}[{top} + j, {left} + i]"],
        "cleared": [f"T.clear({tile})", loop, f"    if {mask}:", f"        {tile}[i, j] = {element}"],
    }.get(form, [loop, masked])


def interrupt(kernel):
    """A barrier or a jump, between one load and the next."""
    if kernel.choices.chance(8):
        kernel.emit("T.sync_threads()")
    if kernel.may_jump and kernel.choices.chance(8):
        kernel.emit(f"if {kernel.number('k', kernel.trips)} > 1:", f"    {kernel.choices.pick(['break', 'continue'])}")


def load(kernel, rows, columns, along, space="shared"):
    """A tile that each iteration fills, from the part of a tensor that one axis of the grid picks."""
    choices = kernel.choices
    if kernel.found and choices.chance(50):
        along = kernel.found
    if kernel.is_mixed:
        interrupt(kernel)
    form = choices.pick(FILLS + RESPELT_FILLS * (space == "shared") if kernel.is_mixed else ["copy"])
    if form in RESPELT_FILLS:
        tile = kernel.buffer(space, (rows, columns), kernel.dtype)
        kernel.emit(*respelt_fill(kernel, form, tile, (rows, columns), f"{along} % 3 * {rows}"))
        return tile
    tile, width = kernel.buffer(space, (rows, columns), kernel.dtype), kernel.trips * columns - choices.pick([0, 0, 8])
    stored = "float32" if form == "converted" else kernel.dtype
    source = kernel.tensor("In", (rows * 3, width), stored, is_dynamic=choices.chance(15))
    top, left, loop = f"{along} % 3 * {rows}", f"k * {columns}", f"for i, j in T.Parallel({rows}, {columns}):"
    if form in ("copy", "converted") or (space == "fragment" and form in ("rows", "pages", "halves")):
        kernel.emit(f"T.copy({source}[{top}, {left}], {tile})")
    elif form == "loop":
        kernel.emit(loop, f"    {tile}[i, j] = {source}[{top} + i, {left} + j]")
    elif form in ("pages", "halves"):
        size = 8 if form == "pages" else rows // 2
        origin = f"({kernel.number('p', rows // size)} + 3) * {size}"
        part = f"{tile}[p * {size} : (p + 1) * {size}, :]"
        kernel.emit(f"for p in T.unroll({rows // size}):", f"    T.copy({source}[{origin}, {left}], {part})")
    else:
        number = row_numbers(kernel, form, rows)
        row = f"{top} + i + 4 * {number}"
        element = f"{source}[{row}, {left} + j]"
        bodies = {
            "masked": [f"{tile}[i, j] = T.if_then_else({number} >= 0, {element}, 0)"],
            "either": [f"if {number} < 0:", f"    {tile}[i, j] = 0", "else:", f"    {tile}[i, j] = {element}"],
            "computed": [f"{tile}[i, j] = -{element}"],
            "rows": [f"T.copy({source}[{row}, {left} : {left} + {columns}], {tile}[i, :])"],
        }
        heading = f"for i in T.Parallel({rows}):" if form == "rows" else loop
        kernel.emit(heading, *("    " + line for line in bodies.get(form, [f"{tile}[i, j] = {element}"])))
    return tile


def resident(kernel, rows, columns):
    tile = kernel.buffer("shared", (rows, columns), kernel.dtype)
    source = kernel.tensor("In", (rows * 3, columns), kernel.dtype)
    kernel.before.append(f"T.copy({source}[block % 3 * {rows}, 0], {tile})")
    return tile


# ---- The loop's body ----


def right_operand(kernel, depth):
    """Its name, its width, and whether it is transposed."""
    choices = kernel.choices
    again = [(tile, rows, True) for tile, rows, columns in kernel.tiles if columns == depth]
    again += [(tile, columns, False) for tile, rows, columns in kernel.tiles if rows == depth]
    if again and choices.chance(30):
        return choices.pick(again)
    width, transposed = choices.pick([64, 32]), choices.chance(60)
    shape = (width, depth) if transposed else (depth, width)
    tile = resident(kernel, *shape) if kernel.tiles and choices.chance(20) else load(kernel, *shape, "x")
    kernel.tiles.append((tile, *shape))
    return tile, width, transposed


def new_sum(kernel, shape):
    name = kernel.buffer("fragment", shape, "float32")
    kernel.before.append(kernel.choices.pick([f"T.clear({name})"] * 3 + [f"T.fill({name}, 2)"]))
    kernel.sums.append((name, shape))
    return name


def register_work(kernel, result, width):
    choices, rows = kernel.choices, kernel.rows
    loop, form = f"for i, j in T.Parallel({rows}, {width}):", choices.below(7)
    if form == 1:
        scales = kernel.tensor("In", (kernel.trips, rows), "float32")
        kernel.emit(loop, f"    {result}[i, j] *= {scales}[k, i]")
    elif form == 2:
        top = new_sum(kernel, (rows,))
        kernel.emit(f"T.reduce_max({result}, {top}, dim=1, clear=False)", loop, f"    {result}[i, j] -= {top}[i]")
    elif form == 3:
        kernel.emit(loop, f"    {result}[i, j] = T.if_then_else(j + 16 * k <= i + 64, {result}[i, j] + 1, 0)")
    elif form == 4 and kernel.blocks < 10:
        total = kernel.tensor("Sum", (rows + 8, width), "float32")
        kernel.emit(f"T.atomic_add({total}[{kernel.number('k', kernel.trips)} + 2, 0], {result})")
    elif form == 5:
        kernel.emit(f"if {kernel.number('k', kernel.trips)} > 0:", f"    {loop}", f"        {result}[i, j] += 1")
    if form == 6 or choices.chance(20):
        factor = kernel.number("k", kernel.trips)
        kernel.emit(loop, f"    {new_sum(kernel, (rows, width))}[i, j] += {result}[i, j] * {factor}")


def chain(kernel, count):
    choices, rows, results = kernel.choices, kernel.rows, []
    for number in range(count):
        if results and choices.chance(75):
            result, depth = choices.pick(results)
            left = kernel.buffer(choices.pick(["fragment", "fragment", "shared"]), (rows, depth), kernel.dtype)
            kernel.emit(f"for i, j in T.Parallel({rows}, {depth}):")
            kernel.emit(f"    {left}[i, j] = {wrapped(f'{result}[i, j]', kernel.dtype)}")
        else:
            depth, space = choices.pick([64, 32]), "fragment" if kernel.is_mixed and choices.chance(15) else "shared"
            stays = count > 1 and choices.chance(40)
            left = resident(kernel, rows, depth) if stays else load(kernel, rows, depth, "y", space)
        right, width, transposed = right_operand(kernel, depth)
        options = f"transpose_B={transposed}, policy=T.GemmWarpPolicy.FullRow"
        if len(kernel.sums) < 3 and choices.chance(80 if number == count - 1 else 20):
            kernel.emit(f"T.gemm({left}, {right}, {new_sum(kernel, (rows, width))}, {options})")
            continue
        result = kernel.buffer("fragment", (rows, width), "float32")
        kernel.emit(f"T.gemm({left}, {right}, {result}, {options}, clear_accum=True)")
        register_work(kernel, result, width)
        results.append((result, width))
    if results and (not kernel.sums or choices.chance(30)):
        result, width = results[-1]
        kernel.emit(f"for i, j in T.Parallel({rows}, {width}):")
        kernel.emit(f"    {new_sum(kernel, (rows, width))}[i, j] += {result}[i, j]")


def look_up_in_one_thread(kernel):
    slot, thread = kernel.buffer("shared", (1,), "int32"), kernel.choices.pick([0, 70])
    value = f"{kernel.number('block', kernel.blocks)} + 3"
    kernel.before += [f"if T.get_thread_binding() == {thread}:", f"    {slot}[0] = {value}", f"found = {slot}[0]"]
    kernel.found = "found"


def iteration(kernel, mmas):
    """The body for the iteration `k`, which a table may tell to skip it or to end the loop."""
    choices = kernel.choices
    forms = ["plain"] * 6 + ["branch", "branch on chip", "continue", "break"]
    form = choices.pick(forms) if kernel.is_mixed and kernel.may_jump else "plain"
    table = kernel.tensor("In", (kernel.trips,), "int32") if form != "plain" else None
    if form == "branch on chip":
        held = kernel.buffer(choices.pick(["shared", "fragment"]), (kernel.trips,), "int32")
        kernel.before.append(f"T.copy({table}, {held})")
        table = held
    if form == "continue":
        kernel.emit(f"if {table}[k] > 1:", "    continue")
    with kernel.within(f"if not {table}[k] > 1:") if form.startswith("branch") else contextlib.nullcontext():
        chain(kernel, mmas)
    if form == "break":
        kernel.emit(f"if {table}[k] > 1:", "    break")


def pipelined_loop(kernel, mmas):
    choices, extent = kernel.choices, kernel.trips
    if kernel.is_mixed and choices.chance(20):
        look_up_in_one_thread(kernel)
    if kernel.is_mixed and kernel.trips == LONGEST:
        by_table = kernel.found or f"{kernel.number('block', kernel.blocks)} + 3"
        extent = choices.pick([by_table, f"block % {LONGEST + 1}", LONGEST])
    shapes = ["one"] * 5 + ["serial"] + ["two", "one more", "nested"] * kernel.is_mixed
    shape, stages = choices.pick(shapes), choices.pick([2, 3, 4, 2, 3, 1])
    kernel.may_jump = shape != "one more"
    if shape == "nested":
        with kernel.within(f"for pair in T.Pipelined(({extent}) // 2, num_stages={stages}):"):
            with kernel.within("for half in T.serial(2):"):
                kernel.emit("k = 2 * pair + half")
                iteration(kernel, mmas)
        return
    start = len(kernel.lines) + 1
    iterations = f"T.serial({extent})" if shape == "serial" else f"T.Pipelined({extent}, num_stages={stages})"
    with kernel.within(f"for k in {iterations}:"):
        iteration(kernel, mmas)
    body = kernel.lines[start:]
    if shape == "two":
        kernel.emit(
            f"for k in T.Pipelined({choices.below(2)}, {min(kernel.trips, 4)}, num_stages={choices.pick([stages, 2])}):"
        )
        kernel.lines += body
    if shape == "one more":
        kernel.emit("k = 0")
        kernel.lines += [line[4:] for line in body]


# ---- Around the loop ----


def store(kernel, name, shape, turn):
    """Each block and turn has rows of its own, and they may be moved, cut short or shuffled. Returns the tensor."""
    choices, rows = kernel.choices, shape[0]
    result = kernel.tensor("Out", (2 * kernel.blocks * rows, *shape[1:]), "float32")
    top, form = f"(2 * block + {turn}) * {rows}", choices.below(7) if len(shape) > 1 else 0
    if choices.chance(30):
        top += f" + {kernel.number('0', 1)}"
    loop = f"for i, j in T.Parallel{shape}:"
    if form == 1:
        limit = f"{rows} + {rows // 4} * {kernel.number('block', kernel.blocks)}"
        kernel.emit(f"limit = {limit}", loop, "    if i < limit:", f"        {result}[{top} + i, j] = {name}[i, j] + 1")
    elif form == 2:
        kernel.emit(loop, f"    {result}[{top} + (i + {kernel.number('0', 1)}) % {rows}, j] = {name}[i, j]")
    elif form == 3:
        kernel.emit(f"T.atomic_add({result}[{top}, 0], {name})")
    else:
        for step in range(6 if form > 4 else 0):
            kernel.emit(loop, f"    {name}[i, j] = T.max(T.abs({name}[i, j] - {step}) - 9, -{name}[i, j])")
        kernel.emit(f"T.copy({name}, {result}[{top}{', 0' * (len(shape) > 1)}])")
    return result


def tile(kernel, mmas, turn="0"):
    start = len(kernel.lines)
    pipelined_loop(kernel, mmas)
    kernel.lines[start:start] = ["    " * kernel.depth + line for line in kernel.before]
    return [store(kernel, name, shape, turn) for name, shape in kernel.sums][-1]


def surround(kernel, mmas):
    form = kernel.choices.pick(["plain"] * 4 + ["while", "break", "branch", "return"]) if kernel.is_mixed else "plain"
    value = kernel.number("block", kernel.blocks) if form != "plain" else None
    if form == "return":
        kernel.emit(f"if {value} < -1:", "    return")
    if form == "while":
        kernel.emit("turn = T.alloc_var(T.int32, init=0)")
        with kernel.within(f"while turn < T.min({value} + 2, 2):"):
            result = tile(kernel, mmas, "turn")
            kernel.emit("turn += 1")
        return result
    headings = {"break": "for turn in T.serial(2):", "branch": f"if {value} > -2:"}
    with kernel.within(headings[form]) if form in headings else contextlib.nullcontext():
        if form == "break":
            kernel.emit(f"if turn > {value} + 1:", "    break")
        return tile(kernel, mmas, "turn" if form == "break" else "0")


def second_kernel(kernel, result):
    """Reads what other blocks of the first have written."""
    shape = next(tensor.shape for tensor in kernel.tensors if tensor.name == result)
    element = f"{result}[{shape[0] - 1} - (row * 64 + i){', 1' * (len(shape) > 1)}]"
    last = kernel.tensor("Out", shape[:1], "float32")
    return [
        f"    with T.Kernel({shape[0] // 64}, threads=64) as row:",
        "        for i in T.Parallel(64):",
        f"            {last}[row * 64 + i] = {element}",
    ]


def generate(choices, target):
    kernel = Kernel(choices, target)
    size = choices.pick(["small"] * 48 + ["crowded"] * 7 + ["deep"] * 8 + ["crowded and deep"])
    crowds = [(17, 16), (12, 12), (15, 19), (140, 1)] if size == "crowded" else [(12, 12), (17, 9)]
    grid = choices.pick(crowds if "crowded" in size else [(1, 1), (2, 1), (3, 1), (2, 2), (4, 2)])
    kernel.blocks, kernel.is_mixed = math.prod(grid), choices.chance(85 if size == "small" else 35)
    kernel.trips = choices.between(40, 70) if "deep" in size else choices.pick([LONGEST, 3, LONGEST, 2, 5, 1, 9])
    if size != "small":
        kernel.threads, kernel.rows = choices.pick([(128, 64), (128, 64), (256, 128)][: 2 if "and" in size else 3])
    if size != "small" or choices.chance(30):
        kernel.declarations.append("T.annotate_min_blocks_per_sm(1)")
    mmas = choices.between(1, 5) if size == "small" else choices.pick([1, 1, 2] if size == "crowded" else [1])
    result = surround(kernel, mmas)
    clustered = size == "small" and grid[0] % 2 == 0 and target != "sm_80" and choices.chance(40)
    shape = f"{grid[0]}, {grid[1]}, threads={kernel.threads}"
    launch = f"ClusterKernel({shape}, cluster_dims=2)" if clustered else f"Kernel({shape})"
    after = second_kernel(kernel, result) if choices.chance(20) else []
    lines = [
        "@T.prim_func",
        "def main(",
        *(f"    {tensor.name}: {tensor.annotation()}," for tensor in kernel.tensors),
        "):",
        f"    with T.{launch} as (x, y):",
        *("        " + line for line in [f"block = y * {grid[0]} + x", *kernel.declarations, *kernel.lines]),
        *after,
    ]
    switches = (choices.pick(SWITCHES),) if choices.chance(15) else ()
    return Case("\n".join(lines) + "\n", target, tuple(kernel.tensors), switches)
