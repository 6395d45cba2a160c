"""Finds or makes the tiles and tensors that a statement needs, so that statements feed one another."""

import math

from program import DTYPES, INPUT_BOUND, PACKED, Part, Tile, bound_of, fits, require

ON_CHIP = ("shared", "fragment")
ANYWHERE = ("shared", "fragment", "shared", "fragment", "shared", "fragment", "global")


def any_dtype(program, choices):
    common = ["float32", "float16", "int32", "bfloat16"]
    rare = ["int8", "int16", "int64", "float64", "float8_e4m3fn", "float8_e5m2", *PACKED]
    return choices.pick(common * 6 + rare)


def any_shape(program, choices):
    rank = choices.pick([2, 2, 2, 2, 1, 3])
    shape = tuple(choices.pick(program.sizes) for _ in range(min(rank, 2)))
    return (choices.between(1, 3), *shape) if rank == 3 else shape


def flat_index(names, shape):
    places = [math.prod(shape[d + 1 :]) for d in range(len(shape))]
    return " + ".join(name if place == 1 else f"{name} * {place}" for name, place in zip(names, places, strict=True))


def index_names(shape):
    return ["i", "j", "k"][: len(shape)]


# ---- Layouts ----


def shared_layout(tile, choices):
    if len(tile.shape) != 2:
        return None
    rows, columns = tile.shape
    formulas = ["[j, i]", f"[i, (i + j) % {columns}]", f"[{rows - 1} - i, j]", f"[i * {columns + 8} + j]"]
    formulas += ["[j // 16, i, j % 16]"] * (columns % 16 == 0)
    formulas += ["[i, ((j // 8) ^ (i % 8)) * 8 + j % 8]"] * (columns % 64 == 0)
    return f"T.Layout({tile.shape}, lambda i, j: {choices.pick(formulas)})"


def fragment_layout(program, tile, choices):
    names = index_names(tile.shape)
    order = choices.pick([1, -1])
    flat, run = flat_index(names[::order], tile.shape[::order]), choices.pick([1, 2, 4, 3])
    threads = choices.pick([program.threads, program.threads, min(program.threads, 32)])
    require(math.prod(tile.shape) <= 200 * threads)
    copies = 2 if 2 * threads <= program.threads and choices.chance(50) else 1
    thread = f"({flat}) // {run} % {threads}" + f" + copy * {threads}" * (copies > 1)
    slot, parameters = f"({flat}) // {run * threads} * {run} + ({flat}) % {run}", names + ["copy"] * (copies > 1)
    return f"T.Fragment({tile.shape}, lambda {', '.join(parameters)}: ({thread}, {slot}), replicate={copies})"


def new_tile(program, choices, space, shape, dtype):
    tile = program.add_tile(space, shape, dtype)
    if space in ON_CHIP and program.oddly(choices, 10):
        layout = shared_layout(tile, choices) if space == "shared" else fragment_layout(program, tile, choices)
        if layout:
            program.declarations.append(f"T.annotate_layout({{{tile.name}: {layout}}})")
    return tile


# ---- Parts of tiles ----


def part_of(program, choices, tile, shape):
    origin = []
    for size, extent in zip(tile.shape, shape, strict=True):
        counter, _ = choices.pick(program.counters())
        step = choices.pick([extent, 8, 1])
        places = (size - extent) // step + 1
        is_moving = places > 1 and choices.chance(30)
        origin.append(f"{counter} % {places} * {step}" if is_moving else str(choices.below(places) * step))
    return Part(tile, tuple(origin), shape)


def existing_part(program, choices, shape, spaces, dtype=None, avoiding=()):
    """A part of an initialised tile, or None. Mostly it is the whole of one."""
    banned = {part.tile.storage for part in avoiding}
    tiles = [t for t in program.ready if t.space in spaces and dtype in (None, t.dtype) and t.storage not in banned]
    tiles = [t for t in tiles if len(t.shape) == len(shape) and all(map(int.__ge__, t.shape, shape))]
    tiles = tiles if choices.chance(25) else [tile for tile in tiles if tile.shape == shape]
    return part_of(program, choices, choices.pick(tiles[::-1]), shape) if tiles and choices.chance(75) else None


