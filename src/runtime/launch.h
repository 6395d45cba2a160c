// One call of a program: its arguments checked and bound, a variant chosen, and each stage run.
//
// A launch that succeeds on a GPU allocates nothing and takes no lock, unless it is the first of its kind.
#ifndef TILECC_RUNTIME_LAUNCH_H
#define TILECC_RUNTIME_LAUNCH_H

#include "runtime/program.h"

typedef struct {
    _Alignas(64) unsigned char bytes[MAP_BYTES];
} EncodedMap;

typedef struct {
    size_t bytes; // from the tensor's first to its last
    bool present, read_only;
    bool is_blank;          // the launch has allocated it and not cleared it
    unsigned char *written; // for the simulator: which bytes of a blank tensor the stages have written
} Span;

// What a launch of a profiled variant leaves. All zeros if its grids were empty.
typedef struct {
    Variant *variant;
    void *trace; // for the caller to free
    bool is_simulated;
} Recording;

typedef struct Launch {
    Context *context;
    Program *program;
    tilecc_argument *arguments;
    int count;
    const tilecc_launch_options *options;
    tilecc_sim_status verdict; // the kind of a FAULT_KERNEL that the simulator found

    int device;
    int64_t *values;    // by slot
    Span *spans;        // by parameter
    uint64_t known;     // a bit for each symbol that has its value
    bool has_allocated; // an output or a workspace

    Variant *variant;
    const struct Loaded *loaded; // on a GPU
    EncodedMap *maps;
    uint32_t (*grids)[3]; // by stage; zeros for one that has nothing to do
    void *counters, *scratch, *log;
    int64_t earlier_messages; // as base/log.h says
    void *trace;
    Recording *recording; // for a profiled program
} Launch;

// Where a launch runs.
typedef struct {
    void *(*reserve)(Launch *launch, size_t bytes); // memory that lasts until the launch ends
    const char *(*encode)(Launch *launch, const MapRecipe *recipe, EncodedMap *encoded); // NULL, or why it cannot
    void (*run)(Launch *launch);
    void (*clear)(Launch *launch, int64_t address, size_t bytes);
    void (*fetch)(Launch *launch, void *to, const void *from, size_t bytes); // waits for the launch
} Machine;

// These two want the fields up to `options` filled in and the rest zero. The second only describes the outputs.
void launch_program(Launch *launch);
void launch_describe(Launch *launch, int64_t *symbols);

// ---- The steps of a launch ----

// Checks the arguments, finds the device and the symbols' values, and describes the outputs. (bind.c)
void bind_arguments(Launch *launch);
void check_requirements(Launch *launch); // of a launch that has any blocks

// Checks a tensor that has just been allocated, and keeps its place.
void bind_memory(Launch *launch, int parameter, const tilecc_argument *tensor);

void describe_tensor(Launch *launch, int parameter, tilecc_argument *tensor);

// False if it overflows.
bool tensor_bytes(const tilecc_argument *tensor, int bits, size_t *bytes);

// Everything after binding. (launch.c)
void launch_on(Launch *launch, const Machine *machine);

// Whether the launch's values are what the variant was made for.
bool launch_suits(const Launch *launch, const Variant *variant);

// How many blocks along x a persistent stage is offered, on a GPU that holds `capacity` of them at once.
uint32_t launch_persistent_blocks(const Stage *stage, int64_t capacity, const uint32_t grid[3]);

// Works out a stage's derived values, and returns how many of the blocks along x to start.
uint32_t launch_derive(Launch *launch, const Stage *stage, uint32_t offered);

// Points at the value of one of an entry's parameters.
void *launch_passed(Launch *launch, const Passed *passed);

_Noreturn void launch_refuse(Launch *launch, FaultKind kind, const char *format, ...) PRINTF_LIKE(3);

void simulate(Launch *launch);

#endif
