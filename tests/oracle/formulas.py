"""Random expressions, each with the interval of its values, so that none overflows although many come close.

A formula is an int32, an int64, or a float32 that holds a whole number exactly. Python's own arithmetic then gives
the right answer, whatever the types.
"""

import dataclasses
import itertools
import operator

INT, LONG, FLOAT = "int32", "int64", "float32"
LIMITS = {INT: 2**31, LONG: 2**63, FLOAT: 2**20}
CONSTANTS = (1, 2, 3, 4, 5, 7, 8, 16, 31, 32, 100, 128, 1000, 4096, 65536, 1_000_003, 2**24)


@dataclasses.dataclass(frozen=True)
class Formula:
    text: str
    low: int
    high: int
    kind: str = INT

    def __str__(self):
        return self.text

    @property
    def size(self):
        return max(-self.low, self.high, 1)

    @property
    def fits(self):
        return -LIMITS[self.kind] <= self.low and self.high < LIMITS[self.kind]


def literal(value, kind=INT):
    text = f"T.int64({value})" if kind == LONG else str(float(value) if kind == FLOAT else value)
    return Formula(f"({text})" if text[0] == "-" else text, value, value, kind)


def either_of(text, *options):
    return Formula(text, min(each.low for each in options), max(each.high for each in options), options[0].kind)


MONOTONE = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, ">>": operator.rshift}


def binary(a, symbol, b):
    """A divisor's interval must not hold zero."""
    text = f"({a} {symbol} {b})"
    if symbol == "%":
        return Formula(text, min(b.low + 1, 0), max(b.high - 1, 0), a.kind)
    corners = [MONOTONE[symbol](x, y) for x, y in itertools.product((a.low, a.high), (b.low, b.high))]
    return Formula(text, min(corners), max(corners), a.kind)


