// Tensor memory and the tcgen05 instructions: shapes, operand layouts and descriptors.
//
// A block sees 128 lanes of up to 512 columns of 32-bit cells. An address is lane << 16 | column. Layouts count
// AXIS_COLUMN in elements, so a 16-bit value that sits alone in its cell has a stride of 2.
#ifndef TILECC_TARGET_TMEM_H
#define TILECC_TARGET_TMEM_H

#include "base/dtype.h"
#include "layout/layout.h"

enum {
    TMEM_LANES = 128,
    TMEM_COLUMNS = 512,
    TMEM_QUARTER = 32, // the lanes that one warp reaches
    CELL_BITS = 32,
    TMEM_LANE_STEP = 1 << 16,
    TMEM_WIDEST_N = 256,
    TMEM_K_BITS = 256,
    TMEM_DESCRIPTOR_VERSION = 1 << 14, // in the upper word of a shared-memory descriptor
    SCALE_ROWS = 128,                  // whose scale factors, a word each, one tcgen05.cp moves
    SCALE_COLUMNS = 4,                 // that they take
};

typedef struct {
    int lane, column;
} Cell;

// ---- tcgen05.ld and tcgen05.st ----

typedef struct {
    const char *name;
    int lanes;
    Cell threads[5];   // what each bit of the thread's number adds
    int words;         // registers in .x1
    Cell registers[4]; // and where they are
    int columns;       // that .x1 covers
    bool splits;       // an immediate gives the columns that the upper 16 threads add
} TmemShape;

enum { TMEM_SHAPE_COUNT = 5 };
extern const TmemShape TMEM_SHAPES[TMEM_SHAPE_COUNT];

// The cell behind a thread's register, from the instruction's address. With 16-bit packing it is the first of two.
Cell tmem_shape_cell(const TmemShape *shape, bool packs, int split, int thread, int word);

// ---- tcgen05.cp ----

typedef struct {
    const char *name;     // as kernels spell it
    const char *suffix;   // as PTX does
    int rows;             //
    int row_32, replicas; // the lane of row 32, and how far apart the copies are
} TmemMulticast;

// By Duplication.
extern const TmemMulticast TMEM_MULTICASTS[4];

// Adds the digits that put `dim`'s first rows on the lanes, and their replicas.
void tmem_add_multicast_rows(Context *context, Layout *layout, int dim, const TmemMulticast *multicast);

// What one or more instructions fill.
const Layout *tmem_layout_copy(Context *context, const TmemMulticast *multicast, int64_t columns);

// ---- tcgen05.mma ----

typedef enum { KIND_F16, KIND_TF32, KIND_F8F6F4, KIND_I8, KIND_MXF8F6F4, KIND_MXF4, KIND_NVF4, KIND_NONE } TmemMmaKind;

typedef struct {
    TmemMmaKind kind;
    DType a, b, sum;
    int m, n;    // in each block, and in all
    bool paired; // two blocks share it
    bool a_along_k, b_along_k;
    bool a_in_tmem;
    bool e4m3_scales;
} TmemMma;

// `granularity` is how many elements along k share a scale factor; 0 for none.
TmemMmaKind tmem_mma_kind(DType a, DType b, DType sum, int granularity);
const char *tmem_mma_kind_name(TmemMmaKind kind);

// Whether an operand of this type may run along m or n in shared memory.
bool tmem_mma_transposes(DType type);
bool tmem_mma_has_width(const TmemMma *mma);

// The instruction descriptor. A block-scaled product adds the bytes at which its scale factors start, at these bits.
uint32_t tmem_mma_descriptor(const TmemMma *mma);
enum { SCALE_A_SHIFT = 29, SCALE_B_SHIFT = 4 };

// One instruction's accumulator, and its A when that is in tensor memory.
const Layout *tmem_layout_sum(Context *context, const TmemMma *mma);
const Layout *tmem_layout_a(Context *context, const TmemMma *mma);

#endif
