"""Random statements of one thread: names, containers, helpers, branches and loops."""

import dataclasses

from formulas import FLOAT, INT, LIMITS, LONG, Formula, binary, condition, either_of, fit, index, literal, number
from places import Array, Container, Function, Name

KINDS = (INT, INT, INT, LONG, FLOAT)


def value_for(c, place, values):
    """An int32, a plain integer above all, may start a name that later holds a wider number."""
    kind = INT if values.kind != INT and c.chance(25) else values.kind
    low, high = max(values.low, -LIMITS[kind]), min(values.high, LIMITS[kind] - 1)
    return fit(c, number(c, place, kind, c.below(4)), low, high)


def observe(place, formula):
    low = f"T.int32({formula})" if formula.kind == FLOAT else formula
    high = f" + T.uint32({formula} >> 32)" * (formula.kind == LONG)
    place.say(f"{place.trace} = {place.trace} * 31 + T.uint32({low}){high}")


def block(c, place, least=1, most=4):
    """Its names end with it."""
    known, first_line = len(place.assignable), len(place.text.lines)
    for part in c.parts(least, most):
        kinds = PLAIN if place.is_plain else SIMPLE + NESTED * (place.room > 0) + place.special
        part.pick(kinds)(part, place)
    for name in place.assignable[known:]:
        if place.trace and c.chance(80):
            observe(place, name.read())
    if len(place.text.lines) == first_line:
        place.say("pass")


def inner_block(c, place):
    known = len(place.assignable)
    block(c, place)
    place.text.dead += [name.values.text for name in place.assignable[known:] if not name.is_variable]


def arms(c):
    """Independent choices for two blocks."""
    return [*c.parts(2, 2), type(c)(), type(c)()][:2]


# ---- Names ----


