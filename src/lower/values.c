// Lowers an expression for all lanes at once, so that each load sees every lane's address together.
#include "lower/edges.h"

typedef struct {
    Values values, guard;
    const Reach *reach; // of a load from memory
} Loaded;

Values same_in_all(Lowering *lowering, Expr *value) {
    return (Values){1, duplicate(lowering->context, &value, sizeof(Expr *))};
}

static void remember(Lowering *lowering, Frame *frame, const Expr *expr, Values values) {
    map_put(lowering->context, &frame->values, expr, duplicate(lowering->context, &values, sizeof values));
}

void bind_values(Lowering *lowering, const Var *var, Values values) {
    remember(lowering, lowering->frame, var->expr, values);
}

const Values *bound_values(Lowering *lowering, Frame *frame, const Expr *expr) {
    if (!frame) return NULL;
    const Values *values = map_get(&frame->values, expr);
    if (values) return values;
    values = bound_values(lowering, frame->outer, expr);
    if (!values || values->count == 1 || !frame->picks) return values;
    Values picked = {1, NEW_ARRAY(lowering->context, Expr *, frame->lanes)};
    for (int lane = 0; lane < frame->lanes; lane++) {
        picked.at[lane] = values->at[frame->picks[lane]];
        if (picked.at[lane] != picked.at[0]) picked.count = frame->lanes;
    }
    return duplicate(lowering->context, &picked, sizeof picked);
}

unsigned shared_lane_bits(Values values) {
    unsigned bits = (unsigned)values.count - 1;
    for (int bit = 1; bit < values.count; bit *= 2)
        for (int lane = bit; lane < values.count && bits & bit; lane = (lane + 1) | bit)
            if (values.at[lane] != values.at[lane - bit]) bits -= bit;
    return bits;
}

Frame *frame_of_lanes(Lowering *lowering, int first, unsigned bits) {
    Frame *frame = NEW(lowering->context, Frame);
    int *picks = NEW_ARRAY(lowering->context, int, 1 << __builtin_popcount(bits));
    *frame = (Frame){lowering->frame, .picks = picks};
    for (int lane = first; lane <= (int)(first | bits); lane++)
        if ((int)(lane & ~bits) == first) picks[frame->lanes++] = lane;
    return frame;
}

static Values lower_variable(Lowering *lowering, Expr *expr) {
    const Values *values = bound_values(lowering, lowering->frame, expr);
    if (values) return *values;
    VarKind kind = expr->var->kind;
    if (kind != VAR_SYMBOL && kind != VAR_ARGUMENT)
        fail_as(lowering->context, FAULT_INTERNAL, lowering->stmt->at, "`%s` is read outside its scope",
                expr->var->name);
    Values own = same_in_all(lowering,
                             argument_for(lowering, (Argument){.kind = ARGUMENT_SCALAR, .var = expr->var}, expr->type));
    remember(lowering, lowering->top, expr, own);
    return own;
}

int earlier_twin(const Values *lists, int count, int lane) {
    for (int bit = 1; bit <= lane; bit *= 2) {
        int same = 0;
        while (lane & bit && same < count && lane_of(lists[same], lane) == lane_of(lists[same], lane - bit)) same++;
        if (same == count) return lane - bit;
    }
    return lane;
}

// Applies the expression's operator lane by lane.
static Values apply(Lowering *lowering, const Expr *expr, const Values *args) {
    int lanes = 1;
    for (int i = 0; i < expr->count; i++) lanes = args[i].count > lanes ? args[i].count : lanes;
    Values result = {lanes, NEW_ARRAY(lowering->context, Expr *, lanes)};
    bool all_agree = true;
    for (int lane = 0; lane < lanes; lane++) {
        Expr *operands[3];
        for (int i = 0; i < expr->count; i++) operands[i] = lane_of(args[i], lane);
        int twin = earlier_twin(args, expr->count, lane);
        result.at[lane] = twin < lane ? result.at[twin] : expr_rebuild(lowering->ir, expr, operands);
        all_agree &= result.at[lane] == result.at[0];
    }
    if (all_agree) result.count = 1;
    return result;
}

static Values guard_further(Lowering *lowering, Values guard, Values condition, bool wanted) {
    Expr *yes = expr_bool(lowering->ir, true);
    if (!wanted) condition = apply(lowering, &(Expr){.op = EXPR_NOT, .count = 1}, &condition);
    if (guard.count == 1 && guard.at[0] == yes) return condition;
    return apply(lowering, &(Expr){.op = EXPR_AND, .count = 2}, (Values[]){guard, condition});
}

static bool is_never(Values condition) {
    return condition.count == 1 && expr_is(condition.at[0], false);
}