def fit(c, a, low, high):
    """Something made from `a` that lies in the interval."""
    if low <= a.low and a.high <= high:
        return a
    way = c.below(4)
    if way == 3:
        return Formula(f"T.min(T.max({a}, {literal(low, a.kind)}), {literal(high, a.kind)})", low, high, a.kind)
    room = min(-low, high)
    if way and room > 1:
        return binary(a, "//", literal(-(-a.size // room), a.kind))
    remainder = binary(a, "%", literal(min(high - low + 1, LIMITS[a.kind] - 1), a.kind))
    return binary(remainder, "+", literal(low, a.kind)) if low else remainder


def converted(c, a, kind):
    if a.kind == kind:
        return a
    if LIMITS[kind] < LIMITS[a.kind]:
        a = fit(c, a, -LIMITS[kind], LIMITS[kind] - 1)
    return dataclasses.replace(a, text=f"T.{kind}({a})", kind=kind)


# ---- Leaves ----


def constant(c, place, kind, depth):
    value = c.between(0, 9) if c.chance(60) else min(c.pick(CONSTANTS), LIMITS[kind] - 1)
    return literal(-value if c.chance(25) else value, kind)


def name(c, place, kind, depth):
    """The newest are the likeliest."""
    chosen = place.names[-1 - min(c.below(len(place.names)), c.below(len(place.names)))]
    return converted(c, chosen.read(), kind)


def index(c, place, extent, depth=0):
    if c.chance(55):
        return literal(c.below(extent))
    return fit(c, number(c, place, INT, depth), 0, extent - 1)


def element(c, place, kind, depth):
    array = c.pick(place.arrays)
    return converted(c, array.read(array.element(c, place, depth - 1)), kind)


def item(c, place, kind, depth):
    if not place.containers:
        return element(c, place, kind, depth)
    container = c.pick(place.containers)
    return converted(c, dataclasses.replace(container.values, text=container.item(c, place)), kind)


def call(c, place, kind, depth):
    functions = [each for each in place.functions if place.may_act or not each.acts]
    if not functions:
        return name(c, place, kind, depth)
    function = c.pick(functions)
    given = [fit(c, number(c, place, each.kind, depth - 1), each.low, each.high).text for each in function.parameters]
    return converted(c, dataclasses.replace(function.result, text=f"{function.name}({', '.join(given)})"), kind)


# ---- Arithmetic ----


def arithmetic(c, place, kind, depth):
    a, symbol, b = number(c, place, kind, depth - 1), c.pick("+-*+-"), number(c, place, kind, depth - 1)
    if binary(a, symbol, b).fits:
        return binary(a, symbol, b)
    most = LIMITS[kind] - 1
    a = fit(c, a, -(most // 2), most // 2)
    room = most // a.size if symbol == "*" else most - a.size
    return binary(a, symbol, fit(c, b, -room, room))


def rescaled(c, place, kind, depth):
    """`(x - k) * m`, where multiplying out would overflow."""
    a = number(c, place, kind, depth - 1)
    moved = binary(a, "-", literal(c.pick((a.low, a.high, (a.low + a.high) // 2)), kind))
    a = moved if moved.fits else a
    room = max((LIMITS[kind] - 1) // a.size, 1)
    factor = c.pick((room, 1 << room.bit_length() - 1, min(room, c.pick(CONSTANTS))))
    scaled = binary(a, "*", literal(-factor if c.chance(20) and a.size < LIMITS[kind] else factor, kind))
    return quotient(c, scaled, literal(min(c.pick(CONSTANTS), LIMITS[kind] - 1), kind)) if c.chance(50) else scaled


def quotient(c, a, b):
    way = c.below(5 if a.kind != FLOAT else 2)
    if way < 2:
        result = binary(a, ("//", "%")[way], b)
    elif way == 4:
        result = Formula(f"T.truncmod({a}, {b})", 1 - b.size, b.size - 1, a.kind)
    else:
        floor = binary(a, "//", b)
        text = f"T.{('ceildiv', 'truncdiv')[way - 2]}({a}, {b})"
        result = dataclasses.replace(floor, text=text, high=floor.high + 1)
    return result if result.fits and binary(a, "//", b).fits else a


def division(c, place, kind, depth):
    a = number(c, place, kind, depth - 1)
    b = literal(c.pick(CONSTANTS[:-3]), kind) if c.chance(70) else fit(c, number(c, place, kind, depth - 1), 1, 300)
    return quotient(c, a, negated(b) if c.chance(20) else b)


def negated(a):
    return Formula(f"(-{a})", -a.high, -a.low, a.kind)


def unary(c, place, kind, depth):
    a = fit(c, number(c, place, kind, depth - 1), 1 - LIMITS[kind], LIMITS[kind] - 1)
    way = c.below(2 if kind == FLOAT else 3)
    return (negated(a), Formula(f"abs({a})", 0, a.size, kind), Formula(f"(~{a})", ~a.high, ~a.low, kind))[way]


def bits(c, place, kind, depth):
    if kind == FLOAT:
        return converted(c, bits(c, place, INT, depth), kind)
    a, way = number(c, place, kind, depth - 1), c.below(5)
    if way == 0:
        return binary(a, ">>", converted(c, index(c, place, 31), kind))
    if way == 1:
        count = c.below(max((LIMITS[kind] // (a.size + 1)).bit_length(), 1))
        return Formula(f"({a} << {count})", a.low << count, a.high << count, kind)
    b = number(c, place, kind, depth - 1)
    top = min(1 << max(a.size, b.size).bit_length(), LIMITS[kind])
    if way == 2 and b.low >= 0:
        return Formula(f"({a} & {b})", 0, b.high, kind)
    return Formula(f"({a} {'&|^'[way - 2]} {b})", 0 if min(a.low, b.low) >= 0 else -top, top - 1, kind)


def wrapping(c, place, kind, depth):
    """Through an unsigned or a narrow type."""
    a, b = number(c, place, INT, depth - 1), number(c, place, INT, depth - 1)
    if c.chance(50):
        dtype, low, high = c.pick((("int8", -128, 127), ("uint8", 0, 255), ("int16", -32768, 32767)))
        return converted(c, Formula(f"T.int32(T.{dtype}({a}))", low, high), kind)
    mixed = f"T.uint32(T.uint32({a}) {c.pick('*+-^')} T.uint32({b}))"
    mixed = f"({mixed} {c.pick(('>>', '//', '%'))} {c.between(1, 31)})" if c.chance(50) else mixed
    if kind == LONG:
        return Formula(f"T.int64({mixed})", 0, 2**32 - 1, LONG)
    return converted(c, Formula(f"T.int32({mixed})", -(2**31), 2**31 - 1), kind)


def extreme(c, place, kind, depth):
    a, b, pick = number(c, place, kind, depth - 1), number(c, place, kind, depth - 1), c.pick((min, max))
    text = f"{'T.' * (place.is_plain or c.chance(50))}{pick.__name__}({a}, {b})"
    return Formula(text, pick(a.low, b.low), pick(a.high, b.high), kind)


def other_type(c, place, kind, depth):
    return converted(c, number(c, place, c.pick((INT, LONG, FLOAT)), depth - 1), kind)


# ---- Conditions ----


def comparison(c, place, depth):
    a = number(c, place, c.pick((INT, INT, INT, LONG, FLOAT)), depth - 1)
    symbol = c.pick(("<", ">", "<=", ">=", "==", "!="))
    if symbol in ("==", "!=") and c.chance(70):
        return f"{binary(a, '%', literal(c.between(2, 3), a.kind))} {symbol} {c.below(2)}"
    middle = literal((a.low + a.high) // 2, a.kind)
    return f"{a} {symbol} {middle if c.chance(60) else number(c, place, a.kind, depth - 1)}"


def condition(c, place, depth):
    way = 0 if place.is_plain or depth <= 0 else c.below(12)
    arm = place.where(may_act=False)
    if way < 6:
        return f"({comparison(c, place, depth)})"
    if way < 8:
        return f"({condition(c, place, depth - 1)} {('and', 'or')[way - 6]} {condition(c, arm, depth - 1)})"
    if way == 8:
        return f"(not {condition(c, place, depth - 1)})"
    if way == 9:
        return f"({number(c, place, INT, 0)} <= {number(c, place, INT, depth - 1)} < {number(c, arm, INT, 0)})"
    if way == 10:
        members = c.pick(("({}, {})", "[{}, {}]", "{{{}, {}}}")).format(c.below(4), c.below(4))
        return f"({fit(c, number(c, place, INT, depth - 1), 0, 3)} {c.pick(('in', 'not in'))} {members})"
    return f"{c.pick(('any', 'all'))}([{condition(c, place, depth - 1)}, {number(c, place, INT, depth - 1)}])"


def choice(c, place, kind, depth):
    way = 0 if place.is_plain else c.below(4)
    arm = place.where(may_act=place.may_act and way == 0)
    test, a, b = condition(c, place, depth - 1), number(c, arm, kind, depth - 1), number(c, arm, kind, depth - 1)
    forms = f"T.if_then_else({test}, {a}, {b})", f"({a} if {test} else {b})", f"({a} or {b})", f"({a} and {b})"
    return either_of(forms[way], a, b)


def truth(c, place, kind, depth):
    return Formula(f"T.{kind}({condition(c, place, depth - 1)})", 0, 1, kind)


LEAVES = (constant, name, name, name, name, element, element, item)
BRANCHES = (name, element, item, call, call, *[arithmetic] * 4, rescaled, rescaled, division, division, unary, bits)
BRANCHES += (wrapping, extreme, other_type, choice, choice, truth)


def number(c, place, kind, depth):
    """`place` says which names, arrays, containers and functions it may use."""
    make = c.pick(BRANCHES if depth > 0 else LEAVES if depth == 0 else (constant, name, name))
    result = make(c, place, kind, depth)
    assert result.fits and result.kind == kind, (make, result)
    return result
