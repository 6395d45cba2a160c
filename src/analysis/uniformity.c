// Walks the kernel in program order, again and again, until no variation grows.
//
// A thread's variables are followed from store to store, so that one which is broadcast is uniform again. Each store
// goes on a trail. At the end of an arm or a loop the trail is wound back, which finds the variables that changed
// there, and these take on the variation of the condition: some threads have the new value and some the old.
#include "analysis/uniformity.h"

#include "analysis/uses.h"
#include "ir/walk.h"

enum { WARP = 32 };

typedef struct {
    Variation variation;
} Fact;

// A local buffer, or a fragment as far as threads write it for themselves.
typedef struct {
    Variation now, ever;
    Variation merged; // scratch for the end of a branch
    int mark;
} Variable;

typedef struct {
    Variable *variable;
    Variation variation;
} Assignment;

typedef Vec(Assignment) Assignments;

// What earlier walks have found out about a serial loop.
typedef struct {
    Variation exits, skips, returns; // of its count and breaks; of its continues; of the returns in it
    Vec(Variable *) assigned;
    Map carried; // variable -> the Fact of what it may hold when an iteration ends
    int start;   // of the body, on the trail
} LoopFacts;

// The threads that get to a statement.
typedef struct {
    ThreadGroup group;      // none lies outside it
    Variation all, in_loop; // since the kernel began, returns aside; since the iteration began
    LoopFacts *loop;
    bool in_parallel;
} Control;

// All that the analysis reads of a kernel, word by word. Expressions never change, so their addresses stand for them.
typedef struct {
    Vec(uintptr_t) words;
    int at;
    bool differs;
} Outline;

struct Uniformity {
    Ir *ir;
    const Kernel *kernel;
    int threads;
    bool (*is_written)(const Buffer *);
    Variation by_thread, by_warp, by_block, by_iteration, anything;
    Map facts;    // a bound name, a load of a variable, or a statement (its control) -> Fact
    Map returns;  // statement -> Fact
    Map loops;    // statement -> LoopFacts
    Map formulas; // a formula in the thread's number -> Fact
    bool grew;

    Map variables; // buffer -> Variable
    Map is_listed;
    Vec(Buffer *) buffers; // whose elements the kernel names
    Outline outline;

    // Of one walk.
    Map values;
    Assignments trail; // with what each variable held before
    Variation returned;
    int marks;
};

static Variation join(const Uniformity *self, Variation a, Variation b) {
    return variation_join(self->ir->context, a, b);
}

static void widen(Uniformity *self, Variation *known, Variation more) {
    Variation wider = join(self, *known, more);
    self->grew |= wider != *known;
    *known = wider;
}

// Nothing has relied on a fact that is new, so only a change calls for another walk.
static void record(Uniformity *self, Map *facts, const void *key, Variation variation) {
    Fact *fact = map_get(facts, key);
    if (fact)
        widen(self, &fact->variation, variation);
    else
        map_put(self->ir->context, facts, key, duplicate(self->ir->context, &(Fact){variation}, sizeof(Fact)));
}

// ---- Values ----

static bool is_in_registers(const Buffer *buffer) {
    return buffer->space == SPACE_LOCAL || buffer->space == SPACE_FRAGMENT;
}

static Variable *variable_of(Uniformity *self, Buffer *buffer) {
    Variable *variable = map_get(&self->variables, buffer_root(buffer));
    if (!variable)
        map_put(self->ir->context, &self->variables, buffer_root(buffer), variable = NEW(self->ir->context, Variable));
    return variable;
}

static Variation name_variation(Uniformity *self, const Expr *name) {
    const Fact *fact = map_get(&self->facts, name);
    if (fact) return fact->variation;
    for (int axis = 0; axis < 3; axis++)
        if (self->kernel->block[axis] == name->var) return variation_along(self->ir->context, 1U << axis);
    return name->var->kind == VAR_BLOCK ? self->by_block : self->anything;
}

typedef struct {
    Uniformity *self;
    Variation variation;
} Gathering;

static void gather_slot(Expr **slot, void *data) {
    Gathering *gathering = data;
    gathering->variation = join(gathering->self, gathering->variation, value_variation(gathering->self, *slot));
}

Variation tensor_variation(Uniformity *self, Buffer *buffer) {
    Gathering gathering = {self, NULL};
    tensor_each_expr(buffer, gather_slot, &gathering);
    return gathering.variation;
}

