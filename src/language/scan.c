// T.scan: an inclusive scan by any associative function of several fragments, as a tree.
//
// Going up, each level combines neighbouring pairs of the one below, so it has half the length. Going down, each
// element is replaced by all that precedes it: its parent's prefix, and its elder sibling if it has one.
//
//     level 0   a  b  c  d         up    ab  cd        abcd
//     prefixes  -  a  ab abc       down  -   ab        -
//
// A pair's two members are brought together by reductions, each of which selects the bits of one. That takes nothing
// within a thread's registers, and a shuffle within a warp. The function needs no identity, since whether an element
// has a prefix follows from its place.
#include "language/lines.h"
#include "language/operations.h"

enum { MOST_PARTS = 8 };

typedef struct {
    Builder *b;
    const Value *function;
    bool is_tuple, reverse;
    int parts;
    DType types[MOST_PARTS];
} Scan;

typedef struct {
    Expr *parts[MOST_PARTS];
} Element;

static Value *argument_of(const Scan *scan, const Element *element) {
    Value *items[MOST_PARTS];
    for (int i = 0; i < scan->parts; i++) items[i] = value_expr(scan->b, element->parts[i]);
    return scan->is_tuple ? value_sequence(scan->b, TILECC_TUPLE, items, scan->parts) : items[0];
}

static Element named(const Scan *scan, const Sweep *each, Element element) {
    for (int i = 0; i < scan->parts; i++)
        if (element.parts[i]->uses & USES_MEMORY)
            element.parts[i] = block_let(&scan->b->ir, &each->stmt->body, scan->b->at, "part", element.parts[i]);
    return element;
}

// Whatever statements the function makes go into the loop.
static Element combined(const Scan *scan, const Sweep *each, Element early, Element late) {
    Builder *b = scan->b;
    scope_open(b, SCOPE_WITH, each->stmt, &each->stmt->body);
    Value *arguments[] = {argument_of(scan, &early), argument_of(scan, &late)};
    const Value *result = value_as_tuple(b, lambda_call(b, scan->function, "the function", arguments, 2));
    if (result->count != scan->parts)
        builder_refuse(b, "the function must give %d value%s, one for each fragment, but gives %d", scan->parts,
                       scan->parts == 1 ? "" : "s", result->count);
    for (int i = 0; i < scan->parts; i++)
        late.parts[i] = want_typed(b, result->items[i], "the function's result", scan->types[i]);
    scope_close(b);
    return named(scan, each, late);
}

static Element either(const Scan *scan, const Sweep *each, Expr *condition, Element a, Element b) {
    for (int i = 0; i < scan->parts; i++) a.parts[i] = expr_select(&scan->b->ir, condition, a.parts[i], b.parts[i]);
    return named(scan, each, a);
}

static DType carrier_of(DType type) {
    return dtype_bits(type) == 64 ? TYPE_U64 : TYPE_U32;
}

static Expr *to_bits(Ir *ir, Expr *value) {
    if (dtype_is_float(value->type)) value = expr_reinterpret(ir, dtype_unsigned(dtype_bits(value->type)), value);
    return expr_cast(ir, carrier_of(value->type), value);
}

static Expr *from_bits(Ir *ir, DType type, Expr *bits) {
    return dtype_is_float(type) ? expr_reinterpret(ir, type, expr_cast(ir, dtype_unsigned(dtype_bits(type)), bits))
                                : expr_cast(ir, type, bits);
}

// The bits of the first or the second member of each pair; zero past a line's end. The lines are padded to a
// power of two, so that every level's layout is half of the one below.
static Region member_of_pairs(Builder *b, const Region *part, Lines lines, int member) {
    Ir *ir = &b->ir;
    int64_t length = lines_length(lines), padded = next_power_of_two(length);
    Region picked = lines_new(b, lines_of_length(lines, padded), carrier_of(part->buffer->type), part, "picked");
    Sweep each = sweep_add(b, lines_of_length(lines, padded));
    Expr *is_wanted = ix_and(ir, ix_is(ir, ix_mod(ir, each.along, 2), member), ix_below(ir, each.along, length));
    Expr *bits = to_bits(ir, sweep_read(&each, part, length, each.along));
    sweep_write(&each, &picked, padded, each.along, expr_select(ir, is_wanted, bits, expr_const(ir, bits->type, 0)));
    Expr *shape[MAX_RANK];
    for (int d = 0; d < lines.rank; d++) shape[d + (d > lines.dim)] = picked.extent[d];
    shape[lines.dim] = expr_int(ir, padded / 2);
    shape[lines.dim + 1] = expr_int(ir, 2);
    Region pairs = region_whole(ir, view_new(b, picked.buffer, picked.buffer->type, lines.rank + 1, shape));
    return lines_reduce(b, &pairs, lines.dim + 1, COMBINE_OR, false);
}

