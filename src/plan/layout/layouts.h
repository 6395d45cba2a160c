// Which thread holds each element and runs each iteration, and where each lies in shared memory.
#ifndef TILECC_PLAN_LAYOUT_LAYOUTS_H
#define TILECC_PLAN_LAYOUT_LAYOUTS_H

#include "plan/planner.h"

void plan_loops(Planner *planner);                // loops.c: each copy's loop, and loops that a thread runs alone
void plan_reductions(Planner *planner);           // reduce.c, scan.c
void plan_peeling(Planner *planner);              // peel.c
void plan_fragments(Planner *planner);            // infer.c, spread.c
void plan_scans(Planner *planner);                // scan.c
void plan_owners(Planner *planner);               // owners.c
void plan_block_axes(Planner *planner);           // replicas.c
void share_scattered_fragments(Planner *planner); // scattered.c
void plan_updates(Planner *planner);              // updates.c
void plan_chunks(Planner *planner);               // chunks.c
void plan_conversions(Planner *planner);          // convert.c
void plan_merges(Planner *planner);               // reduce.c
void plan_shared_layouts(Planner *planner);       // banks.c
void plan_replicas(Planner *planner);             // replicas.c

void expand_scan(Planner *planner, Stmt *stmt, Block *out);
void refuse_independent_blocks(Planner *planner, const Stmt *stmt, const Digit *digit);
// Whether the kernel uses a buffer anywhere but in this parallel loop.
bool lives_outside(Planner *planner, Buffer *variable, const Stmt *loop);

// Appends a parallel loop, or a plain copy, as serial loops that every thread runs whole.
void add_for_each_thread(Planner *planner, Stmt *stmt, Block *out);
void give_copy_its_loop(Planner *planner, Stmt *stmt);
// Narrows a long copy that may overlap itself to one piece, and returns the block that is run for each.
Block *cut_into_pieces(Planner *planner, Stmt *stmt, int threads, Block *out);
Expr *im2col_outputs(Ir *ir, const Im2col *how, Expr *inputs);

// The loop's extents, or bounds on those that are known only at run time.
void loop_shape(Planner *planner, Stmt *loop, int64_t *shape);

// A layout for a loop that nothing constrains.
const Layout *spread_loop(Planner *planner, Stmt *loop, const int64_t *shape, bool replicate);

// Another such layout: vectors of a given length along one dimension, and that many threads side by side along it.
typedef struct {
    int dim;
    int64_t vector, threads; // 0 threads for as many as suit memory
} Spread;

// The choices that spread_loop makes, and the layout for others; NULL if the loop does not allow those.
Spread usual_spread(Planner *planner, Stmt *loop, const int64_t *shape);
const Layout *spread_as(Planner *planner, Stmt *loop, const int64_t *shape, bool replicate, Spread spread);

// Row-major and, if the shape suits it, swizzled. Returns how many there are.
int shared_layout_choices(Planner *planner, const Buffer *buffer, const Layout *choices[2]);

// The loop's dimension along which an access is contiguous, or -1; and how many elements can move as one along it.
int contiguous_dimension(Planner *planner, const Use *use, int *width);

// The same, counting the vectors that an edge may cut or a pointer misalign, which the running kernel tests for.
int wide_dimension(Planner *planner, const Use *use, int *width);

// Whether every thread that runs an access holds the element, and for a write, every thread that holds it runs it.
bool is_local(Planner *planner, const Use *use);

// Views of another width. (views.c)
void note_units(Planner *planner, Uses uses);
bool keeps_units(const Layout *layout, Buffer *view);
const Layout *ordered_for_views(Planner *planner, const Layout *layout, Buffer *fragment);
void require_units(Planner *planner, const Use *use);

// Fails if the user's C++ is given a fragment in a layout that it cannot count on. (passed.c)
void check_passed_fragments(Planner *planner, Uses uses);

// Reads of elements that other threads hold. The first has one take shuffles, if they can serve it and are cheaper than
// shared memory; the second prices the cheaper way. (shuffles.c)
bool read_by_shuffles(Planner *planner, const Use *use);
double foreign_read_cycles(Planner *planner, const Use *use);

// Of the threads that hold an element, the one in the same replica as `thread`. Both count from the layout's first.
Expr *holder_of(Ir *ir, const Layout *held, Expr *const *indices, Expr *thread);

bool is_whole_block(const Planner *planner, ThreadGroup group);
// For a statement that needs the cluster's barrier where only some of a block's threads get to it.
_Noreturn void refuse_part_of_block(Planner *planner, const Stmt *stmt);

// The layout that lets a loop reach a fragment in its own registers, or NULL.
const Layout *loop_layout_for(Planner *planner, const Use *use);

// For a shared copy of what has this layout over threads and blocks: only this block's part. NULL if that is all of it.
const Layout *block_part_layout(Planner *planner, const Layout *held);

Expr *combine_identity(Ir *ir, Combine combine, DType type);
Expr *combine_values(Ir *ir, Combine combine, bool propagates_nan, Expr *a, Expr *b);

#endif