// Of what a buffer holds at indices that are uniform.
static Variation contents_variation(Uniformity *self, Buffer *buffer, const Expr *load) {
    Buffer *root = buffer_root(buffer);
    if (root->space == SPACE_GLOBAL)
        return join(self, tensor_variation(self, buffer), self->is_written(root) ? self->by_block : NULL);
    if (!is_in_registers(root)) return self->by_block;
    const Fact *fact = load ? map_get(&self->facts, load) : NULL;
    Variation held = fact ? fact->variation : variable_of(self, root)->ever;
    return root->space == SPACE_FRAGMENT ? join(self, held, self->by_block) : held;
}

static Variation node_variation(Uniformity *self, Expr *value) {
    Variation variation = NULL;
    if (formula_variation(self->ir, value, self->threads, &variation)) return variation;
    if (value->op == EXPR_VAR) return name_variation(self, value);
    if (value->op == EXPR_LOAD || value->op == EXPR_ADDRESS) variation = contents_variation(self, value->buffer, value);
    for (int i = 0; i < value->count; i++) variation = join(self, variation, value_variation(self, value->args[i]));
    return variation;
}

Variation value_variation(Uniformity *self, Expr *value) {
    if (!value || !value->uses) return NULL;
    const Fact *known = map_get(value->uses == USES_THREAD ? &self->formulas : &self->values, value);
    if (known) return known->variation;
    Variation variation = node_variation(self, value);
    record(self, value->uses == USES_THREAD ? &self->formulas : &self->values, value, variation);
    return variation;
}

Variation region_variation(Uniformity *self, const Region *region) {
    Variation variation = tensor_variation(self, region->buffer);
    for (int dim = 0; dim < region->buffer->rank; dim++) {
        variation = join(self, variation, value_variation(self, region->origin[dim]));
        variation = join(self, variation, value_variation(self, region->extent[dim]));
    }
    return variation;
}

static void gather_pointer(Region *region, bool written, void *data) {
    (void)written;
    tensor_each_expr(region->buffer, gather_slot, data);
}

Variation operand_variation(Uniformity *self, Stmt *stmt) {
    Gathering gathering = {self, NULL};
    stmt_each_expr(stmt, gather_slot, &gathering);
    stmt_each_region(stmt, gather_pointer, &gathering);
    return gathering.variation;
}

static Variation argument_variation(Uniformity *self, const Stmt *call, int index) {
    return value_variation(self, call->call.args.items[index]);
}

// Lanes that name one source get one value, whatever the others hold.
static Variation shuffle_variation(Uniformity *self, Stmt *call) {
    Variation value = argument_variation(self, call, 1), all = operand_variation(self, call);
    if (variation_scope(value) >= SCOPE_WARP) return value;
    if (!is_call(call, CALL_SHUFFLE)) return join(self, all, self->by_thread);
    Variation segments = variation_every(self->ir->context, (int)call->call.args.items[3]->min, self->threads);
    Variation source = join(self, argument_variation(self, call, 0), argument_variation(self, call, 2));
    return join(self, join(self, segments, source), variation_of_blocks(self->ir->context, all));
}

static Variation result_variation(Uniformity *self, Stmt *call) {
    switch (call->call.callee) {
    case CALL_SHUFFLE:
    case CALL_SHUFFLE_XOR:
    case CALL_SHUFFLE_UP:
    case CALL_SHUFFLE_DOWN: return shuffle_variation(self, call);
    case CALL_VOTE_ANY:
    case CALL_VOTE_ALL:
    case CALL_BALLOT:
    case CALL_MATCH_ALL:
        return join(self, join(self, self->by_warp, self->by_block), argument_variation(self, call, 0));
    case CALL_WARP_REDUCE: return join(self, self->by_warp, self->by_block);
    case CALL_SYNC_COUNT: return self->by_block;
    case CALL_TENSOR_MAP:
    case CALL_CANCELLED: return operand_variation(self, call);
    default: return self->anything;
    }
}

// ---- Variables ----

static void assign(Uniformity *self, Variable *variable, Variation variation) {
    vec_push(self->ir->context, &self->trail, (Assignment){variable, variable->now});
    variable->now = variation;
    variable->ever = join(self, variable->ever, variation);
}

// Undoes the stores since `start`. Gives the variables that they changed, each once, with what it held last.
static Assignments wind_back(Uniformity *self, int start) {
    Assignments last = {0};
    for (self->marks++; self->trail.count > start; self->trail.count--) {
        Assignment undone = vec_last(self->trail);
        if (undone.variable->mark != self->marks)
            vec_push(self->ir->context, &last, (Assignment){undone.variable, undone.variable->now});
        undone.variable->mark = self->marks;
        undone.variable->now = undone.variation;
    }
    return last;
}