static Element element_of(const Scan *scan, const Sweep *each, const Region *parts, int64_t length, Expr *along) {
    Element element;
    for (int i = 0; i < scan->parts; i++) {
        Expr *value = sweep_read(each, &parts[i], length, along);
        element.parts[i] = value->type == scan->types[i] ? value : from_bits(&scan->b->ir, scan->types[i], value);
    }
    return named(scan, each, element);
}

static void set_element(const Scan *scan, const Sweep *each, const Region *parts, Element element) {
    for (int i = 0; i < scan->parts; i++)
        sweep_write(each, &parts[i], lines_length(each->lines), each->along, element.parts[i]);
}

// Whether anything comes before that place.
static Expr *has_prefix(const Scan *scan, Expr *place, int64_t length) {
    Ir *ir = &scan->b->ir;
    return scan->reverse ? ix_below(ir, place, length - 1) : ix_not(ir, ix_below(ir, place, 1));
}

// The members of a level's pairs, the one that is scanned first before the other.
typedef struct {
    Region elder[MOST_PARTS], younger[MOST_PARTS], parents[MOST_PARTS];
    int64_t count; // with the padding
} Pairs;

static void combine_pairs(const Scan *scan, const Region *parts, Lines lines, int64_t length, Pairs *pairs) {
    Builder *b = scan->b;
    Lines above = lines_of_length(lines, pairs->count);
    for (int i = 0; i < scan->parts; i++) {
        pairs->younger[i] = member_of_pairs(b, &parts[i], lines, !scan->reverse);
        pairs->parents[i] = lines_new(b, above, scan->types[i], &parts[i], "up");
    }
    Sweep each = sweep_add(b, above);
    Element elder = element_of(scan, &each, pairs->elder, pairs->count, each.along);
    Element younger = element_of(scan, &each, pairs->younger, pairs->count, each.along);
    Expr *is_whole = ix_below(&b->ir, each.along, length / 2);
    set_element(scan, &each, pairs->parents,
                either(scan, &each, is_whole, combined(scan, &each, elder, younger), scan->reverse ? younger : elder));
}

// Replaces each element by its prefix, or at the lowest level by its prefix and itself. `length` leaves out the
// padding.
static void scan_level(const Scan *scan, const Region *parts, Lines lines, int64_t length, bool is_lowest) {
    Builder *b = scan->b;
    Ir *ir = &b->ir;
    Pairs *pairs = NEW(&b->context, Pairs);
    pairs->count = next_power_of_two(length) / 2;
    for (int i = 0; i < scan->parts; i++) pairs->elder[i] = member_of_pairs(b, &parts[i], lines, scan->reverse);
    if (pairs->count > 1) {
        combine_pairs(scan, parts, lines, length, pairs);
        scan_level(scan, pairs->parents, lines_of_length(lines, pairs->count), ceil_div(length, 2), false);
    }
    Sweep each = sweep_add(b, lines);
    Expr *parent = ix_div(ir, each.along, 2), *has_own = has_prefix(scan, each.along, length);
    Element prefix = element_of(scan, &each, pairs->elder, pairs->count, parent);
    if (pairs->count > 1) {
        Element inherited = element_of(scan, &each, pairs->parents, pairs->count, parent);
        prefix = either(scan, &each, has_prefix(scan, parent, ceil_div(length, 2)),
                        combined(scan, &each, inherited, prefix), prefix);
        prefix = either(scan, &each, ix_is(ir, ix_mod(ir, each.along, 2), !scan->reverse), prefix, inherited);
    }
    if (is_lowest) {
        Element own = element_of(scan, &each, parts, length, each.along);
        prefix = either(scan, &each, has_own, combined(scan, &each, prefix, own), own);
    }
    set_element(scan, &each, parts, prefix);
}

Value *build_general_scan(Builder *b, const Args *args) {
    Value *given = arg(args, "buffers");
    const Value *buffers = value_as_tuple(b, given);
    if (buffers->count < 1 || buffers->count > MOST_PARTS)
        builder_refuse(b, "it takes from 1 to %d fragments, not %d", MOST_PARTS, buffers->count);
    Scan scan = {b, arg(args, "function"), buffers == given, arg_flag(b, args, "reverse", false),
                 .parts = buffers->count};
    Region parts[MOST_PARTS];
    Lines lines = want_lines(b, args, buffers->items[0], "the first fragment", &parts[0]);
    for (int i = 0; i < scan.parts; i++) {
        if (i) parts[i] = want_like(b, buffers->items[i], "each fragment", lines);
        scan.types[i] = parts[i].buffer->type;
    }
    if (lines_length(lines) > 1) scan_level(&scan, parts, lines, lines_length(lines), true);
    return NULL;
}
