// The middle end on hand-built code: the shape of what it prints, and random programs against a direct interpreter.

#include "ir/print.h"
#include "thread_code.h"

static Buffer *array_new(Program *program, const char *name, DType type, int64_t elements) {
    return buffer_new(program->ir, name, NOWHERE, SPACE_LOCAL, type, 1, &elements);
}

static Buffer *view_of(Program *program, Buffer *base, DType type) {
    Buffer *view =
        array_new(program, base->name, type, buffer_elements(base) * dtype_bits(base->type) / dtype_bits(type));
    view->base = base;
    return view;
}

static Expr *load(Program *program, Buffer *buffer, Expr *index) {
    return expr_load(program->ir, buffer, &index);
}

static Expr *place(Program *program, Buffer *buffer, Expr *index) {
    return expr_address(program->ir, buffer, &index);
}

static void store(Program *program, Buffer *buffer, Expr *index, Expr *value) {
    block_store(program->ir, program->out, NOWHERE, place(program, buffer, index),
                expr_cast(program->ir, buffer->type, value));
}

// What follows goes in the loop, until the caller puts program->out back.
static Expr *enter_loop(Program *program, Expr *trips, LoopKind kind) {
    Stmt *loop = block_for(program->ir, program->out, NOWHERE, "i", trips, kind);
    program->out = &loop->body;
    return loop->var->expr;
}

// ---- The shape of the code ----

static const char *scaled_halves(Context *context, DType type, const char *target) {
    Program *program = program_new(context);
    Ir *ir = program->ir;
    Buffer *halves = array_new(program, "halves", type, 4), *words = view_of(program, halves, TYPE_U32);
    Expr *zero = expr_int(ir, 0), *one = expr_int(ir, 1);
    add_instruction(program, "ld.global.v2.b32 {$, $}, $", 3,
                    (Operand[]){{OPERAND_WRITTEN, place(program, words, zero)},
                                {OPERAND_WRITTEN, place(program, words, one)},
                                input_cell(program, 0)});
    Expr *i = enter_loop(program, expr_int(ir, 4), LOOP_VECTORIZED);
    store(program, halves, i, expr_binary(ir, EXPR_MUL, load(program, halves, i), expr_const(ir, type, 3)));
    store(program, halves, i, expr_binary(ir, EXPR_MAX, load(program, halves, i), expr_const(ir, type, 3)));
    program->out = &program->entry->body;
    add_instruction(program, "st.global.v2.b32 $, {$, $}", 3,
                    (Operand[]){input_cell(program, 1),
                                {OPERAND_REGISTER, load(program, words, zero)},
                                {OPERAND_REGISTER, load(program, words, one)}});
    return compile(program, target);
}

static void halves_are_worked_in_pairs(Context *context) {
    const char *ptx = scaled_halves(context, TYPE_F16, "sm_90a");
    CHECK(occurrences(ptx, "mul.rn.f16x2") == 2 && occurrences(ptx, "max.f16x2") == 2 && !strstr(ptx, "_}"));
    CHECK(strstr(ptx, "+2048]"));
    ptx = scaled_halves(context, TYPE_BF16, "sm_80");
    CHECK(occurrences(ptx, "fma.rn.bf16x2") == 2 && occurrences(ptx, "max.bf16x2") == 2 && !strstr(ptx, "_}"));
}

static void add_wgmma(Program *program, Buffer *sums, Buffer *words) {
    Ir *ir = program->ir;
    Operand operands[9] = {[8] = {OPERAND_REGISTER, program->inputs}};
    for (int i = 0; i < 4; i++) {
        operands[i] = (Operand){OPERAND_UPDATED, place(program, sums, expr_int(ir, i))};
        operands[4 + i] = (Operand){OPERAND_REGISTER, load(program, words, expr_int(ir, i))};
    }
    add_instruction(program, "wgmma.fence.sync.aligned", 0, NULL);
    add_instruction(program,
                    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {$, $, $, $}, {$, $, $, $}, $, 1, 1, 1, 0", 9,
                    operands);
    add_instruction(program, "wgmma.commit_group.sync.aligned", 0, NULL);
    add_instruction(program, "wgmma.wait_group.sync.aligned 0", 0, NULL);
}