static void note_read(Expr *expr, void *data) {
    Uniformity *self = data;
    if (expr->op != EXPR_LOAD && expr->op != EXPR_ADDRESS) return;
    if (!map_get(&self->is_listed, expr->buffer)) {
        map_put(self->ir->context, &self->is_listed, expr->buffer, self);
        vec_push(self->ir->context, &self->buffers, expr->buffer);
    }
    if (is_in_registers(expr->buffer)) record(self, &self->facts, expr, variable_of(self, expr->buffer)->now);
}

static void note_reads(Expr **slot, void *data) {
    Uniformity *self = data;
    expr_visit(self->ir, *slot, USES_MEMORY, note_read, self);
}

// A parallel loop leaves each thread's variables to that thread's iterations, but one fragment to them all.
static void walk_store(Uniformity *self, Stmt *store, Control control) {
    Buffer *buffer = store->store.target->buffer;
    if (!is_in_registers(buffer) || (buffer->space == SPACE_FRAGMENT && (control.in_parallel || buffer->partial)))
        return;
    bool replaces = buffer->space == SPACE_LOCAL && buffer_elements(buffer) == 1;
    assign(self, variable_of(self, buffer),
           replaces ? value_variation(self, store->value) : operand_variation(self, store));
}

// Calls may leave anything in the registers that they are given.
static void walk_other_writes(Uniformity *self, Stmt *stmt) {
    if (stmt->body.count) return;
    Uses uses = own_uses(self->ir, stmt);
    vec_each (use, uses)
        if (use->writes && is_in_registers(use->buffer) && (use->element || use->buffer->space == SPACE_LOCAL))
            assign(self, variable_of(self, use->buffer), self->anything);
}

// ---- Control ----

static Variation walk_block(Uniformity *self, Block block, Control control);

// The least run of threads that holds all those for which the condition has the wanted value.
static ThreadGroup bound_arm(Uniformity *self, ThreadGroup group, Expr *condition, bool wanted) {
    ThreadGroup arm;
    if (!(condition->uses & USES_THREAD)) return group;
    if (threads_where(self->ir, group, condition, wanted, &arm)) return arm.count ? arm : group;
    if (condition->op != (wanted ? EXPR_AND : EXPR_OR)) return group;
    return bound_arm(self, bound_arm(self, group, condition->args[0], wanted), condition->args[1], wanted);
}

static Control under(const Uniformity *self, Control control, Variation condition) {
    control.all = join(self, control.all, condition);
    control.in_loop = join(self, control.in_loop, condition);
    return control;
}

static void merge_arms(Uniformity *self, const Assignments arms[2], const ThreadGroup groups[2], Variation condition) {
    Context *context = self->ir->context;
    int in_first = ++self->marks, in_both = ++self->marks;
    vec_each (set, arms[0]) {
        set->variable->mark = in_first;
        set->variable->merged = variation_within(context, set->variation, groups[0]);
    }
    vec_each (set, arms[1]) {
        Variable *variable = set->variable;
        Variation first =
            variable->mark == in_first ? variable->merged : variation_within(context, variable->now, groups[0]);
        variable->mark = in_both;
        assign(self, variable,
               join(self, join(self, first, condition), variation_within(context, set->variation, groups[1])));
    }
    vec_each (set, arms[0])
        if (set->variable->mark == in_first)
            assign(self, set->variable,
                   join(self, join(self, set->variable->merged, condition),
                        variation_within(context, set->variable->now, groups[1])));
}

static Variation walk_branch(Uniformity *self, Stmt *branch, Control control) {
    Variation condition = variation_within(self->ir->context, value_variation(self, branch->value), control.group);
    Variation jumped = NULL;
    Assignments arms[2];
    ThreadGroup groups[2];
    for (int i = 0, start = self->trail.count; i < 2; i++) {
        Control arm = under(self, control, condition);
        arm.group = groups[i] = bound_arm(self, control.group, branch->value, i == 0);
        jumped = join(self, jumped, walk_block(self, i ? branch->otherwise : branch->body, arm));
        arms[i] = wind_back(self, start);
    }
    merge_arms(self, arms, groups, condition);
    return jumped;
}

