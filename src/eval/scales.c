// The scale factors of block-scaled products. Their buffers are read as tensor memory holds them: a row to a lane, with
// the word of the operand's row i in column i / 32 of lane i % 32.
#include "eval/machine.h"

#include "base/integer.h"

#include <string.h>

enum { QUARTER = 32, LANES = 128, WORD_BITS = 32, WORD_BYTES = 4 };

// A buffer of factors from some element on. Its last two dimensions are the lanes and what lies along each.
typedef struct {
    const Memory *memory;
    int rank;
    int64_t origin[MAX_RANK];
} Factors;

static Factors factors_at(Machine *machine, const Buffer *buffer, Expr *const *origin) {
    Factors factors = {.memory = machine_memory(machine, buffer), .rank = buffer->rank};
    for (int d = 0; d < buffer->rank; d++) factors.origin[d] = machine_integer(machine, origin[d]);
    const int64_t *shape = factors.memory->shape;
    int lanes = buffer->rank - 2;
    if (buffer->base || buffer->layout || lanes < 0 || (shape[lanes] != QUARTER && shape[lanes] != LANES) ||
        factors.origin[lanes] || (lanes && shape[0] >= QUARTER) || factors.memory->bits < 8)
        machine_refuse(machine, "the scale factors in `%s` are not simply a row to each lane", buffer->name);
    return factors;
}

// Counted in bits, as memory_locate does.
static int64_t place_of_byte(Machine *machine, const Factors *factors, int64_t lane, int64_t byte) {
    int64_t index[MAX_RANK];
    memcpy(index, factors->origin, sizeof index);
    index[factors->rank - 2] = lane;
    index[factors->rank - 1] += 8 * byte / factors->memory->bits;
    return memory_locate(machine, factors->memory, index) + 8 * byte % factors->memory->bits;
}

void machine_scale(Machine *machine, const Gemm *gemm, bool is_a, ScaledOperand operand) {
    const Region *region = is_a ? &gemm->scale_a : &gemm->scale_b;
    Factors factors = factors_at(machine, region->buffer, region->origin);
    int64_t granularity = is_a ? gemm->granularity_a : gemm->granularity_b;
    int64_t start = machine_integer(machine, gemm->k_start), words = ceil_div(operand.depth, WORD_BYTES * granularity);
    DType type = granularity == 16 && gemm->scale_a.buffer->type != TYPE_E8M0 ? TYPE_E4M3 : TYPE_E8M0;
    for (int64_t row = 0; row < operand.rows; row++)
        for (int64_t k = 0; k < operand.depth; k++) {
            uint64_t factor = (uint64_t)(start + k) / (uint64_t)granularity;
            int64_t word = (int64_t)(factor / WORD_BYTES) % words;
            int64_t column = (word * round_up(operand.rows, LANES) + row) / QUARTER;
            int64_t place =
                place_of_byte(machine, &factors, row % QUARTER, WORD_BYTES * column + (int64_t)(factor % WORD_BYTES));
            operand.values[row * operand.row_step + k * operand.k_step] *=
                decode(type, bits_read(factors.memory->data, place, 8)).real;
        }
}

// The words in shared memory that a call names. The workers run it together, once.
static uint8_t *words_of(Machine *machine, const Stmt *stmt, Workers workers, int64_t count) {
    const Expr *first = stmt->call.args.items[0];
    const Memory *memory = machine->slots[first->id].memory;
    machine->worker = workers.items[0];
    int64_t place = machine_place(machine, first);
    for (int i = 1; i < workers.count; i++) {
        machine->worker = workers.items[i];
        if (machine_place(machine, first) != place) machine_refuse(machine, "its threads name different scale factors");
    }
    if (place + WORD_BITS * count > 8 * memory->bytes)
        fail_as(machine->context, FAULT_KERNEL, machine->at, "these scale factors run past the end of a buffer");
    return memory->data + place / 8;
}

// Where the word of a row is once its run of 128 has been shuffled.
static int64_t shuffled(int64_t row) {
    return row / LANES * LANES + row % QUARTER * (LANES / QUARTER) + row % LANES / QUARTER;
}

void machine_shuffle_scales(Machine *machine, const Stmt *stmt, Workers workers) {
    int64_t count = stmt->call.args.items[1]->max;
    uint8_t *words = words_of(machine, stmt, workers, count), *old = machine_scratch(machine, 0, count, WORD_BYTES);
    memcpy(old, words, (size_t)count * WORD_BYTES);
    for (int64_t row = 0; row < count; row++)
        memcpy(words + WORD_BYTES * shuffled(row), old + WORD_BYTES * row, WORD_BYTES);
}

void machine_copy_scales(Machine *machine, const Stmt *stmt, Workers workers) {
    Expr *const *args = stmt->call.args.items;
    if (expr_is(args[3], true)) machine_refuse(machine, "it does not model two-block copies");
    const uint8_t *words = words_of(machine, stmt, workers, args[2]->max);
    Factors factors = factors_at(machine, args[1]->buffer, args[1]->args);
    for (int64_t row = 0; row < args[2]->max; row++)
        for (int64_t lane = row % QUARTER; lane < factors.memory->shape[factors.rank - 2]; lane += QUARTER)
            for (int byte = 0; byte < WORD_BYTES; byte++)
                bits_write(factors.memory->data,
                           place_of_byte(machine, &factors, lane, row / QUARTER * WORD_BYTES + byte), 8,
                           words[WORD_BYTES * shuffled(row) + byte]);
}
