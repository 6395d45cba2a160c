// Planning for tensor memory, and what it leaves for lowering.
//
//     tmem_gemm.c     products on tcgen05.mma, which fix their operands' layouts
//     tmem_layouts.c  the layouts of the other buffers, and their duplication
//     tmem_promote.c  moves fragment accumulators into tensor memory
//     tmem_copy.c     cuts each copy into one that an instruction can do and an ordinary one
//     tmem_match.c    which shape of tcgen05.ld and tcgen05.st serves a fragment
//     tmem_waits.c    who waits for the tensor cores, and where
//     tmem_columns.c  allocation and release, packed by tmem_arena.c
//     tmem_fences.c   where a synchronisation needs tcgen05's fences
//
// A product or a tcgen05.cp that is complete when its statement ends has a barrier, and in `value` the parity that its
// thread group waits for.
#ifndef TILECC_PLAN_SELECT_TMEM_H
#define TILECC_PLAN_SELECT_TMEM_H

#include "plan/memory/tmem_arena.h"
#include "plan/select/gemm.h"
#include "target/tmem.h"

// One tcgen05.ld or tcgen05.st, the same in every warp.
typedef struct {
    Cell from; // the warp's first element
    int repeats;
    const int *words; // the fragment's 32-bit registers, in the instruction's order
} TmemPiece;

// Between a whole fragment and a region, if it has a shape; else from shared memory by tcgen05.cp.
typedef struct TmemMove {
    const TmemShape *shape;
    bool packs;
    int split;
    Vec(TmemPiece) pieces;

    const TmemMulticast *multicast;
    int row_bits; // that each instruction moves
    MatrixView view;
} TmemMove;

typedef struct TmemProduct {
    TmemMma mma;
    bool is_awaited; // the scheduler has left it running, and has placed its wait
    bool tells_pair; // the commit reaches both blocks of a pair
} TmemProduct;

typedef struct TmemPlan {
    Buffers buffers; // roots, in the order of their declaration
    Arena arena;
    bool paired; // every instruction is for a pair of blocks
} TmemPlan;

// ---- Where elements are (tmem_place.c) ----

typedef struct {
    Expr *lane, *bit; // of the first replica; the bit counts along the lane from the buffer's first column
} TmemPlace;

// A view may have a layout of its own here, which then describes the same cells.
const Buffer *tmem_governor(Buffer *buffer);
TmemPlace tmem_place(Ir *ir, Buffer *buffer, Expr *const *indices);
int tmem_width(Buffer *buffer);

// A region's digits without its dimensions of extent 1, and with the buffer's replicas; NULL if it has none.
const Layout *tmem_window(Ir *ir, const Region *region);

// The two dimensions of a region whose other extents are 1.
Matrix matrix_within(const Region *region);

// ---- The passes ----

void survey_tmem(Planner *planner);
void plan_tmem_products(Planner *planner);
void plan_tmem_copies(Planner *planner);
void plan_tmem_allocation(Planner *planner);
void plan_tmem_release(Planner *planner);
void plan_tmem_fences(Planner *planner);

// ---- What they lend each other ----

// Checks a product against the instruction for an accumulator of type `sum`, leaving aside operands in tensor memory or
// registers. Returns why it cannot be one, or NULL with the plan filled in.
const char *shape_tmem_product(const Product *product, DType sum, GemmPlan *plan);

// Settles the layouts of the operands in tensor memory, and appends the product, preceded by what moves A there.
// Returns why their layouts will not do, or NULL.
const char *add_tmem_product(const Product *product, const GemmPlan *plan, Block *out);

// Makes a matrix in tensor memory a new fragment instead, which is filled if it is to be read.
void take_from_tmem(Planner *planner, Position at, Region *region, bool is_read, Block *out);

// A barrier that the user gave a plain product is told after it, if anything may wait on it.
void tell_users_barrier(Planner *planner, Position at, Expr *barrier, Block *out);

// How many words of four scale factors each row needs in one product.
int scale_words(const Gemm *gemm, int granularity);

void plan_tmem_layouts(Planner *planner);
void promote_accumulators(Planner *planner);

// How tcgen05.ld or tcgen05.st moves a region to or from a fragment of this layout; NULL if none does.
const TmemMove *match_tmem_move(Planner *planner, const Region *region, const Layout *fragment, bool stores);

// Appends a copy to or from tensor memory, with its instructions chosen, for the threads of `like`.
void add_planned_copy(Planner *planner, const Stmt *like, Region source, Region target, Combine combine, Block *out);

// A layout in which that thread group can move the region, or NULL.
const Layout *natural_tmem_fragment(Planner *planner, const Region *region, ThreadGroup group);

// The buffers that the kernel mentions, and their packing beside more of these widths.
Buffers tmem_buffers(Planner *planner);
bool tmem_has_room(Planner *planner, Buffers buffers, const int *widths, int count);

// Any tcgen05 operation but a fence or the allocation.
bool reaches_tensor_memory(const Stmt *stmt);

void assign_tmem_columns(Planner *planner);
void await_tensor_cores(Planner *planner);

// ---- For the other passes (tmem_waits.c) ----

// tcgen05.mma or tcgen05.cp.
bool runs_on_tensor_memory(const Stmt *stmt);

// Whether it may still be reading its operands when the statements after it run, until a wait of the user's.
bool is_left_running(const Stmt *stmt);

// The barrier that the statement commits to, or NULL.
Expr *committed_barrier(const Stmt *stmt);

// A barrier with a count of its own phases. Gives the parity of the next, in statements appended to `out`.
Expr *new_mma_phase(Planner *planner, const Stmt *stmt, const Buffer *subject, Expr **barrier, Block *out);

#endif
