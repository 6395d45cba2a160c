// Keeps accesses wide where an edge may cut a vector.
//
// Lanes move together only if their guards are the same, and those of `x[4 * t + lane]` differ if x may have any
// length. But of 4 * t + 0 < n, ..., 4 * t + 3 < n the last implies the rest. So the vector moves under that guard, and
// the one thread that the edge cuts goes on to a branch in which it moves single elements:
//
//     whole = 4 * t + 3 < n
//     @whole ld.v4 x[4 * t]
//     if not whole: @(4 * t < n) ld x[4 * t]; ...
//
// A tensor made from a pointer adds the test of its alignment to `whole`. A mask on a tensor that the kernel only reads
// needs no second path: the vector is loaded if any lane wants it, and the others ignore what they get.
#include "lower/edges.h"

#include "ir/conditions.h"

enum { VECTOR_BYTES = 16 };

static Reach *copy_of(Lowering *lowering, const Reach *reach) {
    Reach *copy = duplicate(lowering->context, reach, sizeof *reach);
    copy->guards = duplicate(lowering->context, reach->guards, (size_t)reach->lanes * sizeof(Expr *));
    return copy;
}

static bool has_unknown_alignment(const Reach *reach) {
    const Buffer *root = buffer_root(reach->buffer);
    return root->pointer && root->plan->alignment < VECTOR_BYTES;
}

// The same access with no guards, to a tensor that is aligned.
static Reach *at_its_widest(Lowering *lowering, const Reach *reach) {
    Context *context = lowering->context;
    Reach *wide = copy_of(lowering, reach);
    for (int lane = 0; lane < wide->lanes; lane++) wide->guards[lane] = expr_bool(lowering->ir, true);
    if (!has_unknown_alignment(reach)) return wide;
    Buffer *root = duplicate(context, buffer_root(reach->buffer), sizeof *root);
    root->plan = duplicate(context, root->plan, sizeof *root->plan);
    root->plan->alignment = VECTOR_BYTES;
    wide->buffer = duplicate(context, reach->buffer, sizeof *root);
    wide->buffer->base = root;
    return wide;
}

static void list_group(Grouping grouping, int first, Expr *const *by_lane, Expr **group) {
    for (int i = 0; i < grouping_width(grouping); i++) group[i] = by_lane[grouping_lane(grouping, first, i)];
}

// An access in two parts: the vectors that are whole, and the elements of the others.
typedef struct {
    Reach *whole;
    Grouping grouping;
} Split;

static bool may_widen(Lowering *lowering, const Reach *reach, Split *split) {
    DType type = reach->buffer->type;
    bool differ = has_unknown_alignment(reach);
    for (int lane = 1; lane < reach->lanes; lane++) differ |= reach->guards[lane] != reach->guards[0];
    if (!differ || reach->lanes == 1 || reach->peers.count || dtype_bits(type) < 8 || type == TYPE_BOOL ||
        type == TYPE_E2M1_UNPACKED)
        return false;
    split->whole = at_its_widest(lowering, reach);
    split->grouping = group_reach(split->whole, 8 * VECTOR_BYTES);
    return split->grouping.count > group_reach(reach, 8 * VECTOR_BYTES).count;
}

// Gives each of the whole vectors its guard, unless the lanes' guards are no mere edge.
static bool guard_whole_vectors(Lowering *lowering, const Reach *reach, Split split) {
    Ir *ir = lowering->ir;
    int width = grouping_width(split.grouping);
    Expr *is_aligned = expr_bool(ir, true), *guards[VECTOR_BYTES];
    if (has_unknown_alignment(reach))
        is_aligned = ix_is(ir,
                           ix_mod(ir, expr_cast(ir, TYPE_I32, address_in(lowering, reach->buffer, expr_int(ir, 0))),
                                  width * dtype_bits(reach->buffer->type) / 8),
                           0);
    for (int first = 0; first < reach->lanes; first++) {
        if (!grouping_starts_at(split.grouping, first)) continue;
        list_group(split.grouping, first, reach->guards, guards);
        Expr *all = holds_in_all(ir, guards, width);
        if (!all) return false;
        for (int i = 0; i < width; i++)
            split.whole->guards[grouping_lane(split.grouping, first, i)] = ix_and(ir, all, is_aligned);
    }
    split.whole->condition = (Values){reach->lanes, split.whole->guards};
    return true;
}