static void a_main_loop_has_no_moves(Context *context) {
    Program *program = program_new(context);
    Ir *ir = program->ir;
    Buffer *sums = array_new(program, "sums", TYPE_F32, 4), *halves = array_new(program, "halves", TYPE_F16, 8);
    Expr *scale = input(program, 0, TYPE_F32), *trips = input(program, 1, TYPE_I32);
    for (int i = 0; i < 4; i++) store(program, sums, expr_int(ir, i), expr_int(ir, 0));
    enter_loop(program, trips, LOOP_SERIAL);
    Block *body = program->out;
    Expr *i = enter_loop(program, expr_int(ir, 8), LOOP_UNROLLED);
    Expr *scaled =
        expr_binary(ir, EXPR_MUL, load(program, sums, ix_mod(ir, i, 4)), expr_cast(ir, TYPE_F32, ix_plus(ir, i, 2)));
    store(program, halves, i, expr_binary(ir, EXPR_SUB, scaled, expr_binary(ir, EXPR_MUL, scale, scale)));
    program->out = body;
    i = enter_loop(program, expr_int(ir, 4), LOOP_SERIAL);
    store(program, sums, i, expr_binary(ir, EXPR_MUL, load(program, sums, i), scale));
    program->out = body;
    add_wgmma(program, sums, view_of(program, halves, TYPE_U32));
    program->out = &program->entry->body;
    output(program, load(program, sums, expr_int(ir, 3)));

    const char *ptx = compile(program, "sm_90a"), *loop = strstr(ptx, "nounroll");
    CHECK(loop && !strstr(loop, "mov."));
    CHECK(occurrences(loop, "cvt.rn.f16x2.f32") == 4 && occurrences(loop, "fma.rn.f32") == 8);
    CHECK(occurrences(loop, "mul.rn.f32") == 4 && occurrences(ptx, "mul.rn.f32") == 5);
}

static void a_run_time_index_is_reported_only_if_it_needs_memory(Context *context) {
    for (int elements = 4; elements <= 64; elements *= 16) {
        Program *program = program_new(context);
        Buffer *counts = array_new(program, "counts", TYPE_I32, elements);
        Expr *index = input(program, 0, TYPE_I32),
             *i = enter_loop(program, expr_int(program->ir, elements), LOOP_SERIAL);
        store(program, counts, i, ix_mul(program->ir, i, i));
        program->out = &program->entry->body;
        output(program, load(program, counts, index));
        bool in_memory = strstr(compile(program, "sm_80"), "ld.local") != NULL;
        CHECK(in_memory == (elements == 64) && program->module.notes.count == in_memory);
        CHECK(!in_memory || strstr(program->module.notes.items[0], "counts is kept in local memory (256 bytes"));
    }
}

static void rows_at_a_run_time_stride_share_a_base(Context *context) {
    Program *program = program_new(context);
    Ir *ir = program->ir;
    Expr *row = expr_cast(ir, TYPE_I64, input(program, 0, TYPE_I8)),
         *stride = expr_cast(ir, TYPE_I64, input(program, 1, TYPE_I16));
    for (int i = 0; i < INPUTS; i++) {
        Expr *cell = var_new(ir, "cell", VAR_BOUND, TYPE_U64)->expr;
        Expr *element = ix_plus(ir, ix_mul(ir, ix_plus(ir, row, i), stride), THREADS);
        Operand address = {OPERAND_MEMORY, ix_add(ir, program->inputs, ix_times(ir, element, 8))};
        add_instruction(program, "ld.global.b64 $, $", 2, (Operand[]){{OPERAND_WRITTEN, cell}, address});
        output(program, cell);
    }
    uint64_t inputs[INPUTS * THREADS];
    for (int i = 0; i < INPUTS * THREADS; i++) inputs[i] = (uint64_t)i << 16 | (i < THREADS ? 0xFF : THREADS);
    const char *ptx = compile(program, "sm_80");
    CHECK(!memcmp(run(program, ptx, inputs), inputs, sizeof inputs));
    CHECK(occurrences(ptx, "mul.") == 1);
}

static void a_huge_loop_stays_a_loop(Context *context) {
    Program *program = program_new(context);
    output(program, enter_loop(program, expr_int(program->ir, 1 << 30), LOOP_UNROLLED));
    CHECK(occurrences(compile(program, "sm_80"), "st.global") == 1);
    CHECK(program->module.notes.count == 1 && strstr(program->module.notes.items[0], "not unrolled"));
}

