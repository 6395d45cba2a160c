// Reading a name that several assignments may reach.
//
// A Binding is the set of a name's reaching definitions. It costs no code until it is read, so a name that is merely
// used again for something else is free. A read becomes a select where it can, and otherwise a variable, with a store
// put in at each of the assignments:
//
//     v = X[i]              let v = X[i]              found = -1          found = -1
//     if v < 0:                                       for k in range(n):  for k:
//         v = 0.0                                         if X[k] > 0:        if X[k] > 0:
//     Y[i] = v              Y[i] = v < 0 ? 0 : v              found = k           found = k
//                                                     Y[0] = found        Y[0] = found
//
// Only numbers can be chosen so. Anything else that depends on the path is refused when it is read.
#include "language/locals.h"

_Static_assert(TYPE_COUNT <= 64, "a bit for each type");

// ---- Bindings ----

// NULL for anything else, such as a pair, an address or a barrier.
static Expr *as_number(Builder *b, Value *value) {
    if (value_is_number(value)) return want_scalar(b, value, "the value");
    if (value->kind != TILECC_EXPRESSION || value->half || only_names_a_place(value)) return NULL;
    settle_read(b, value);
    return value->expr;
}

Binding *binding_new(Builder *b, Value *value) {
    Binding *binding = NEW(&b->context, Binding);
    *binding = (Binding){.value = value, .is_set = value, .is_unset = !value, .point = point_here(b), .at = b->at};
    binding->assigned = value ? as_number(b, value) : NULL;
    binding->is_shared = value && !(binding->assigned && scope_in_parallel(b));
    binding->shared = binding->is_shared ? value : NULL;
    if (!binding->assigned) return binding;
    binding->type = binding->assigned->type;
    binding->has_negative = value->kind == TILECC_INT && value->integer < 0;
    binding->home = home_of(b, binding->assigned);
    if (binding->assigned->uses & USES_MEMORY) binding->selects = NO_SELECT;
    return binding;
}

// Unlike `==`, this tells 1 from 1.0 and from True, and minds the order of a dict.
bool is_same_value(Builder *b, const Value *x, const Value *y) {
    if (!x || !y || x->kind != y->kind) return false;
    if (x->kind == TILECC_FLOAT) return x->integer == y->integer;
    if (x->kind == TILECC_EXPRESSION) return x->expr == y->expr && x->half == y->half;
    for (int i = 0; x->kind == TILECC_DICT && x != y && i < min64(x->count, y->count); i += 2)
        if (!plain_equal(b, x->items[i], y->items[i])) return false;
    return plain_equal(b, x, y);
}

// Mixed types widen to 32 bits at least, so that `total = 0` neither rounds nor wraps a sum of narrower values. A
// plain -1 stays negative beside a uint32.
DType type_for_both(const Binding *first, const Binding *second) {
    DType x = first->type, y = second->type;
    if (x == y || !x || !y) return x == y ? x : TYPE_VOID;
    if (dtype_is_float(x) || dtype_is_float(y)) return x == TYPE_F64 || y == TYPE_F64 ? TYPE_F64 : TYPE_F32;
    if (x == TYPE_U64 || y == TYPE_U64) return TYPE_U64;
    if (x == TYPE_I64 || y == TYPE_I64) return TYPE_I64;
    if (x != TYPE_U32 && y != TYPE_U32) return TYPE_I32;
    return first->has_negative || second->has_negative ? TYPE_I64 : TYPE_U32;
}

Binding *binding_join(Builder *b, Binding *first, Binding *second, const Scope *scope) {
    if (!first || !second || first == second) return first ? first : second;
    const Binding *x = first->is_set ? first : second, *y = second->is_set ? second : first;
    Binding *joined = NEW(&b->context, Binding);
    *joined = (Binding){.value = is_same_value(b, x->value, y->value) ? x->value : NULL,
                        .type = type_for_both(x, y),
                        .has_negative = x->has_negative || y->has_negative,
                        .is_set = x->is_set,
                        .is_spent = x->is_spent && y->is_spent,
                        .is_unset = first->is_unset || second->is_unset,
                        .at = y->at,
                        .first = first,
                        .second = second,
                        .joined_by = scope,
                        .lost_in = y->lost_in ? y->lost_in : x->lost_in,
                        .selects = NO_SELECT};
    x = first->is_shared ? first : second;
    y = second->is_shared ? second : first;
    joined->is_shared = x->is_shared;
    joined->shared = is_same_value(b, x->shared, y->shared) ? x->shared : NULL;
    return joined;
}

static const Scope *innermost(const Scope *x, const Scope *y) {
    return !x || (y && y->depth > x->depth) ? y : x;
}

static bool is_open(const Scope *scope) {
    return !scope || !scope->closed;
}

// Only some threads have run the assignments in there, so all that outlives it is a value that needs no code.
Binding *binding_beyond(Builder *b, Binding *binding, const Scope *scope) {
    bool lasts = binding->value && is_open(binding->value->scope);
    Binding *beyond = binding_new(b, lasts ? binding->value : NULL);
    beyond->value = binding->value;
    beyond->type = binding->type;
    beyond->has_negative = binding->has_negative;
    beyond->is_set = binding->is_set;
    beyond->is_unset = binding->is_unset;
    beyond->shared = binding->shared;
    beyond->is_shared = binding->is_shared;
    beyond->is_spent = binding->is_spent || (lasts && binding->value->kind == TILECC_VARIABLE &&
                                             binding->value->place->id >= scope->first_id);
    beyond->at = binding->at;
    beyond->first = binding;
    beyond->joined_by = binding->joined_by ? binding->joined_by : scope;
    beyond->lost_in = lasts ? NULL : scope;
    return beyond;
}