// An iteration ends here: the next, or what follows the loop, may see the variables as they now are.
static void carry(Uniformity *self, LoopFacts *loop) {
    for (int i = loop->start; i < self->trail.count; i++) {
        Variable *variable = self->trail.items[i].variable;
        if (!map_get(&loop->carried, variable)) {
            vec_push(self->ir->context, &loop->assigned, variable);
            record(self, &loop->carried, variable, NULL);
        }
        record(self, &loop->carried, variable, join(self, variable->now, loop->skips));
    }
}

static void assign_carried(Uniformity *self, const LoopFacts *loop, Variation more) {
    vec_each (variable, loop->assigned) {
        const Fact *carried = map_get(&loop->carried, *variable);
        assign(self, *variable, join(self, join(self, (*variable)->now, carried->variation), more));
    }
}

// The threads that are still in a loop are in the same iteration, so its counter is uniform whatever its count is.
static void walk_loop(Uniformity *self, Stmt *stmt, Control control) {
    Context *context = self->ir->context;
    LoopFacts *loop = map_get(&self->loops, stmt);
    if (!loop) map_put(context, &self->loops, stmt, loop = NEW(context, LoopFacts));
    loop->exits = join(self, loop->exits, variation_within(context, value_variation(self, stmt->value), control.group));
    if (stmt->var) record(self, &self->facts, stmt->var->expr, NULL);

    int before = self->trail.count;
    Variation returned = self->returned = join(self, self->returned, loop->returns);
    assign_carried(self, loop, NULL);
    loop->start = self->trail.count;
    walk_block(self, stmt->body,
               (Control){control.group, join(self, control.all, loop->exits), NULL, loop, control.in_parallel});
    carry(self, loop);
    if (self->returned != returned) widen(self, &loop->returns, self->returned);
    wind_back(self, before);
    assign_carried(self, loop, loop->exits);
}

// A variable may hold what another of the thread's iterations left there, so it is the thread's own throughout.
static void walk_parallel(Uniformity *self, Stmt *stmt, Control control) {
    Context *context = self->ir->context;
    LoopFacts *loop = map_get(&self->loops, stmt);
    if (!loop) map_put(context, &self->loops, stmt, loop = NEW(context, LoopFacts));
    for (int dim = 0; dim < stmt->parallel.rank; dim++)
        record(self, &self->facts, stmt->parallel.vars[dim]->expr, self->by_iteration);
    int before = self->trail.count;
    assign_carried(self, loop, self->anything);
    loop->start = self->trail.count;
    walk_block(self, stmt->body,
               (Control){control.group, join(self, control.all, self->by_iteration), NULL, loop, true});
    Assignments assigned = wind_back(self, before);
    vec_each (set, assigned) {
        if (!map_get(&loop->carried, set->variable)) {
            vec_push(context, &loop->assigned, set->variable);
            record(self, &loop->carried, set->variable, NULL);
            self->grew = true;
        }
        assign(self, set->variable, self->anything);
    }
}

static Variation walk_jump(Uniformity *self, Stmt *jump, Control control) {
    if (jump->kind == STMT_RETURN) {
        self->returned = join(self, self->returned, control.all);
        return NULL;
    }
    widen(self, jump->kind == STMT_BREAK ? &control.loop->exits : &control.loop->skips, control.in_loop);
    carry(self, control.loop);
    return control.in_loop;
}

// Gives the variation of whether a thread leaves the iteration in this statement.
static Variation walk_stmt(Uniformity *self, Stmt *stmt, Control control) {
    record(self, &self->facts, stmt, join(self, control.all, self->returned));
    if (self->returned) record(self, &self->returns, stmt, self->returned);
    stmt_each_expr(stmt, note_reads, self);
    switch (stmt->kind) {
    case STMT_LET: record(self, &self->facts, stmt->var->expr, value_variation(self, stmt->value)); break;
    case STMT_STORE: walk_store(self, stmt, control); break;
    case STMT_IF: return walk_branch(self, stmt, control);
    case STMT_FOR:
    case STMT_FOREVER: walk_loop(self, stmt, control); break;
    case STMT_PARALLEL: walk_parallel(self, stmt, control); break;
    case STMT_BREAK:
    case STMT_CONTINUE:
    case STMT_RETURN: return walk_jump(self, stmt, control);
    default:
        if (stmt->var) record(self, &self->facts, stmt->var->expr, result_variation(self, stmt));
        walk_other_writes(self, stmt);
        walk_block(self, stmt->body, control);
    }
    return NULL;
}