static void names_stay_inert(Context *context) {
    Program *program = program_new(context);
    vec_push(context, &program->entry->shared, (SharedSlot){1, array_new(program, "a\ntrap;", TYPE_U8, 4), .bytes = 4});
    output(program, expr_int(program->ir, 1));
    vec_last(*program->out)->at = (Position){"d\303\251j\303\240\"\ntrap;", 3, 1};
    const char *ptx = compile(program, "sm_80");
    CHECK(strstr(ptx, "// tilecc.buffer 1 0 4 a\\012trap;\n") && !strstr(ptx, "\ntrap"));
    CHECK(strstr(ptx, ".file 1 \"d\\303\\251j\\303\\240\\042\\012trap;\"\n") && strstr(ptx, ".loc 1 3 1"));
}

// ---- Random programs ----

typedef struct {
    Program *program;
    uint64_t state;
    Vec(Buffer *) buffers, roots;
    Exprs variables; // int32, in scope
    int loops;
} Maker;

static int pick(Maker *maker, int count) {
    return (int)((next_random(&maker->state) >> 8) % (uint64_t)count);
}

static Expr *random_value(Maker *maker, int depth);

static Expr *random_index(Maker *maker, const Buffer *buffer, int depth) {
    Ir *ir = maker->program->ir;
    int elements = (int)buffer_elements(buffer), choice = pick(maker, 8);
    if (choice < 5 || elements > 16) {
        Expr *newest = vec_last(maker->variables);
        Expr *index = expr_int(ir, pick(maker, elements));
        bool varies = newest->min == 0 && newest->max < 4 && (elements <= 16 || buffer->name[0] == 'm');
        return varies ? ix_mod(ir, ix_add(ir, newest, index), elements) : index;
    }
    return ix_mod(ir, random_value(maker, choice == 7 ? depth - 1 : 0), elements);
}

// Half are from a small stock, so that neighbouring and nested branches often share one.
static Expr *random_condition(Maker *maker) {
    Ir *ir = maker->program->ir;
    Expr *first = ix_below(ir, maker->variables.items[0], 0), *second = ix_below(ir, maker->variables.items[1], 0);
    int choice = pick(maker, 6);
    if (choice < 3) return choice == 0 ? first : choice == 1 ? second : ix_and(ir, first, second);
    return ix_is(ir, ix_mod(ir, random_value(maker, 1), 2 + pick(maker, 2)), 0);
}

static Expr *random_value(Maker *maker, int depth) {
    Ir *ir = maker->program->ir;
    int choice = depth <= 0 ? pick(maker, 2) : pick(maker, 8);
    if (choice == 0) return expr_int(ir, pick(maker, 100));
    if (choice == 1) return maker->variables.items[pick(maker, maker->variables.count)];
    if (choice < 6) {
        Buffer *buffer = maker->buffers.items[pick(maker, maker->buffers.count)];
        return expr_cast(ir, TYPE_I32, load(maker->program, buffer, random_index(maker, buffer, depth)));
    }
    Expr *a = expr_cast(ir, TYPE_U32, random_value(maker, depth - 1));
    Expr *mixed =
        expr_binary(ir, choice == 6 ? EXPR_ADD : EXPR_XOR, a, expr_cast(ir, TYPE_U32, random_value(maker, depth - 1)));
    return expr_cast(ir, TYPE_I32, mixed);
}

static void random_block(Maker *maker, Block *block, int depth);

// `mov` for a written element, `add` for an updated one.
static void random_instruction(Maker *maker, Buffer *buffer) {
    Program *program = maker->program;
    int bits = dtype_bits(buffer->type);
    if (bits < 16) return;
    Operand target = {pick(maker, 2) ? OPERAND_WRITTEN : OPERAND_UPDATED,
                      place(program, buffer, random_index(maker, buffer, 1))};
    Operand source = {OPERAND_VALUE, expr_cast(program->ir, buffer->type, random_value(maker, 2))};
    Operand operands[] = {target, source, {OPERAND_REGISTER, load(program, buffer, target.expr->args[0])}};
    bool updates = target.role == OPERAND_UPDATED;
    const char *text = format_string(program->ir->context, updates ? "add.u%d $, $, $" : "mov.b%d $, $", bits);
    Expr *guard = pick(maker, 2) ? random_condition(maker) : NULL;
    Instruction *instruction = add_instruction(program, text, 2 + updates, operands);
    instruction->guard = guard;
    instruction->removable = true;
}

static void random_loop(Maker *maker, int depth) {
    Ir *ir = maker->program->ir;
    Expr *trips = expr_int(ir, 1 + pick(maker, 4));
    if (!pick(maker, 3)) trips = ix_mod(ir, random_value(maker, 0), 4);
    Stmt *loop = block_for(ir, maker->program->out, NOWHERE, "i", trips, pick(maker, 2) ? LOOP_SERIAL : LOOP_UNROLLED);
    vec_push(ir->context, &maker->variables, loop->var->expr);
    maker->loops++;
    random_block(maker, &loop->body, depth - 1);
    maker->loops--;
    maker->variables.count--;
}