// For the two arms of an `if` that has just ended.
void binding_offer_select(Builder *b, Binding *joined, const Scope *scope) {
    const Binding *first = joined->first, *second = joined->second;
    if (first->lost_in || second->lost_in || !is_open(first->home) || !is_open(second->home)) return;
    Expr *condition = scope->stmt->value;
    const Scope *home = condition->uses & USES_MEMORY ? b->scope : home_of(b, condition);
    joined->branch = scope->stmt;
    joined->point = scope->flow.before;
    joined->home = innermost(home, innermost(first->home, second->home));
    joined->selects = (int)min64(first->selects + second->selects + 1, NO_SELECT);
}

// ---- Code ----

static Expr *assigned_expr(Builder *b, const Binding *assignment, DType type) {
    if (assignment->value->kind == TILECC_FLOAT) return expr_real(&b->ir, type, assignment->value->real);
    return expr_cast(&b->ir, type, assignment->assigned);
}

static Expr *as_select(Builder *b, Binding *binding, DType type) {
    if (binding->assigned) return assigned_expr(b, binding, type);
    Expr *condition = binding->branch->value = point_capture(b, &binding->point, "taken", binding->branch->value);
    return expr_select(&b->ir, condition, as_select(b, binding->first, type), as_select(b, binding->second, type));
}

static Expr *variable_of(Builder *b, Local *local, DType type) {
    Buffer *variable = NULL;
    vec_each (known, local->variables)
        if ((*known)->type == type) variable = *known;
    if (!variable) {
        variable = buffer_new(&b->ir, local->name, local->binding->at, SPACE_LOCAL, type, 1, (int64_t[]){1});
        variable->is_variable = true;
        variable->is_name = type == TYPE_I32;
        vec_push(&b->context, &local->variables, variable);
    }
    return expr_address(&b->ir, variable, (Expr *[]){expr_int(&b->ir, 0)});
}

// Calls visit on the binding and on those within it, for as long as it returns true. Joins may chain far deeper than
// the stack.
static void visit_bindings(Builder *b, Binding *binding, bool (*visit)(Builder *, Binding *, void *), void *data) {
    for (b->unvisited.count = 0; binding;
         binding = b->unvisited.count ? b->unvisited.items[--b->unvisited.count] : NULL) {
        if (!visit(b, binding, data)) continue;
        if (binding->first) vec_push(&b->context, &b->unvisited, binding->first);
        if (binding->second) vec_push(&b->context, &b->unvisited, binding->second);
    }
}

static bool add_store(Builder *b, Binding *binding, void *data) {
    Expr *place = data;
    DType type = place->buffer->type;
    if (binding->stored >> type & 1) return false;
    binding->stored |= UINT64_C(1) << type;
    if (!binding->assigned) return true;
    Block made = {0};
    Point point = binding->point;
    point_insert(b, &point, block_store(&b->ir, &made, binding->at, place, assigned_expr(b, binding, type)));
    return false;
}

void binding_store(Builder *b, Local *local, Binding *binding, DType type) {
    visit_bindings(b, binding, add_store, variable_of(b, local, type));
}

static Expr *as_variable(Builder *b, Local *local, Binding *binding) {
    binding_store(b, local, binding, binding->type);
    return capture_expr(b, load_element(b, variable_of(b, local, binding->type)), local->name);
}

// ---- Reading ----

static bool note_read(Builder *b, Binding *binding, void *data) {
    (void)data;
    if (binding->read_in >= b->scope->flow.loop) return false;
    binding->read_in = b->loop_count;
    return true;
}

const char *scope_noun(const Scope *scope) {
    switch (scope->kind) {
    case SCOPE_KERNEL: return "kernel";
    case SCOPE_IF:
    case SCOPE_ELSE: return "run-time branch";
    case SCOPE_WITH: return "`with` block";
    case SCOPE_PARALLEL: return "T.Parallel loop";
    default: return "loop";
    }
}

static void require_carried(Builder *b, const Local *local) {
    const Binding *binding = local->binding;
    const Scope *scope = binding->joined_by ? binding->joined_by : binding->value->scope;
    if (binding->type && binding->lost_in)
        builder_refuse(b, "'%s' was set inside the %s at line %d, and is gone after it%s", local->name,
                       scope_noun(binding->lost_in), binding->lost_in->at.line,
                       binding->lost_in->kind == SCOPE_KERNEL ? "" : "; keep the values in a fragment");
    if (!binding->type)
        builder_refuse(b,
                       "what '%s' stands for depends on the %s at line %d, and only a number can be chosen so; use it "
                       "in there, or choose with an index",
                       local->name, scope_noun(scope), scope->at.line);
    if (binding->is_unset)
        builder_refuse(b, "'%s' was set inside the %s at line %d, and may be unset after it; give it a value before",
                       local->name, scope_noun(scope), scope->at.line);
}

Value *local_read(Builder *b, Local *local) {
    Binding *binding = local->binding;
    Value *value = binding->value;
    visit_bindings(b, binding, note_read, NULL);
    if (!binding->is_set) builder_refuse(b, "'%s' is read before it is set", local->name);
    if (value && (!binding->type || is_open(value->scope))) {
        if (binding->is_unset) local->assumed = value;
        return value->kind == TILECC_VARIABLE ? variable_element(b, value) : value;
    }
    if (binding->read && is_open(binding->read->scope)) return binding->read;
    require_carried(b, local);
    bool can_select = binding->selects <= MAX_SELECTS && is_open(binding->home);
    binding->read = value_expr(b, can_select ? as_select(b, binding, binding->type) : as_variable(b, local, binding));
    binding->read->name = local->name;
    return binding->read;
}
