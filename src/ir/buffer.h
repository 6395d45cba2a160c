// Tensors, tiles and parts of them.
#ifndef TILECC_IR_BUFFER_H
#define TILECC_IR_BUFFER_H

#include "ir/expr.h"
#include "layout/layout.h"

typedef enum {
    SPACE_GLOBAL,
    SPACE_SHARED,
    SPACE_FRAGMENT, // spread over the threads' registers
    SPACE_LOCAL,    // each thread has its own
    SPACE_TMEM,
} Space;

// How values are merged, by reductions, scans and atomics.
typedef enum {
    COMBINE_NONE, // the new value replaces the old
    COMBINE_SUM,
    COMBINE_MAX,
    COMBINE_MIN,
    COMBINE_AND,
    COMBINE_OR,
    COMBINE_XOR,
} Combine;

typedef enum { DUPLICATE_UNSTATED, DUPLICATE_WARPX4, DUPLICATE_WARPX2_02_13, DUPLICATE_WARPX2_01_23 } Duplication;

struct Buffer {
    const char *name; // the user's: neither unique nor restricted to ASCII
    Position at;
    Space space;
    DType type;
    int rank;                // at least 1
    Expr *shape[MAX_RANK];   // positive constants, except in global memory
    Expr *strides[MAX_RANK]; // global memory only, in elements

    // A view shows all the bytes of `base`, in row-major order, under another shape or type. Bases are never views.
    Buffer *base;

    // A global tensor that is no parameter lies at this uint64 address, whose loads are already bound to variables.
    Expr *pointer;

    // Annotated by the user, or else chosen by planning. Of the buffer's full rank. At most one among a base and its
    // views has one, and it governs them all.
    const Layout *layout;

    Expr *safe_value;        // what a read outside a global tensor gives; NULL for zero
    const int *arrivals;     // mbarriers (shared, uint64, rank 1): the count that each is initialised with
    bool cluster_visible;    // mbarriers that other blocks arrive on
    bool is_variable;        // a local that the user declared as a scalar, in which a thread gathers its iterations
    bool is_name;            // an int32 variable that stands for a carried name, and has 64 bits in the wide variant
    bool is_constant;        // a tensor that, by the user's word, no kernel which may still be running writes
    Combine partial;         // a reducer: each thread holding an element has its own partial result
    Duplication duplication; // tensor memory

    // A view that planning makes of a fragment, for a read from another lane of the warp. The number of the register
    // that is wanted may differ between the lanes in these bits.
    bool is_shuffled;
    uint64_t searched_bits;

    struct BufferPlan *plan;
};

// A box within a buffer. Its loads are already bound to variables, and only in global memory may it overhang.
typedef struct {
    Buffer *buffer; // NULL for an absent operand
    Expr *origin[MAX_RANK], *extent[MAX_RANK];
} Region;

Buffer *buffer_new(Ir *ir, const char *name, Position at, Space space, DType type, int rank, const int64_t *shape);

static inline Buffer *buffer_root(Buffer *buffer) {
    return buffer->base ? buffer->base : buffer;
}

// These two are for buffers of constant shape.
void buffer_shape(const Buffer *buffer, int64_t shape[MAX_RANK]);
int64_t buffer_elements(const Buffer *buffer);

const char *space_name(Space space);

Region region_whole(Ir *ir, Buffer *buffer);
Region region_transposed(const Region *region); // swaps the last two origins and extents, and keeps the buffer
bool region_is_whole(const Region *region);
int region_squeeze(const Region *region, int dims[MAX_RANK]); // lists the dimensions whose extent is not 1

#endif