def new_name(c, place, text, kind, is_variable=False):
    most = min(c.pick((9, 1000, 2**29, 2**61)), LIMITS[kind] // 2 - 1)
    return Name(Formula(text, -most, most, kind), most, most, place.repeats, is_variable)


def admit(place, name):
    place.names += (name,)
    place.assignable += (name,)


def define(c, place):
    is_variable, kind = not place.is_plain and c.chance(20), c.pick(KINDS)
    name = new_name(c, place, place.text.new_name("w") if is_variable else place.new_name(c), kind, is_variable)
    start = literal(c.below(2)) if c.chance(30) else value_for(c, place, name.values)
    place.say(f"{name.values} = T.alloc_var(T.{kind}, {start})" if is_variable else f"{name.values} = {start}")
    admit(place, name)


def fix(c, place):
    formula = place.constant(c, number(c, place, c.pick(KINDS), 3))
    if place.trace:
        observe(place, place.names[-1].read() if formula.kind == LONG else formula)


def assign(c, place):
    if not place.assignable:
        return define(c, place)
    name = c.pick(place.assignable)
    step = name.unspent // 2 // (place.repeats // name.born)
    if not step or c.chance(50):
        return place.say(f"{name.values} = {value_for(c, place, name.values)}")
    change = fit(c, number(c, place, name.values.kind, 2), -step, step)
    name.unspent -= change.size * (place.repeats // name.born)
    symbol = c.pick("+-")
    place.say(c.pick((f"{name.values} {symbol}= {change}", f"{name.values} = {name.read()} {symbol} {change}")))


def target(c, place):
    """Something to assign, and the values that it takes; or None."""
    arrays = [array for array in place.arrays if array.is_writable]
    lists = [each for each in place.containers if each.holds_variables and not place.is_plain]
    options = [*arrays, *arrays, *lists, *lists, *place.assignable]
    chosen = c.pick(options) if options else None
    if isinstance(chosen, Array):
        return chosen.element(c, place, 1), chosen.values if not chosen.is_narrow else Formula("", -9999, 9999)
    return chosen and (chosen.item(c, place) if isinstance(chosen, Container) else chosen.values.text, chosen.values)


def store(c, place):
    targets = [each for each in (target(c, place) for _ in range(c.pick((1, 1, 2, 3)))) if each]
    values = [str(value_for(c, place, values)) for _, values in targets]
    if len(targets) == 2 and targets[0][1] == targets[1][1] and c.chance(50):
        place.say(f"{targets[0][0]} = {targets[1][0]} = {values[0]}")
    elif targets:
        place.say(f"{', '.join(text for text, _ in targets)} = {', '.join(values)}")


def update(c, place):
    """A remainder keeps an element within an interval that holds zero."""
    arrays = [each for each in place.arrays if each.is_writable and each.values.kind == INT and not each.is_narrow]
    if arrays:
        array = c.pick(arrays)
        place.say(f"{array.element(c, place, 1)} %= {fit(c, number(c, place, INT, 2), 1, min(array.values.high, 99))}")


def swap(c, place):
    pairs = [
        (a, b) for a in place.assignable for b in place.assignable if a is not b and a.values.kind == b.values.kind
    ]
    if pairs:
        a, b = c.pick(pairs)
        new = fit(c, b.read(), a.values.low, a.values.high), fit(c, a.read(), b.values.low, b.values.high)
        place.say(f"{a.values}, {b.values} = {new[0]}, {new[1]}")


# ---- Containers and arrays ----


def collect(c, place):
    name, count, form = place.text.new_name("t"), c.between(2, 4), c.below(4)
    if form == 3:
        inner = place.where()
        counter = Formula(place.text.new_name("x"), 0, count - 1)
        inner.know(counter)
        items = [number(c, inner, INT, 2)]
        text = f"[{items[0]} for {counter} in range({count})]"
    else:
        items = [number(c, place, INT, c.below(2)) for _ in range(count)]
        parts = [f"'{key}': {item}" for key, item in zip("abcd", items)] if form == 2 else map(str, items)
        text = ("({})", "[{}]", "{{{}}}")[form].format(", ".join(parts))
    place.say(f"{name} = {text}")
    place.containers += (Container(name, count, either_of("", *items), "abcd"[:count] * (form == 2)),)


def collect_variables(c, place):
    name, count, values = place.text.new_name("t"), c.between(2, 3), Formula("", -(10**6), 10**6)
    place.say(f"{name} = [T.alloc_var(T.int32, {value_for(c, place, values)}) for _ in range({count})]")
    place.containers += (Container(name, count, values, holds_variables=True),)


def local_array(c, place):
    name, count, values = place.text.new_name("L"), c.pick((2, 4, 8)), Formula("", -(10**6), 10**6)
    place.say(f"{name} = T.alloc_local(({count},), T.int32)")
    inner = place.inside(may_act=False)
    counter = inner.counter(0, count - 1)
    place.say(f"for {counter} in range({count}):")
    inner.say(f"{name}[{counter}] = {value_for(c, inner, values)}")
    place.arrays += (Array(name + "[{}]", (count,), values, is_writable=True),)


def move(c, place):
    """A part of an array onto another part of it, as slices or by a vectorized loop."""
    arrays = [each for each in place.arrays if each.is_writable and len(each.extents) == 1 and each.form[0] != "F"]
    if not arrays:
        return
    array = c.pick(arrays)
    most = c.between(1, array.extents[0])
    source, goal = (place.constant(c, index(c, place, array.extents[0] - most + 1)) for _ in range(2))
    if c.chance(40):
        counter = place.text.new_name("i")
        place.say(f"for {counter} in T.vectorized({most}):")
        place.inside().say(" = ".join(array.form.format(f"{start} + {counter}") for start in (goal, source)))
        return
    length = place.constant(c, fit(c, number(c, place, INT, 0), 1, most)) if c.chance(40) else most
    place.say(" = ".join(array.form.format(f"{start}:{start} + {length}") for start in (goal, source)))


# ---- Functions ----


def function(c, place):
    name, form = place.text.new_name("f"), c.below(3)
    parameters = [new_name(c, place, place.text.new_name("a"), c.pick(KINDS)) for _ in range(c.between(1, 2))]
    # One that all threads run alike may be called from anywhere later, so it keeps to memory that never changes.
    arrays = tuple(each for each in place.arrays if place.trace or each.form.startswith(("Line", "Table", "Bytes")))
    inner = place.inside(assignable=(), arrays=arrays, may_jump=False, special=(), is_plain=form == 1, trace="")
    inner.containers = tuple(each for each in place.containers if not each.holds_variables)
    inner.may_act = form < 2
    for parameter in parameters:
        admit(inner, parameter)
    names = ", ".join(each.values.text for each in parameters)
    if form == 2:
        result = number(c, inner, c.pick(KINDS), 2)
        place.say(f"{name} = lambda {names}: {result}")
    else:
        for line in ["@T.macro"] * (form == 0) + [f"def {name}({names}):"]:
            place.say(line)
        block(c, inner)
        result = number(c, inner, c.pick(KINDS), 2)
        inner.say(f"return {result}")
    place.functions += (Function(name, tuple(each.values for each in parameters), result, form < 2),)


# ---- Control flow ----


def branch(c, place):
    first, second = arms(c)
    name = new_name(c, place, place.text.new_name("v"), c.pick(KINDS)) if c.chance(20) else None
    place.say(f"if {condition(c, place, 2)}:")
    for heading, part in (("", first), ("else:", second)):
        if heading and not name and c.chance(50):
            break
        if heading:
            place.say(heading if name or c.chance(70) else f"elif {condition(c, place, 1)}:")
        inner = place.inside()
        if name:
            inner.say(f"{name.values} = {value_for(c, inner, name.values)}")
        inner_block(part, inner)
    if name:
        admit(place, name)


def jump(c, place):
    if not place.may_jump:
        return assign(c, place)
    place.say(f"if {condition(c, place, 1)}:")
    inner = place.inside()
    if c.chance(50):
        assign(c, inner)
    inner.say(c.pick(("continue", "break")))


def in_loop(place, trips, may_jump=True):
    return place.inside(repeats=place.repeats * max(trips, 1), may_jump=may_jump)


def counted_loop(c, place):
    form, trips = c.below(8), c.between(1, 4)
    inner = in_loop(place, trips * (2 if form == 4 else 1), may_jump=form < 4)
    start, step = (c.between(-3, 5), c.pick((1, 2, -1, -3))) if form == 3 else (0, 1)
    counter = inner.counter(*sorted((start, start + (trips - 1) * step)))
    count = fit(c, number(c, place, INT, 1), 0, trips) if form < 2 else trips
    if form == 4:
        place.say(f"for {counter}, {inner.counter(0, 1)} in T.grid({trips}, 2):")
    else:
        heads = "range({})", "T.serial({})", "range({})", f"range({start}, {start + trips * step}, {step})", ""
        heads += "T.unroll({})", "T.vectorized({})" if place.trace else "range({})", "T.Pipelined({}, num_stages=2)"
        place.say(f"for {counter} in {heads[form].format(count)}:")
    inner_block(c, inner)
    if form == 2 and c.chance(30):
        place.know(counter)


def while_loop(c, place):
    name, trips, form = place.text.new_name("n"), c.between(1, 4), c.below(4)
    counter = Formula(name, 0, trips)
    place.say(f"{name} = 0" if c.chance(70) else f"{name} = T.alloc_var(T.int32, 0)")
    place.know(counter)
    inner = in_loop(place, trips)
    limit = fit(c, number(c, place.where(may_act=False), INT, 1), 0, trips) if form == 1 else trips
    more = f" and {condition(c, place.where(may_act=False), 1)}" if form == 2 else ""
    place.say(f"while {'True' if form == 3 else f'{name} < {limit}{more}'}:")
    if form == 3:
        inner.say(f"if {name} >= {trips}:")
        inner.inside().say("break")
    inner.say(f"{name} += 1")
    inner_block(c, inner)


def unrolled_loop(c, place):
    sequences = [each for each in place.containers if not each.keys and not each.holds_variables]
    if not sequences:
        return collect(c, place)
    sequence = c.pick(sequences)
    inner = in_loop(place, sequence.count, may_jump=False)
    inner.room = min(inner.room, 1)
    item = place.text.new_name("x")
    inner.know(dataclasses.replace(sequence.values, text=item))
    if c.chance(50):
        position = place.text.new_name("x")
        inner.know(Formula(position, 0, sequence.count - 1))
        place.say(f"for {position}, {item} in enumerate({sequence.name}):")
    else:
        place.say(f"for {item} in {sequence.name}:")
    inner_block(c, inner)


def product_of_arguments(c, place):
    """Arithmetic on arguments and counters is exact, even where int32 cannot hold it."""
    whole = binary(Formula("(p * q)", 0, 2**40), "+", Formula(c.pick(place.counters[:1]), 0, 8))
    place.constant(c, binary(whole, c.pick(("%", "//")), literal(c.pick((1000, 4096, 65537)))))


PLAIN = (define, fix, assign, store, store, update, swap, collect)
SIMPLE = (*PLAIN, assign, assign, assign, jump, collect_variables, local_array, move, product_of_arguments)
NESTED = (branch, branch, branch, counted_loop, counted_loop, while_loop, unrolled_loop, function, function)