static void random_statement(Maker *maker, int depth) {
    Program *program = maker->program;
    Ir *ir = program->ir;
    Buffer *buffer = maker->buffers.items[pick(maker, maker->buffers.count)];
    int choice = pick(maker, depth ? 12 : 9);
    if (choice < 5) {
        Expr *index = random_index(maker, buffer, 1);
        store(program, buffer, index, random_value(maker, 2));
    } else if (choice == 5) {
        vec_push(ir->context, &maker->variables, block_let(ir, program->out, NOWHERE, "v", random_value(maker, 2)));
    } else if (choice < 8) {
        random_instruction(maker, buffer);
    } else if (choice == 8 && maker->loops) {
        Stmt *branch = block_if(ir, program->out, NOWHERE, random_condition(maker));
        block_add(ir, &branch->body, pick(maker, 2) ? STMT_BREAK : STMT_CONTINUE, NOWHERE);
    } else if (choice == 9) {
        Stmt *branch = block_if(ir, program->out, NOWHERE, random_condition(maker));
        random_block(maker, &branch->body, depth - 1);
        if (pick(maker, 2)) random_block(maker, &branch->otherwise, depth - 1);
    } else if (choice > 9) {
        random_loop(maker, depth);
    }
}

static void random_block(Maker *maker, Block *block, int depth) {
    Block *outer = maker->program->out;
    int variables = maker->variables.count;
    maker->program->out = block;
    for (int count = 2 + pick(maker, 6); count > 0; count--) random_statement(maker, depth);
    maker->program->out = outer;
    maker->variables.count = variables;
}

static void random_array(Maker *maker, const char *name, int bytes) {
    static const DType TYPES[] = {TYPE_I4,  TYPE_U8,  TYPE_I8,  TYPE_I16, TYPE_U16,
                                  TYPE_I32, TYPE_U32, TYPE_U64, TYPE_BOOL};
    Program *program = maker->program;
    Context *context = program->ir->context;
    DType type = TYPES[pick(maker, COUNT_OF(TYPES))];
    bool is_scalar = bytes == 8 && !pick(maker, 3);
    Buffer *root = array_new(program, name, type, is_scalar ? 1 : 8 * bytes / dtype_bits(type));
    vec_push(context, &maker->roots, root);
    vec_push(context, &maker->buffers, root);
    if (!is_scalar && type != TYPE_BOOL && pick(maker, 2))
        vec_push(context, &maker->buffers, view_of(program, root, TYPES[pick(maker, COUNT_OF(TYPES) - 1)]));
    for (int i = 0; i < buffer_elements(root); i++)
        store(program, root, expr_int(program->ir, i), random_value(maker, 0));
}

// ---- The interpreter ----

enum { MAX_ARRAY_BYTES = 32 };

typedef struct {
    Context *context;
    Map cells; // a variable's Scalar, or a root buffer's bytes
} Machine;

static void *cell_of(Machine *machine, const void *key) {
    if (!map_get(&machine->cells, key))
        map_put(machine->context, &machine->cells, key, allocate(machine->context, MAX_ARRAY_BYTES));
    return map_get(&machine->cells, key);
}

// Reads an element, after writing it if value is not NULL.
static Scalar access_element(Machine *machine, Buffer *buffer, int64_t index, const Scalar *value) {
    int bits = dtype_bits(buffer->type), shift = (int)(index * bits % 64);
    uint64_t *word = (uint64_t *)cell_of(machine, buffer_root(buffer)) + index * bits / 64;
    if (value) *word = (*word & ~(UINT64_MAX >> (64 - bits) << shift)) | scalar_to_bits(buffer->type, *value) << shift;
    return scalar_from_bits(buffer->type, *word >> shift);
}

static Scalar evaluate(Machine *machine, const Expr *expr) {
    if (expr->op == EXPR_VAR) return *(Scalar *)cell_of(machine, expr->var);
    Scalar args[3] = {0};
    for (int i = 0; i < expr->count; i++) args[i] = evaluate(machine, expr->args[i]);
    return expr->op == EXPR_LOAD ? access_element(machine, expr->buffer, args[0].integer, NULL)
                                 : expr_apply(expr, args);
}

static void assign(Machine *machine, const Expr *target, Scalar value) {
    access_element(machine, target->buffer, evaluate(machine, target->args[0]).integer, &value);
}