def some_part(program, choices, spaces=ON_CHIP):
    """Something to work on, of any shape: usually the result of an earlier statement."""
    tiles = [tile for tile in program.ready if tile.space in spaces]
    if not tiles or not choices.chance(85):
        return source(program, choices, any_shape(program, choices), spaces)
    tile = choices.pick(tiles[::-1])
    shape = tuple(choices.pick([n, (n + 1) // 2, max(n - 1, 1)]) for n in tile.shape)
    return part_of(program, choices, tile, shape) if choices.chance(15) else Part.whole(tile)


def source(program, choices, shape, spaces=ON_CHIP, dtype=None, avoiding=()):
    """An initialised part of that shape. If it is new, a statement that fills it comes first."""
    part = existing_part(program, choices, shape, spaces, dtype, avoiding)
    if part and program.oddly(choices, 150):
        return program.reads(choices, part)
    earlier = existing_part(program, choices, shape, ON_CHIP) if program.oddly(choices, 50) else None
    part = Part.whole(new_tile(program, choices, choices.pick(spaces), shape, dtype or any_dtype(program, choices)))
    if earlier:
        narrow(program, earlier, part)
    else:
        load(program, choices, part)
    return program.reads(choices, part)


def target(program, choices, shape, spaces=ON_CHIP, dtype=None, avoiding=()):
    """A part to overwrite."""
    part = existing_part(program, choices, shape, spaces, dtype, avoiding) if choices.chance(40) else None
    return part or Part.whole(
        new_tile(program, choices, choices.pick(spaces), shape, dtype or any_dtype(program, choices))
    )


def narrow(program, wide, part):
    names = index_names(part.shape)
    program.emit(
        f"for {', '.join(names)} in T.Parallel({', '.join(map(str, part.shape))}):",
        f"    {part.at(*names)} = T.cast(T.cast({wide.at(*names)}, T.int64) % 7 - 3, T.{part.tile.dtype})",
    )
    program.writes(part, lambda bounds: INPUT_BOUND)


def reshaped(program, tile, shape):
    view = Tile(f"v{len(program.tiles)}", tile.space, shape, tile.dtype, tile.storage)
    program.tiles.append(view)
    program.declarations.append(f"{view.name} = T.reshape({tile.name}, {shape})")
    program.ready.append(view)


# ---- Windows of tensors ----


def window(program, choices, prefix, shape, dtype, counters):
    """A new tensor and a corner in it. Different values of the counters give windows that do not overlap."""
    is_ragged = program.oddly(choices, 35)
    corner, sizes = [[] for _ in shape], list(shape)
    leading = []
    for name, count in counters:
        d = choices.below(len(shape) + 1)
        if count > 1 and d == len(shape) and len(leading) + len(shape) < 5:
            leading.append((name, count))
        elif count > 1:
            corner[d % len(shape)].append(f"{name} * {sizes[d % len(shape)]}")
            sizes[d % len(shape)] *= count
    for d in range(len(shape) if is_ragged else 0):
        shift = choices.pick([0, 8, 1, 16, 3])
        corner[d] += [str(shift)] * (shift > 0)
        sizes[d] = max(sizes[d] + shift + choices.pick([0, -8, 8, -1, 5, -shape[d] // 2]), 1)
    form = {"is_dynamic": choices.chance(12), "offset": int(program.oddly(choices, 4))}
    form["gap"] = choices.pick([8, 1, 16]) if not form["is_dynamic"] and program.oddly(choices, 8) else 0
    tensor = program.add_tensor(prefix, [count for _, count in leading] + sizes, dtype, **form)
    starts = [" + ".join(terms) or "0" for terms in corner]
    slices = [f"{start} : {start} + {n}" for start, n in zip(starts, shape, strict=True)]
    return tensor, f"{tensor.name}[{', '.join([name for name, _ in leading] + slices)}]"


def copy_options(program, choices):
    preference = choices.pick(["tma", "cp_async", "sync"])
    return f', prefer_instruction="{preference}"' if program.oddly(choices, 30) else ""


def load(program, choices, part):
    dtype = any_dtype(program, choices) if program.oddly(choices, 12) else part.tile.dtype
    counters = [counter for counter in program.counters() if not program.oddly(choices, 20)]
    if len(program.grid) == 2 and counters[:1] == program.counters()[:1] and choices.chance(80):
        counters[0] = choices.pick(list(zip("xy", program.grid, strict=True)))
    tensor, region = window(program, choices, "In", part.shape, dtype, counters)
    if program.oddly(choices, 6):
        program.declarations.append(f"T.annotate_safe_value({{{tensor.name}: 2}})")
    program.emit(f"T.copy({region}, {part}{copy_options(program, choices)})")
    program.writes(part, lambda bounds: INPUT_BOUND)


def store(program, choices, part):
    """Windows of one block may overlap from trip to trip, which only a store that keeps its order gets right."""
    dtype = part.tile.dtype if DTYPES[part.tile.dtype][1] > 2**24 or not choices.chance(20) else "float32"
    block, *loops = program.counters()
    _, region = window(
        program, choices, "Out", part.shape, dtype, [block, *(c for c in loops if not choices.chance(15))]
    )
    program.emit(f"T.copy({part}, {region}{copy_options(program, choices)})")
    program.scopes[-1].effects.append(lambda bounds: fits(bound_of(part)(bounds), dtype))
    if part.is_whole and part.tile in program.unseen and len(program.scopes) == 1:
        program.unseen.remove(part.tile)