// Registers are read whatever the guard says, and may never have been set. A remainder is a loop, which must not run on
// what they hold.
static Values one_where_skipped(Lowering *lowering, Values guard, Values operand, DType type) {
    Values one = same_in_all(lowering, expr_const(lowering->ir, type, 1));
    if (operand.count == 1 && !(operand.at[0]->uses & USES_MEMORY)) return operand;
    return apply(lowering, &(Expr){.op = EXPR_SELECT, .count = 3}, (Values[]){guard, operand, one});
}

static Values lower_operator(Lowering *lowering, Expr *expr, Values guard) {
    bool is_lazy =
        expr->op == EXPR_SELECT || (expr->type == TYPE_BOOL && (expr->op == EXPR_AND || expr->op == EXPR_OR));
    Values args[3];
    for (int i = 0; i < expr->count; i++) {
        Values own = guard;
        if (is_lazy && i && expr->args[i]->uses & USES_MEMORY)
            own = guard_further(lowering, guard, args[0], expr->op != EXPR_OR && i == 1);
        args[i] = is_never(own) ? same_in_all(lowering, expr_const(lowering->ir, expr->args[i]->type, 0))
                                : lower_values(lowering, expr->args[i], own);
        if (expr->op == EXPR_MATH && expr->math.function == MATH_FMOD)
            args[i] = one_where_skipped(lowering, guard, args[i], expr->type);
    }
    return apply(lowering, expr, args);
}

static bool covers(const Loaded *earlier, Values guard) {
    return earlier &&
           (earlier->guard.at == guard.at || (earlier->guard.count == 1 && expr_is(earlier->guard.at[0], true)));
}

// A statement that names one element several times reads it once.
static Values load_once(Lowering *lowering, Expr *element, Values guard) {
    const Reach *reach = reach_element(lowering, element, guard);
    const Loaded *earlier = map_get(&lowering->loaded, reach->offsets[0]);
    bool repeats = covers(earlier, guard) && earlier->reach && earlier->reach->element->buffer == element->buffer &&
                   earlier->reach->lanes <= reach->lanes && !reach->peers.count;
    for (int lane = 0; repeats && lane < reach->lanes; lane++)
        for (int dim = 0; dim < element->count; dim++)
            repeats &= lane_of(reach->indices[dim], lane) == lane_of(earlier->reach->indices[dim], lane);
    if (repeats) return earlier->values;
    Loaded loaded = {load_at_edges(lowering, reach), guard, reach};
    map_put(lowering->context, &lowering->loaded, reach->offsets[0],
            duplicate(lowering->context, &loaded, sizeof loaded));
    return loaded.values;
}

static Values lower_reading(Lowering *lowering, Expr *expr, Values guard) {
    const Loaded *earlier = map_get(&lowering->loaded, expr);
    if (covers(earlier, guard)) return earlier->values;
    const Values *ahead = expr->op == EXPR_LOAD ? bound_values(lowering, lowering->frame, expr) : NULL;
    if (ahead) return *ahead;
    Loaded loaded = {.guard = guard};
    if (expr->op == EXPR_ADDRESS)
        loaded.values = same_in_all(lowering, generic_address(lowering, expr));
    else if (expr->op != EXPR_LOAD)
        loaded.values = lower_operator(lowering, expr, guard);
    else if (expr->buffer->space == SPACE_TMEM)
        fail(lowering->context, lowering->stmt->at,
             "`%s` is in tensor memory, which only T.copy and the matrix products reach", expr->buffer->name);
    else if (expr->buffer->space >= SPACE_FRAGMENT)
        loaded.values = load_registers(lowering, expr, guard);
    else
        loaded.values = load_once(lowering, expr, guard);
    map_put(lowering->context, &lowering->loaded, expr, duplicate(lowering->context, &loaded, sizeof loaded));
    return loaded.values;
}

Values lower_values(Lowering *lowering, Expr *expr, Values guard) {
    if (expr->op == EXPR_CONST) return same_in_all(lowering, expr);
    if (expr->op == EXPR_VAR) return lower_variable(lowering, expr);
    if (expr->uses & USES_MEMORY) return lower_reading(lowering, expr, guard);
    const Values *known = map_get(&lowering->frame->values, expr);
    if (known) return *known;
    Values values = lower_operator(lowering, expr, guard);
    remember(lowering, lowering->frame, expr, values);
    return values;
}

Expr *lower_scalar(Lowering *lowering, Expr *expr) {
    Values values = lower_values(lowering, expr, same_in_all(lowering, expr_bool(lowering->ir, true)));
    ENSURE(lowering->context, values.count == 1);
    return values.at[0];
}