// The elements of one vector, as an access of their own.
static Reach *elements_of(Lowering *lowering, const Reach *reach, Grouping grouping, int first) {
    Reach *part = reach_offsets(lowering, reach->buffer, reach->offsets[first], grouping_width(grouping));
    list_group(grouping, first, reach->guards, part->guards);
    return part;
}

// A masked read of a tensor that nothing writes may take in more than it needs. Returns the access that does.
static const Reach *with_loose_mask(Lowering *lowering, const Reach *reach, Split split) {
    Ir *ir = lowering->ir;
    const Buffer *root = buffer_root(reach->buffer);
    if (reach->condition.count == 1 || root->space != SPACE_GLOBAL || root->pointer || root->plan->written)
        return reach;
    Reach *loose = copy_of(lowering, reach);
    loose->condition = (Values){reach->lanes, NEW_ARRAY(lowering->context, Expr *, reach->lanes)};
    for (int first = 0; first < reach->lanes; first++) {
        if (!grouping_starts_at(split.grouping, first)) continue;
        Expr *conditions[VECTOR_BYTES], *indices[MAX_RANK];
        list_group(split.grouping, first, reach->condition.at, conditions);
        Expr *any = emit_let(lowering, "wanted", holds_in_some(ir, conditions, grouping_width(split.grouping)));
        for (int i = 0; i < grouping_width(split.grouping); i++) {
            int lane = grouping_lane(split.grouping, first, i);
            for (int dim = 0; dim < reach->buffer->rank; dim++) indices[dim] = lane_of(reach->indices[dim], lane);
            loose->condition.at[lane] = any;
            loose->guards[lane] = ix_and(ir, any, element_exists(ir, reach->buffer, indices));
        }
    }
    return loose;
}

// Whether some of a vector's elements are to move, and not all.
static Expr *is_cut(Lowering *lowering, const Reach *reach, Split split, int first) {
    Ir *ir = lowering->ir;
    Expr *guards[VECTOR_BYTES];
    list_group(split.grouping, first, reach->guards, guards);
    Expr *some = without_proven(lowering, holds_in_some(ir, guards, grouping_width(split.grouping)));
    return ix_and(ir, some, ix_not(ir, without_proven(lowering, split.whole->guards[first])));
}

static void store_words(Lowering *lowering, Buffer *words, Expr *const *elements, int count) {
    Ir *ir = lowering->ir;
    int each = count / (int)words->shape[0]->max;
    for (int i = 0; i < count; i += each)
        block_store(ir, lowering->out, lowering->stmt->at, register_address(lowering, words, expr_int(ir, i / each)),
                    expr_reinterpret(ir, words->type, pack_values(ir, elements + i, each)));
}

// The two paths meet in whole words, which is how the vector arrives.
static void mend_vector(Lowering *lowering, const Reach *reach, Split split, int first, Expr **values) {
    Ir *ir = lowering->ir;
    DType type = reach->buffer->type;
    int width = grouping_width(split.grouping), bits = dtype_bits(type), each = (int)min64(width, max64(32 / bits, 1));
    Expr *elements[VECTOR_BYTES];
    Buffer *words = buffer_new(ir, reach->buffer->name, reach->buffer->at, SPACE_LOCAL,
                               each > 1 ? dtype_unsigned(each * bits) : type, 1, (int64_t[]){width / each});
    list_group(split.grouping, first, values, elements);
    store_words(lowering, words, elements, width);
    Block *outer = enter_if(lowering, is_cut(lowering, reach, split, first));
    bool was_cold = lowering->is_cold;
    lowering->is_cold = true;
    store_words(lowering, words, load_memory(lowering, elements_of(lowering, reach, split.grouping, first)).at, width);
    lowering->is_cold = was_cold;
    leave(lowering, outer);
    for (int i = 0; i < width; i += each) {
        Expr *word = emit_let(lowering, words->name, register_value(lowering, words, expr_int(ir, i / each)));
        for (int j = 0; j < each; j++)
            values[grouping_lane(split.grouping, first, i + j)] = expr_extract(ir, type, word, j);
    }
}

static bool may_be_cut(const Reach *reach, Split split, int first) {
    for (int i = 0; i < grouping_width(split.grouping); i++)
        if (reach->guards[grouping_lane(split.grouping, first, i)] != split.whole->guards[first]) return true;
    return false;
}