static void interpret_instruction(Machine *machine, const Instruction *instruction) {
    if (instruction->guard && !evaluate(machine, instruction->guard).integer) return;
    uint64_t sum = 0;
    for (int i = 1; i < instruction->operands.count; i++)
        sum += (uint64_t)evaluate(machine, instruction->operands.items[i].expr).integer;
    assign(machine, instruction->operands.items[0].expr, (Scalar){.integer = (int64_t)sum});
}

// Returns the jump that left the block, or STMT_LET for none.
static StmtKind interpret(Machine *machine, Block block) {
    vec_each (item, block) {
        const Stmt *stmt = *item;
        Scalar value = stmt->value ? evaluate(machine, stmt->value) : (Scalar){0};
        StmtKind jump =
            stmt->kind == STMT_IF ? interpret(machine, value.integer ? stmt->body : stmt->otherwise) : stmt->kind;
        if (jump == STMT_BREAK || jump == STMT_CONTINUE) return jump;
        if (stmt->kind == STMT_LET) *(Scalar *)cell_of(machine, stmt->var) = value;
        if (stmt->kind == STMT_STORE) assign(machine, stmt->store.target, value);
        if (stmt->kind == STMT_INSTRUCTION) interpret_instruction(machine, &stmt->instruction);
        for (int64_t trip = 0; stmt->kind == STMT_FOR && trip < value.integer; trip++) {
            *(Scalar *)cell_of(machine, stmt->var) = (Scalar){.integer = trip};
            if (interpret(machine, stmt->body) == STMT_BREAK) break;
        }
    }
    return STMT_LET;
}

static void check_random_program(Context *context, uint64_t seed) {
    Program *program = program_new(context);
    Maker maker = {.program = program, .state = seed};
    for (int i = 0; i < INPUTS; i++)
        vec_push(context, &maker.variables, expr_cast(program->ir, TYPE_I32, input(program, i, TYPE_I16)));
    Block body = {0};
    program->out = &body;
    random_array(&maker, "a", 8);
    random_array(&maker, "b", 8);
    random_array(&maker, "maybe_in_memory", pick(&maker, 2) ? 16 : MAX_ARRAY_BYTES);
    if (buffer_elements(vec_last(maker.buffers)) > 16 && pick(&maker, 2))
        store(program, vec_last(maker.buffers), ix_mod(program->ir, maker.variables.items[0], 17),
              expr_int(program->ir, 1));
    random_block(&maker, &body, 3);
    program->out = &program->entry->body;
    block_append(program->ir, program->out, body);
    Exprs results = {0};
    vec_each (root, maker.roots)
        for (int i = 0; i < buffer_elements(*root); i++)
            vec_push(context, &results, load(program, *root, expr_int(program->ir, i)));
    vec_each (result, results) output(program, *result);

    uint64_t inputs[INPUTS * THREADS];
    for (int i = 0; i < INPUTS * THREADS; i++) inputs[i] = next_random(&maker.state) >> 8;
    const uint64_t *outputs = run(program, compile(program, "sm_80"), inputs);
    Machine machine = {.context = context};
    for (int thread = 0; thread < 32; thread++) {
        for (int i = 0; i < INPUTS; i++)
            *(Scalar *)cell_of(&machine, maker.variables.items[i]->args[0]->var) =
                scalar_from_bits(TYPE_I16, inputs[i * THREADS + thread]);
        interpret(&machine, body);
        for (int i = 0; i < results.count; i++)
            if (outputs[i * THREADS + thread] != (uint64_t)evaluate(&machine, results.items[i]).integer)
                fail(context, NOWHERE, "program %d: thread %d has the wrong %s", (int)seed, thread,
                     expr_text(program->ir, results.items[i]));
    }
}

// TILECC_TEST_PROGRAMS says how many to try.
static void random_programs_keep_their_meaning(Context *context) {
    const char *asked = getenv("TILECC_TEST_PROGRAMS");
    for (long seed = 0; seed < (asked ? strtol(asked, NULL, 10) : 200); seed++) {
        check_random_program(context, (uint64_t)seed);
        context_release(context);
    }
}

int main(void) {
    const Test tests[] = {halves_are_worked_in_pairs,
                          a_main_loop_has_no_moves,
                          a_run_time_index_is_reported_only_if_it_needs_memory,
                          rows_at_a_run_time_stride_share_a_base,
                          a_huge_loop_stays_a_loop,
                          names_stay_inert,
                          random_programs_keep_their_meaning};
    return run_tests(tests, COUNT_OF(tests));
}
