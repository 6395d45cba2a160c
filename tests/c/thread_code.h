// Builds per-thread code by hand, compiles it, and runs it in the simulator. Each thread has a row of 64-bit inputs
// and a row of outputs.
#ifndef TILECC_TESTS_THREAD_CODE_H
#define TILECC_TESTS_THREAD_CODE_H

#include "base/text.h"
#include "check.h"
#include "opt/opt.h"
#include "ptx/ptx.h"
#include "tilecc/sim.h"

#include <stdlib.h>
#include <string.h>

enum { THREADS = 256, INPUTS = 3 };

typedef struct {
    Ir *ir;
    Module module;
    Entry *entry;
    Block *out;
    Expr *inputs, *outputs; // the addresses of this thread's first cells; its others follow THREADS cells apart
    int output_count;
} Program;

static inline Expr *add_pointer(Program *program, Expr *thread) {
    Ir *ir = program->ir;
    Var *pointer = var_new(ir, "pointer", VAR_ARGUMENT, TYPE_I64);
    vec_push(ir->context, &program->entry->arguments, (Argument){.kind = ARGUMENT_POINTER, .var = pointer});
    return ix_add(ir, pointer->expr, ix_times(ir, thread, 8));
}

static inline Program *program_new(Context *context) {
    Program *program = NEW(context, Program);
    program->ir = duplicate(context, &(Ir){.context = context}, sizeof(Ir));
    program->entry = duplicate(context, &(Entry){.name = "test", .threads = THREADS}, sizeof(Entry));
    for (int axis = 0; axis < 3; axis++) program->entry->grid[axis] = expr_int(program->ir, 1);
    program->out = &program->entry->body;
    vec_push(context, &program->module.entries, program->entry);
    Expr *thread = var_in_range(program->ir, "%tid.x", VAR_SPECIAL, TYPE_I32, 0, THREADS - 1, 1)->expr;
    program->inputs = add_pointer(program, thread);
    program->outputs = add_pointer(program, thread);
    return program;
}

static inline Instruction *add_instruction(Program *program, const char *text, int count, const Operand *operands) {
    Instruction *instruction = &block_add(program->ir, program->out, STMT_INSTRUCTION, NOWHERE)->instruction;
    instruction->text = text;
    for (int i = 0; i < count; i++) vec_push(program->ir->context, &instruction->operands, operands[i]);
    return instruction;
}

static inline Operand input_cell(Program *program, int index) {
    return (Operand){OPERAND_MEMORY, ix_plus(program->ir, program->inputs, (int64_t)index * THREADS * 8)};
}

// The low bits of an input.
static inline Expr *input(Program *program, int index, DType type) {
    Ir *ir = program->ir;
    Expr *cell = var_new(ir, "input", VAR_BOUND, TYPE_U64)->expr;
    add_instruction(program, "ld.global.b64 $, $", 2, (Operand[]){{OPERAND_WRITTEN, cell}, input_cell(program, index)});
    Expr *bits = expr_cast(ir, dtype_unsigned(dtype_bits(type)), cell);
    return block_let(ir, program->out, NOWHERE, "value",
                     type == TYPE_BOOL ? expr_cast(ir, type, bits) : expr_reinterpret(ir, type, bits));
}

// Integers are extended by their sign, which shows whether a narrow one was held properly.
static inline void output(Program *program, Expr *value) {
    Ir *ir = program->ir;
    if (dtype_is_float(value->type)) value = expr_reinterpret(ir, dtype_unsigned(dtype_bits(value->type)), value);
    Operand cell = {OPERAND_MEMORY, ix_plus(ir, program->outputs, (int64_t)program->output_count++ * THREADS * 8)};
    add_instruction(program, "st.global.b64 $, $", 2,
                    (Operand[]){cell, {OPERAND_VALUE, expr_cast(ir, TYPE_U64, value)}});
}

// Leaves a copy in the folder that TILECC_KEEP_PTX names, if any, for the assembler to check.
static inline const char *compile(Program *program, const char *target_name) {
    Context *context = program->ir->context;
    const Target *target = target_named(target_name);
    optimize_module(program->ir, &program->module, target, NULL, NULL);
    const char *ptx = ptx_print(program->ir, &program->module, target), *folder = getenv("TILECC_KEEP_PTX");
    if (!folder) return ptx;
    unsigned hash = 0;
    for (const char *c = ptx; *c; c++) hash = hash * 31 + (unsigned char)*c;
    FILE *file = fopen(format_string(context, "%s/%x.%s.ptx", folder, hash, target->name), "w");
    CHECK(file && fputs(ptx, file) >= 0);
    CHECK(fclose(file) == 0);
    return ptx;
}

// Returns the outputs: output i of thread t is at [i * THREADS + t], and likewise for the inputs.
static inline const uint64_t *run(const Program *program, const char *ptx, uint64_t *inputs) {
    Context *context = program->ir->context;
    uint64_t *outputs = NEW_ARRAY(context, uint64_t, program->output_count * THREADS);
    tilecc_sim_range ranges[] = {
        {"inputs", inputs, sizeof(uint64_t) * INPUTS * THREADS, 64, .read_only = true},
        {"outputs", outputs, sizeof(uint64_t) * program->output_count * THREADS, .element_bits = 64}};
    tilecc_sim_argument arguments[] = {{&inputs, sizeof inputs}, {&outputs, sizeof outputs}};
    tilecc_sim_launch launch = {.entry = "test",
                                .grid = {1, 1, 1},
                                .block = {THREADS, 1, 1},
                                .arguments = arguments,
                                .argument_count = 2,
                                .ranges = ranges,
                                .range_count = 2,
                                .strict = true,
                                .threads = 1};
    tilecc_sim_error error;
    tilecc_sim_module *module = tilecc_sim_parse(ptx, &error);
    bool ran = module && tilecc_sim_run(module, &launch, &error) == TILECC_SIM_OK;
    if (module) tilecc_sim_free(module);
    if (!ran) fail(context, NOWHERE, "%s", error.message);
    return outputs;
}

static inline int occurrences(const char *text, const char *part) {
    int count = 0;
    for (const char *found = text; (found = strstr(found, part)); found++) count++;
    return count;
}

static inline uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (*state ^ *state >> 32) * 0x9E3779B97F4A7C15U >> 3 ^ *state << 40;
}

#endif