Values load_at_edges(Lowering *lowering, const Reach *reach) {
    Split split;
    if (!may_widen(lowering, reach, &split)) return load_memory(lowering, reach);
    reach = with_loose_mask(lowering, reach, split);
    if (!guard_whole_vectors(lowering, reach, split)) return load_memory(lowering, reach);
    Values values = load_memory(lowering, split.whole);
    for (int first = 0; first < reach->lanes; first++)
        if (grouping_starts_at(split.grouping, first) && may_be_cut(reach, split, first))
            mend_vector(lowering, reach, split, first, values.at);
    return values;
}

void store_at_edges(Lowering *lowering, const Reach *reach, Values values) {
    Split split;
    if (!may_widen(lowering, reach, &split) || !guard_whole_vectors(lowering, reach, split)) {
        store_memory(lowering, reach, values);
        return;
    }
    store_memory(lowering, split.whole, values);
    for (int first = 0; first < reach->lanes; first++) {
        if (!grouping_starts_at(split.grouping, first) || !may_be_cut(reach, split, first)) continue;
        Expr *elements[VECTOR_BYTES];
        int width = grouping_width(split.grouping);
        for (int i = 0; i < width; i++) elements[i] = lane_of(values, grouping_lane(split.grouping, first, i));
        Block *outer = enter_if(lowering, is_cut(lowering, reach, split, first));
        store_memory(lowering, elements_of(lowering, reach, split.grouping, first), (Values){width, elements});
        leave(lowering, outer);
    }
}

// ---- Loads ahead of a branch ----

typedef struct {
    Lowering *lowering;
    bool is_known;
} Search;

static void find_unknown(Expr *expr, void *data) {
    Search *search = data;
    if (expr->op == EXPR_VAR || expr->op == EXPR_LOAD)
        search->is_known &= bound_values(search->lowering, search->lowering->frame, expr) != NULL;
}

static bool can_go_ahead(Lowering *lowering, Uses in_arm, const Use *load) {
    Buffer *root = buffer_root(load->buffer);
    Search search = {lowering, load->element->op == EXPR_LOAD && root->space == SPACE_GLOBAL && is_certain(load)};
    for (int dim = 0; dim < load->buffer->rank; dim++)
        expr_visit(lowering->ir, load->element->args[dim], USES_BOUND | USES_MEMORY, find_unknown, &search);
    if (root->pointer) expr_visit(lowering->ir, root->pointer, USES_BOUND, find_unknown, &search);
    for (int dim = 0; tensor_has_operands(load->buffer) && dim < load->buffer->rank; dim++) {
        expr_visit(lowering->ir, load->buffer->shape[dim], USES_BOUND, find_unknown, &search);
        expr_visit(lowering->ir, load->buffer->strides[dim], USES_BOUND, find_unknown, &search);
    }
    const Stmt *writer = NULL;
    vec_each (use, in_arm) {
        if (use->element == load->element && writer && use->stmt != writer && root->plan->written) return false;
        if (!writer && use->writes && use->buffer->space == SPACE_GLOBAL) writer = use->stmt;
    }
    return search.is_known && !bound_values(lowering, lowering->frame, load->element);
}

Exprs load_ahead(Lowering *lowering, Block arm, Values condition) {
    Exprs loads = {0};
    const Stmt *outer = lowering->stmt;
    Uses in_arm = block_uses(lowering->ir, arm);
    vec_each (stmt, arm) {
        if ((*stmt)->kind != STMT_LET && (*stmt)->kind != STMT_STORE) break;
        if ((*stmt)->kind == STMT_STORE && (*stmt)->store.target->buffer->space == SPACE_SHARED) break; // cp.async
        lowering->stmt = *stmt;
        lowering->loaded = (Map){0};
        vec_each (use, in_arm) {
            if (use->stmt != *stmt || !can_go_ahead(lowering, in_arm, use)) continue;
            Values values = lower_values(lowering, use->element, condition);
            bind_values(lowering, &(Var){.expr = use->element}, values);
            vec_push(lowering->context, &loads, use->element);
        }
    }
    lowering->stmt = outer;
    lowering->loaded = (Map){0};
    return loads;
}

void forget_loads(Lowering *lowering, Exprs loads) {
    vec_each (load, loads) map_put(lowering->context, &lowering->frame->values, *load, NULL);
}