static Variation walk_block(Uniformity *self, Block block, Control control) {
    Variation jumped = NULL;
    vec_each (stmt, block) jumped = join(self, jumped, walk_stmt(self, *stmt, under(self, control, jumped)));
    return jumped;
}

// ---- Whether the kernel has changed ----

static void outline_word(Uniformity *self, uintptr_t word) {
    Outline *outline = &self->outline;
    if (outline->at == outline->words.count) vec_push(self->ir->context, &outline->words, ~word);
    outline->differs |= outline->words.items[outline->at] != word;
    outline->words.items[outline->at++] = word;
}

static void outline_buffer(Uniformity *self, Buffer *buffer) {
    Buffer *root = buffer_root(buffer);
    bool is_written = root->space == SPACE_GLOBAL && self->is_written(root);
    uintptr_t size = buffer->space == SPACE_LOCAL ? (uintptr_t)buffer_elements(buffer) : 0;
    outline_word(self, (uintptr_t)root);
    outline_word(self, (uintptr_t)root->pointer);
    outline_word(self, size << 16 | buffer->space << 12 | root->space << 8 | buffer->partial << 4 | is_written);
}

static void outline_slot(Expr **slot, void *self) {
    outline_word(self, (uintptr_t)*slot);
}

static void outline_region(Region *region, bool written, void *self) {
    (void)written;
    outline_buffer(self, region->buffer);
}

static void outline_stmt(Stmt *stmt, void *self) {
    uintptr_t kind = stmt->kind | (stmt->kind == STMT_CALL ? stmt->call.callee << 8 : 0);
    outline_word(self, (uintptr_t)stmt);
    outline_word(self, (uintptr_t)stmt->var);
    outline_word(self, (uintptr_t)stmt->body.count << 40 | (uintptr_t)stmt->otherwise.count << 16 | kind);
    for (int dim = 0; stmt->kind == STMT_PARALLEL && dim < stmt->parallel.rank; dim++)
        outline_word(self, (uintptr_t)stmt->parallel.vars[dim]);
    stmt_each_expr(stmt, outline_slot, self);
    stmt_each_region(stmt, outline_region, self);
}

// Brings the outline up to date, and says whether it was not.
static bool redraw_outline(Uniformity *self, int threads) {
    self->outline.at = 0, self->outline.differs = false;
    outline_word(self, (uintptr_t)threads);
    outline_word(self, (uintptr_t)self->kernel->body.count);
    for (int axis = 0; axis < 3; axis++) outline_word(self, (uintptr_t)self->kernel->block[axis]);
    vec_each (buffer, self->buffers) outline_buffer(self, *buffer);
    block_visit(self->kernel->body, outline_stmt, self);
    return self->outline.differs;
}

Uniformity *analyze_uniformity(Ir *ir, const Kernel *kernel, int threads, bool (*is_written)(const Buffer *tensor),
                               Uniformity *earlier) {
    if (earlier && !redraw_outline(earlier, threads)) return earlier;
    Context *context = ir->context;
    Uniformity *self = NEW(context, Uniformity);
    *self = (Uniformity){ir,
                         kernel,
                         threads,
                         is_written,
                         .by_thread = variation_every(context, 1, threads),
                         .by_warp = variation_every(context, WARP, threads),
                         .by_block = variation_along(context, EVERY_GRID_AXIS),
                         .by_iteration = variation_by_iteration(context)};
    self->anything = join(self, self->by_thread, self->by_block);
    do {
        self->grew = false;
        self->values = (Map){0};
        self->returned = NULL;
        wind_back(self, 0);
        walk_block(self, kernel->body, (Control){.group = {.count = threads}});
    } while (self->grew);
    if (earlier) self->outline = earlier->outline;
    redraw_outline(self, threads);
    return self;
}

Variation control_variation(const Uniformity *self, const Stmt *stmt) {
    const Fact *fact = map_get(&self->facts, stmt);
    return fact ? fact->variation : self->anything;
}

Variation return_variation(const Uniformity *self, const Stmt *stmt) {
    const Fact *fact = map_get(&self->returns, stmt);
    if (fact) return fact->variation;
    return map_get(&self->facts, stmt) ? NULL : self->returned;
}

Variation loop_variation(const Uniformity *self, const Stmt *loop) {
    const LoopFacts *facts = map_get(&self->loops, loop);
    return facts ? join(self, facts->exits, facts->skips) : self->anything;
}
