// A compiled function as the launcher sees it: what it takes, and the variants made of it so far.
//
// Nothing here refers to the IR. A program asks its owner for a new variant when a launch's arguments suit none that
// it has. Variants are only ever added, so launches find theirs without taking the lock.
//
// A program learns which assumptions its code uses. The first time that one fails, say that M is a multiple of 32, the
// function is compiled without it. If that gives the same PTX, no launch looks at M again. Any two variants with the
// same PTX share their machine code, and count as one for the user. Each keeps its own grids and tensor maps, whose
// formulas may have been simplified by what it assumes.
#ifndef TILECC_RUNTIME_PROGRAM_H
#define TILECC_RUNTIME_PROGRAM_H

#include "base/log.h"
#include "runtime/formula.h"
#include "target/target.h"
#include "target/tensor_map.h"
#include "tilecc/launch.h"
#include "tilecc/sim.h"

#include <pthread.h>
#include <stdatomic.h>

enum { MAX_PARAMETERS = 256, MAX_SYMBOLS = 64, BEST_ALIGNMENT = 16, BEST_DIVISOR = 32, MAP_BYTES = 128 };
enum { DERIVED_SLOTS = 32 }; // after the program's own, for the stage that is being launched

typedef struct {
    const Formula *formula;
    const char *text;
} Extent;

// A parameter or a symbol. A launch keeps one value for each: a tensor's address, or a scalar's bits.
typedef struct {
    const char *name;
    DType type;
    int bits;     // of one element in global memory
    int rank;     // 0 for a scalar
    int argument; // its place among the caller's arguments; -1 for a workspace or a symbol
    bool is_pointer, is_output, is_used, is_written, is_constant;
    int first_writer; // the first kernel that writes it, or the number of kernels
    bool is_sum;      // written only by atomic additions, so it starts as zeros if the launch allocates it
    int64_t min, max; // integer scalars
    int wanted;       // the power of two that the first variant takes to divide the value
    Extent shape[TILECC_MAX_RANK], strides[TILECC_MAX_RANK];
} Slot;

// What a variant takes for granted.
typedef struct {
    bool overlapping, empty, wide;
    uint8_t divisors[MAX_PARAMETERS + MAX_SYMBOLS]; // by slot
} Assumed;

typedef struct {
    int slot;
    TensorMapFields fields; // without the address, sizes and strides
    const Formula *sizes[TENSOR_MAP_RANK], *strides[TENSOR_MAP_RANK - 1];
    struct MapCache *cache;
} MapRecipe;

typedef enum { PASS_SLOT, PASS_MAP, PASS_COUNTERS, PASS_SCRATCH, PASS_LOG, PASS_MESSAGES, PASS_TRACE } PassKind;

// One parameter of a PTX entry.
typedef struct {
    PassKind kind;
    int index; // of the slot, or of the variant's map
    int bytes;
} Passed;

// One PTX entry. A launch runs a variant's stages in order.
typedef struct {
    const char *name;
    Position at;
    const Formula *grid[3];
    int cluster[3];
    int threads, shared_bytes;
    bool persistent, fills_card, cooperative;

    // The first derived slot holds the blocks that are offered, and these fill the next ones in turn.
    const Formula *const *derived;
    int derived_count;
    const Formula *blocks; // along x, or NULL for those that are offered

    bool overlaps, waits_by_hand; // as in Entry
    const Passed *passed;
    int passed_count;
} Stage;

typedef struct Variant {
    Assumed assumed;
    const char *ptx;
    const Stage *stages;
    MapRecipe *maps;
    const LogMessage *messages;
    int stage_count, map_count, message_count;
    int counter_bytes;  // 0 if no stage has counters
    size_t trace_bytes; // 0 unless it is profiled
    size_t scratch_bytes;
    bool is_trial; // compiled only to see whether an assumption is used

    struct Variant *original; // the first with the same code, which has the next two; it may be this one
    _Atomic(tilecc_sim_module *) simulated;
    _Atomic(struct Loaded *) loaded; // one for each CUDA context
    _Atomic(struct Variant *) next;
} Variant;

typedef struct Program {
    Context memory; // used only under the lock
    pthread_mutex_t lock;
    const char *name;
    const Target *target;
    Slot *slots;
    int parameter_count, slot_count, argument_count;
    const Formula **grids; // three for each kernel, true under any assumptions
    int kernel_count;
    Extent *requirements; // none may be 0, and the text says what is wrong if one is
    int requirement_count;
    const Formula *outgrowth; // whether a launch needs a wide variant
    unsigned side_effects;    // as tilecc_side_effects gives them
    _Atomic(Variant *) variants;
    _Atomic(const Assumed *) best;                // the least that is known to give the first variant's code
    bool tried[MAX_PARAMETERS + MAX_SYMBOLS + 2]; // by slot, then for overlap and emptiness: whether a trial was made
    _Atomic(struct Repeat *) repeats;

    // Fills in a variant that has only its assumptions. Allocates and fails in `memory`.
    void (*compile)(struct Program *program, Variant *variant);
    // Names an element of a shared buffer, for the simulator.
    bool (*name_element)(struct Program *program, const Variant *variant, int stage, int buffer, size_t offset,
                         char *name, size_t capacity);
} Program;

void program_start(Program *program);
void program_release(Program *program);

// Runs body(data) under the lock, where it may use program->memory. Passes any fault on to `context`.
void program_locked(Context *context, Program *program, void (*body)(void *), void *data);

// The most that a variant may assume, and the least.
void program_best_case(const Program *program, Assumed *assumed);
void program_worst_case(const Program *program, Assumed *assumed);

bool variant_assumes(const Program *program, const Variant *variant, const Assumed *assumed);

// Compiles it if it is new.
Variant *program_variant(Context *context, Program *program, const Assumed *assumed);

// The variant for arguments of which that much holds. It assumes less where that is found to cost nothing.
Variant *program_choose(Context *context, Program *program, const Assumed *holds);

// Counts from 0 the variants whose code differs. NULL past the last.
Variant *program_distinct(const Program *program, int index);

// The greatest power of two that divides both.
static inline uint8_t divisor_within(int64_t value, int power_of_two) {
    uint64_t bits = (uint64_t)value | (uint64_t)power_of_two;
    return (uint8_t)(bits & (0 - bits));
}

static inline bool splits_element(const Slot *slot, int64_t address) {
    return slot->rank && slot->bits > 8 && address & (slot->bits / 8 - 1);
}

static inline int stage_cluster_size(const Stage *stage) {
    return stage->cluster[0] * stage->cluster[1] * stage->cluster[2];
}

#endif
