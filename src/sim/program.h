// A parsed module: what read/ makes and machine/ runs. Nothing in it changes after parsing.
//
// Every operand is a *slot*: 32 bits in each of a warp's 32 lanes. A 64-bit register is two slots, the low half
// first. Constants, special registers and the addresses of variables are slots too, which a warp fills in before it
// starts, so no instruction asks what kind of operand it has. One PTX instruction may become several of ours.
#ifndef TILECC_SIM_PROGRAM_H
#define TILECC_SIM_PROGRAM_H

#include "base/vec.h"
#include "sim/number.h"
#include "tilecc/sim.h"

enum { WARP_LANES = 32, ZERO_SLOT = 0 }; // slots 0 and 1 hold zero
#define ALL_LANES UINT32_MAX

typedef struct {
    uint32_t slot;
    int bits;       // how many of the register's bits the instruction uses
    int32_t offset; // added to an address
} Value;

// Only generic and global addresses need more than 32 bits.
typedef enum {
    SPACE_GENERIC,
    SPACE_GLOBAL,
    SPACE_SHARED,
    SPACE_CLUSTER,
    SPACE_LOCAL,
    SPACE_PARAMETER,
    SPACE_CONSTANT
} Space;

typedef enum {
    STEP_NEXT,
    STEP_PAUSE, // done, and other warps should get to see what it did
    STEP_SPIN,  // done, but it polled in vain: let others run
    STEP_BLOCK, // not done: run it again later
    STEP_JUMP,
    STEP_EXIT,
} Step;

typedef struct Warp Warp;
typedef struct Instruction Instruction;

// Runs an instruction for the lanes given, of which there is at least one.
typedef Step (*Execute)(Warp *warp, const Instruction *in, uint32_t lanes);

// A pure function of up to four operands in every lane. The high half of a 64-bit value follows its low half.
typedef void (*Compute)(const Instruction *in, uint32_t *restrict result, const uint32_t *const *sources);

// The same for one lane, with each source cut to its bits.
typedef uint64_t (*Scalar)(const Instruction *in, const uint64_t *sources);

// Which bits of a computed result are undefined when some bits of its sources are.
typedef enum {
    SPREAD_ALL,    // all of them
    SPREAD_BITS,   // those that change with the undefined bits: for instructions that move or mask bits
    SPREAD_HALVES, // each half from the same half of the sources
    SPREAD_PACK,   // the high half from the first source, the low half from the second
    SPREAD_COPY,   // a mov, which only gives a value a second name
} Spread;

// A set. ORDER_UPDATE is for atom and red, whose write goes on from the last one.
typedef enum { ORDER_WEAK = 0, ORDER_STRONG = 1, ORDER_ACQUIRE = 2, ORDER_RELEASE = 4, ORDER_UPDATE = 8 } MemoryOrder;

typedef enum { SCOPE_BLOCK, SCOPE_CLUSTER, SCOPE_GPU, SCOPE_COUNT } Scope;

// A part of shared memory with a name: a variable, or what a `// tilecc.buffer` line declares.
typedef struct {
    const char *name;
    int id;                 // -1 for a variable
    uint32_t offset, bytes; // a buffer's offset counts from the start of dynamic shared memory
    bool overlaps;          // another buffer uses some of its bytes at another time
} SharedBuffer;

// Where an instruction came from.
typedef struct {
    const char *opcode;
    int ptx_line, file, line; // line is 0 without a .loc
    const SharedBuffer *buffers[2];
} Provenance;

struct Instruction {
    Execute execute;
    Compute compute;
    Scalar scalar;
    Value *operands; // results first
    int result_count, operand_count;
    int guard; // a slot, or -1
    bool guard_negated;
    bool noncoherent; // ld.global.nc, for memory that does not change while the kernel runs

    // Each family of instructions gives these its own meaning.
    PtxType type, source_type;
    Space space;
    Spread spread;
    Rounding rounding;
    Scope scope;
    unsigned order, flags;
    int operation, count;
    const void *detail;

    int target; // of a branch
    const Provenance *from;
};

// clang-format off
typedef enum {
    PRESET_CONSTANT, PRESET_SHARED, PRESET_DYNAMIC_SHARED, PRESET_PARAMETER, PRESET_VARIABLE, // plus `value`
    PRESET_TID, PRESET_NTID, PRESET_CTAID, PRESET_NCTAID, PRESET_CLUSTERID, PRESET_NCLUSTERID, // `value` is the axis
    PRESET_CLUSTER_CTAID, PRESET_CLUSTER_NCTAID,
    PRESET_CLUSTER_RANK, PRESET_CLUSTER_SIZE, PRESET_LANE, PRESET_WARP, PRESET_SM, PRESET_SM_COUNT,
    PRESET_DYNAMIC_BYTES, PRESET_PARAMETER_WINDOW,
    PRESET_LANES, // `value` is a set of: 1 the lanes below, 2 this one, 4 those above
} PresetKind;
// clang-format on

// A slot that is filled in before the warp starts.
typedef struct {
    PresetKind kind;
    uint32_t slot;
    bool wide;
    uint64_t value;
} Preset;

typedef struct {
    const char *name;
    uint32_t offset, bytes;
} KernelParameter;

// Shared addresses start here, as on a GPU, and hold the block's rank in its cluster from bit 24 up.
enum { SHARED_START = 1024, RANK_SHIFT = 24 };

// What a kernel does that the machine must make room for.
enum {
    USES_COPY_GROUPS = 1,
    USES_BULK_GROUPS = 2,
    USES_MBARRIERS = 4,
    USES_TENSOR_MEMORY = 8,
    USES_RELEASES = 16,
    USES_FENCES = 32,
};

typedef struct {
    const char *name;
    Instruction *code;
    int code_count;
    uint32_t slot_count;
    Vec(Preset) presets;
    Vec(KernelParameter) parameters;
    Vec(SharedBuffer) variables;
    Vec(SharedBuffer) buffers;
    uint32_t parameter_bytes, local_bytes, static_shared_end, dynamic_alignment;
    uint32_t max_threads, required_block[3], required_cluster[3], max_registers, min_blocks; // 0 when not stated

    // Bit i: the kernel may write through a pointer in the i-th 8 bytes of its parameters. See read/pointers.c.
    uint64_t written_parameters;
    unsigned uses;
    unsigned scopes;   // those that its strong accesses and fences name
    bool has_overlaps; // among its buffers
} SimKernel;

// A .global or .const variable. Each launch gets its own copy.
typedef struct {
    const char *name;
    size_t offset, bytes, initial_bytes;
    const uint8_t *initial;
    bool constant;
} ModuleVariable;

// An initialiser that is another variable's address.
typedef struct {
    size_t at, target;
} Relocation;

typedef struct {
    int index;
    const char *name;
} SourceFile;

struct tilecc_sim_module {
    Context context;
    int architecture; // 90 for sm_90a
    Vec(SimKernel *) kernels;
    Vec(ModuleVariable) variables;
    Vec(Relocation) relocations;
    Vec(SourceFile) files;
    size_t variable_bytes;
};

#endif
