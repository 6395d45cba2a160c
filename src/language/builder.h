// The builder's state, its values, and the helpers that every operation uses.
//
// entry.c turns each public call into one of the functions here, which fail by jumping back to it. A `T.*` name is a
// row of the table (table.h), whose handler reads its arguments by name and adds statements to the open scope.
#ifndef TILECC_LANGUAGE_BUILDER_H
#define TILECC_LANGUAGE_BUILDER_H

#include "base/integer.h"
#include "base/text.h"
#include "ir/function.h"
#include "ir/walk.h"
#include "tilecc/builder.h"

#include <stdatomic.h>
#include <string.h>

typedef struct tilecc_builder Builder;
typedef struct tilecc_value Value;
typedef struct Args Args;
typedef struct Scope Scope;

enum {
    MAX_NESTING = 64,            // of loops and branches, and of tuples
    MAX_EXPRESSION_DEPTH = 1000, // of operators, between one named value and the next
    MAX_TILE_ELEMENTS = 1 << 22, // in one on-chip buffer or layout
    MAX_TUPLE_ITEMS = 1 << 20,   // made by `+` and `*`
    MAX_COMPARISONS = 1 << 24,   // of the items of tuples, in a function
    MAX_STATEMENTS = 250000,     // in a function, with its macros and plain loops written out
    MAX_THREADS = 1024,
    MAX_CLUSTER_BLOCKS = 16,
    DEFAULT_THREADS = 128,
    WARP_THREADS = 32,
    WARPGROUP_THREADS = 128,
};

// ---- The table of names ----

typedef Value *Handler(Builder *b, const Args *args); // NULL stands for none

typedef enum {
    ROLE_DTYPE,
    ROLE_CONSTANT,
    ROLE_PURE,
    ROLE_HOST,   // a statement that needs no kernel around it
    ROLE_DEVICE, // a statement of a kernel
    ROLE_TILE,   // ... that may not stand inside T.Parallel
    ROLE_LOOP,   // these two run when they are entered, not when they are called
    ROLE_FRAME,
} Role;

// A signature lists parameters with spaces between: `name?` is optional, and so is `name=1`, which also tells the user
// the handler's default. `name|other` has two spellings, `*name` gathers the remaining positional arguments, and `**`
// takes any other keyword and drops it. A final `-> buffer` tells editors the result: see tilecc_name_help.
typedef struct {
    const char *name;
    Role role;
    Handler *handler;
    const char *signature;
    int variant, detail; // for handlers that serve several rows
} Row;

enum { MAX_PARAMETERS = 20 };

struct Args {
    const Row *row;
    Value *self; // what a method was taken from
    int count;
    struct {
        const char *spelling; // within the signature
        Value *value;
    } slots[MAX_PARAMETERS];
};

// ---- Values ----

// A place among the statements made so far, where another can still be put in.
typedef struct {
    Block *block;   // NULL outside kernels
    Stmt *after;    // NULL at the start
    int statements; // how many had been made
} Point;

// A part of a buffer that has been indexed again. Nothing that was taken from it reaches outside it: see slices.c.
typedef struct Slice {
    Region region;
    const struct Slice *outer; // that it was taken from in turn, or NULL
} Slice;

// A region, as the user sees it.
typedef struct {
    Region region;
    const Slice *slice; // that this was taken from, or NULL
    unsigned indexed;   // by dimension: given by an index, not a slice
    int hidden;         // leading dimensions that the user never named: 1 for a stage of a ring
    Block *named_in;    // where a name was bound to it, or NULL,
    bool is_item;       // of the right side of `a, b = ...`, and not yet given a name
    Stmt *named_after;  // and the statement before that, or NULL
} Window;

typedef struct {
    Space space;
    DType type;
    int rank;
    Expr *shape[MAX_RANK], *strides[MAX_RANK];
} TensorType;

typedef struct {
    Vec(MeshAxis) axes;
    int64_t size[AXIS_COUNT]; // of each level; 0 for one that is left out
} Mesh;

typedef enum { FORMULA_MEMORY, FORMULA_FRAGMENT, FORMULA_SHARD, FORMULA_FIXED } FormulaKind;

// A layout as the user gave it. It becomes a Layout once it meets a buffer or a loop.
typedef struct {
    FormulaKind kind;
    int rank;
    Expr *shape[MAX_RANK];
    Var *indices[MAX_RANK], *replica;
    int64_t replicas;
    Exprs outputs; // an address, slowest part first, or a fragment's register
    Expr *thread;
    const Value *factors; // a shard's arguments
    const Layout *fixed;
} Formula;

struct tilecc_value {
    tilecc_kind kind;
    DType half;         // of a pair, or of the dtype of one; else TYPE_VOID
    int lanes;          // of the dtype of any other vector; else 0
    const char *name;   // that it, or a part of it, was bound to
    const Scope *scope; // it may be used only while this is open; NULL for always
    union {
        int64_t integer; // bools too
        double real;
        const char *text;
        struct {
            DType dtype;
            bool is_pointer; // T.ptr
        };
        struct { // tuples, dicts and slices
            Value **items;
            int count, depth;
            bool is_run_time;   // it holds a run-time scalar, at any depth
            const Value *equal; // another that it was found equal to, or NULL
        };
        struct {                // expressions and variables
            Expr *expr;         // NULL for a variable
            Expr *place;        // the EXPR_ADDRESS of the element that it was read from, or NULL
            Expr *unwrapped;    // the exact value, if `expr` is narrow integers' sum or product, or a power; else NULL
            Expr *condition;    // its truth, if that is simpler than a comparison with zero; else NULL
            Point read_at;      // where it was written
            bool assignable;    // a read of a variable, which `v[0] = x` stores to
            unsigned signs;     // that its form allows, or 0 if its form says nothing: see signs.c
            const Slice *slice; // that `place` was taken from, or NULL
            Var *unnamed;       // takes the name that the value is bound to
            bool fresh;         // a variable that has not been bound yet
            bool literal;       // written as a number with a type
            bool iterable;      // T.thread_binding, which also serves as a loop
        };
        Buffer *buffer;
        const Window *window;
        const TensorType *tensor_type;
        const Formula *formula;
        const Mesh *mesh;
        const MeshAxis *axis;
        const Args *deferred; // loops and frames
        struct {              // operations
            const Row *row;   // NULL for a lambda
            Value *self;
            tilecc_callback *callback;
            void *user;
            int arity;
        };
        struct {                // objects
            const char *prefix; // of the names within a namespace, such as "layout."
            struct TileScheduler *scheduler;
            const struct Combiner *combiner;
        };
    };
};

// What the builder knows about a buffer beyond the IR.
typedef struct {
    Value *value;
    bool named;
    bool is_iterations; // allocated inside T.Parallel, so each iteration has its own
    bool is_empty;      // declared with no elements, and given one
    bool is_carried;    // a variable that keeps its value round the loop that declares it, and has not been set yet
    DType half;         // its elements are pairs of these
    Buffer *annotated;  // the one among a base and its views that has a layout
    const Kernel *padded_in; // the latest kernel to have used its safe value for what lies outside a slice

    struct Ring *ring; // that it is merged into, as this stage
    int stage;

    Buffer *partial, *merged;   // a reducer: its name stands for the second once it is finalised in place
    Expr *start;                // a reducer: the EXPR_ADDRESS of a value that its result includes once, or NULL
    bool is_started, has_start; // somewhere above; and with a value other than the identity
    const Buffer *starts;       // that value's variable: whose it is
    const Scope *started_in;    // most recently

    int saved_in; // the latest loop for which the journal has it
} BufferNotes;

typedef struct {
    BufferNotes *notes, was;
    Buffer *named; // by was.value
} SavedNotes;

// ---- Scopes ----

typedef struct {
    Buffer *tensor, *flat;
    const Formula *formula;
} Reordering;

typedef struct {
    Kernel *kernel;
    int threads[3];
    const Mesh *mesh;
    Vec(struct Ring *) rings;
    Vec(Buffer *) views, reducers;
    Vec(Reordering) reorderings; // global tensors that have a layout
    Map safe_values;             // tensor -> Expr
    Value *barriers;             // from T.create_list_of_mbarrier
    struct Generator *generator; // from T.rng_init
} KernelNotes;

typedef enum {
    SCOPE_FUNCTION,
    SCOPE_KERNEL,
    SCOPE_FOR,
    SCOPE_WHILE,
    SCOPE_PARALLEL,
    SCOPE_IF,
    SCOPE_ELSE,
    SCOPE_WITH,
} ScopeKind;

// What the builder knew when a loop began.
typedef struct {
    int journal, warnings;
    KernelNotes kernel;
} Mark;

// How control passes through a scope, and the names that are assigned on the way. See locals.c.
typedef struct {
    Vec(struct Change *) changes;
    int loop;                    // the number of the innermost loop, this one included, or 0
    bool jumps, first_arm_jumps; // nothing gets to its end
    bool breaks;
    Point before; // an `if`
    Mark mark;    // a loop
} Flow;

struct Scope {
    ScopeKind kind;
    Scope *outer;
    Position at;
    int depth;
    int first_id; // of the expressions made within
    bool closed;
    bool transparent;    // only a label, so what is named within it outlives it
    KernelNotes *kernel; // NULL outside kernels
    Stmt *stmt;
    Block *block;
    Flow flow;
    bool exited, continued; // a loop holds a way out, a `continue`
    const Formula *loop_layout;
    const struct Combiner *combiner; // that `with T.attr(...)` names
};

typedef struct {
    Position at;
    const char *message;
} Warning;

// A reduction or a vote in an operand that may be skipped. It runs regardless, so those who skip it add nothing to it.
typedef struct {
    Stmt *call;
    Expr *neutral; // for its last argument
    int skippable; // the builder's; less 1 for each operand that it has been sifted for
} Collective;

struct tilecc_builder {
    Context context;
    Ir ir;
    atomic_int references;
    Function *function;
    bool finished;
    Scope *scope;
    Vec(KernelNotes *) kernels;
    Block prologue; // assertions made outside a kernel, which the next one starts with

    Position at;
    const Row *row; // being called, for messages
    int failures;
    Vec(Warning) warnings;
    Vec(const char *) files;

    Value *none;
    Vec(Var *) symbols;
    Vec(Var *) effects; // results of the atomics in the statement being built
    Vec(Collective) collectives;
    Map notes;        // Buffer -> BufferNotes
    Point call_start; // of the public call being made
    int skippable;    // open operands that may be skipped, and formulas
    int loop_count;   // opened so far
    int comparisons;
    Vec(SavedNotes) journal;
    Vec(tilecc_local *) carried; // by the next loop
    Vec(struct Binding *) unvisited;
    Map sizes; // Expr -> its depth and weight
};

// ---- Messages (message.c) ----

// Fails at the current position, naming the operation being called, if any.
_Noreturn void builder_refuse(Builder *b, const char *format, ...) PRINTF_LIKE(2);
void builder_warn(Builder *b, const char *format, ...) PRINTF_LIKE(2);

const char *describe_value(Builder *b, const Value *value);
const char *describe_buffer(Builder *b, const Buffer *buffer);
const char *describe_extents(Builder *b, int rank, Expr *const *extents); // "64 x M"

// Finds the candidate nearest to a misspelt word. Start one as `Speller speller = {.word = word}`.
typedef struct {
    const char *word, *best;
    int length, distance;
} Speller;

void speller_offer(Speller *speller, const char *candidate, size_t length);
const char *speller_advice(Builder *b, const Speller *speller); // "; did you mean 'x'?", or nothing

// ---- Making and reading values (value.c) ----

Value *value_new(Builder *b, tilecc_kind kind);
Value *value_bool(Builder *b, bool truth);
Value *value_int(Builder *b, int64_t integer);
Value *value_float(Builder *b, double real);
Value *value_string(Builder *b, const char *text);
Value *value_dtype(Builder *b, DType type);
Value *value_sequence(Builder *b, tilecc_kind kind, Value *const *items, int count);
Value *value_expr(Builder *b, Expr *expr);
Value *value_size(Builder *b, Expr *size); // a plain int if it is constant
Value *value_sizes(Builder *b, int count, Expr *const *sizes);
Value *value_element(Builder *b, Expr *place);
Value *value_buffer(Builder *b, Buffer *buffer);
Value *value_window(Builder *b, const Window *window);
Value *value_as_tuple(Builder *b, Value *value); // itself if it is one, else a tuple of it alone

bool value_is_number(const Value *value);   // a plain bool, int or float
bool value_is_scalar(const Value *value);   // anything that want_scalar takes
Expr *value_place(const Value *value);      // the EXPR_ADDRESS of the element that it names, or NULL
bool value_is_run_time(const Value *value); // a scalar that is no constant, or a tuple that holds one
const Scope *home_of(const Builder *b, const Expr *expr);
bool expr_is_unwieldy(Builder *b, Expr *expr);
BufferNotes *notes_of(Builder *b, const Buffer *buffer);
DType half_in(const Builder *b, const Buffer *buffer); // of its elements, if they are pairs

// Each refuses any other kind of value, calling it `what`.
int64_t want_int(Builder *b, const Value *value, const char *what, int64_t min, int64_t max);
const char *want_string(Builder *b, const Value *value, const char *what);
DType want_dtype(Builder *b, const Value *value, const char *what);
Expr *want_scalar(Builder *b, const Value *value, const char *what);
Expr *want_typed(Builder *b, const Value *value, const char *what, DType type); // converted
Expr *want_index(Builder *b, const Value *value, const char *what);             // an integer, as int32 or int64
Expr *want_condition(Builder *b, const Value *value, const char *what);
Buffer *want_buffer(Builder *b, const Value *value, const char *what);
int want_shape(Builder *b, Value *value, const char *what, Expr *shape[MAX_RANK]); // gives the rank

// ---- Calls (names.c, call.c) ----

Value *name_lookup(Builder *b, const char *name);
Value *value_operation(Builder *b, const Row *row, Value *self);
Value *value_call(Builder *b, Value *callee, Value *const *arguments, const char *const *keywords, int count);
Value *args_run(Builder *b, const Args *args);
Value *lambda_call(Builder *b, const Value *lambda, const char *what, Value *const *arguments, int count);

// NULL for an argument that is absent or none, or that the row does not have. `*name` is always a tuple.
Value *arg(const Args *args, const char *name);
int64_t arg_int(Builder *b, const Args *args, const char *name, int64_t absent, int64_t min, int64_t max);
bool arg_flag(Builder *b, const Args *args, const char *name, bool absent);
DType arg_dtype(Builder *b, const Args *args, const char *name, DType absent);
Expr *arg_index(Builder *b, const Args *args, const char *name, int64_t absent); // with its loads captured
Expr *arg_typed(Builder *b, const Args *args, const char *name, DType type, int64_t absent);

// The place of a string among the choices, which have spaces between.
int arg_choice(Builder *b, const Args *args, const char *name, const char *choices, int absent);

Value *value_attribute(Builder *b, Value *value, const char *name); // attribute.c

// ---- Operators (plain.c, arithmetic.c) ----

bool plain_equal(Builder *b, const Value *x, const Value *y);
Value *plain_binary(Builder *b, tilecc_binary_operator op, Value *x, Value *y);
Value *plain_unary(Builder *b, tilecc_unary_operator op, Value *x);
const char *operator_symbol(tilecc_binary_operator op);

Value *value_binary(Builder *b, tilecc_binary_operator op, Value *x, Value *y);
Value *value_unary(Builder *b, tilecc_unary_operator op, Value *x);
Value *value_select(Builder *b, Value *condition, Value *x, Value *y);

// Converts `count` scalars to their common type, which it returns.
DType promote_values(Builder *b, Value *const *values, int count, Expr **exprs);

// Likewise, but to float32 if that type is a narrower float which may not hold one of the integers, as in `half /
// 100000`.
DType promote_operands(Builder *b, Value *const *values, int count, Expr **exprs);

// These compute types too narrow for arithmetic in float32.
Expr *typed_binary(Builder *b, ExprOp op, Expr *x, Expr *y);
Expr *typed_math(Builder *b, MathCall call, Expr *const *operands);

// ---- Indices that count from the end (signs.c) ----

unsigned signs_of(const Value *value);
unsigned signs_of_binary(tilecc_binary_operator op, const Value *x, const Value *y);
unsigned signs_of_choice(const Value *x, const Value *y);
unsigned signs_of_counter(const Expr *start, const Expr *step);
unsigned signs_of_unary(tilecc_unary_operator op, const Value *x);
Expr *want_position(Builder *b, const Value *index, Expr *size); // counted from the start
Expr *from_either_end(Builder *b, Expr *index, Expr *size);      // whatever its form

// ---- Elements and regions (subscript.c) ----

Value *value_index(Builder *b, Value *value, Value *index);
void value_store(Builder *b, Value *target, Value *index, Value *value);
void store_element(Builder *b, Expr *place, Value *value);
Expr *load_element(Builder *b, Expr *place);
Expr *place_offset(Builder *b, Expr *place, Expr *offset);       // further along the last dimension
Expr *place_in_row_major(Builder *b, Expr *place, Expr *offset); // ... and on into the next rows

// A buffer, a region, or an element as a region of extent 1.
Window want_window(Builder *b, const Value *value, const char *what);
Region want_tile(Builder *b, const Value *value, const char *what);    // ... whose contents a tile operation may use
Region want_clipped(Builder *b, const Value *value, const char *what); // ... less what lies outside its slice
Expr *want_place(Builder *b, const Value *value, const char *what);    // the address of its first element
Expr *want_room(Builder *b, const Value *value, const char *what, int64_t count); // ... of at least that many
Expr *want_barrier(Builder *b, const Value *value, const char *what);

// ---- The edges of slices (slices.c). Each takes NULL for no slice. ----

const Slice *slice_around(Builder *b, const Window *window); // for what is about to be taken from the window
const Slice *slice_of(const Value *value);
Expr *slice_holds(Builder *b, const Slice *slice, const Expr *place);
Expr *value_outside(Builder *b, const Buffer *buffer); // what a read there gives

Value *element_within(Builder *b, const Slice *slice, Expr *place);
void store_within(Builder *b, const Slice *slice, Expr *place, Value *value);
Expr *place_within(Builder *b, const Slice *slice, Expr *place); // of a tensor: outside that too, if outside the slice
Expr *want_element(Builder *b, const Value *value, const char *what); // likewise; on chip, it ends the launch there

// The partner, which may be NULL, has the same extents apart from those of 1, and loses the same elements.
void clip_to_slice(Builder *b, const Slice *slice, Region *region, Region *partner);
void require_within(Builder *b, const Slice *slice, const Region *region); // or else ends the launch
Expr *extent_that_fits(Builder *b, const Region *region, int dim, Expr *wanted);

// ---- Statements (scope.c) ----

Scope *scope_open(Builder *b, ScopeKind kind, Stmt *stmt, Block *block);
void scope_close(Builder *b);
const Scope *scope_of_names(const Scope *scope); // the innermost that is not transparent
KernelNotes *scope_kernel(Builder *b);           // refuses outside one
bool scope_in_parallel(const Builder *b);
Block *scope_block(Builder *b);
Stmt *scope_add(Builder *b, StmtKind kind);
Stmt *scope_call(Builder *b, Callee callee, int count, Expr *const *operands);
Expr *scope_result(Builder *b, Stmt *call, const char *name, DType type); // gives the call a result
void scope_open_if(Builder *b, ScopeKind kind, Expr *condition);
void scope_else(Builder *b);
void scope_begin_while(Builder *b);
void scope_while_condition(Builder *b, Value *condition);
void drop_empty_branches(Block *block);
void scope_jump(Builder *b, StmtKind kind); // break, continue or return
Value *scope_enter(Builder *b, Value *value, tilecc_kind kind);

// ---- Names (binding.c) ----

Expr *capture_expr(Builder *b, Expr *expr, const char *name); // binds it to a variable if it reads memory
Expr *capture_place(Builder *b, Expr *place);                 // does so with its indices
Value *value_bind(Builder *b, const char *name, Value *value, Value *previous);
void value_unpack(Builder *b, Value *value, Value **items, int count);
Value *value_reference(Builder *b, Value *value);
bool only_names_a_place(const Value *value);
Value *variable_element(Builder *b, const Value *variable); // reads it
void store_item(Builder *b, const Value *tuple, Value *index, Value *value);

// ---- Reads (reads.c) ----

Point point_here(const Builder *b);
void point_insert(Builder *b, Point *point, Stmt *stmt);                     // and moves the point past it
Expr *point_capture(Builder *b, Point *point, const char *name, Expr *expr); // as capture_expr does
void settle_read(Builder *b, Value *value);           // makes its `expr` give what it gave where it was written
void settle_place(Builder *b, Value *value);          // likewise the indices of its `place`
void require_statement(Builder *b, const char *what); // refuses within an operand that may be skipped

// ---- Names under run-time control (locals.c) ----

void locals_open(Builder *b, Scope *scope);
void locals_else(Builder *b, const Scope *first, Scope *second);
void locals_jump(Builder *b, Scope *loop, StmtKind kind);
void locals_close(Builder *b, const Scope *scope);
void journal_notes(Builder *b, BufferNotes *notes);

// ---- Parallel loops (parallel.c) ----

Stmt *parallel_add(Builder *b, int rank, Expr *const *extents);
Stmt *parallel_over(Builder *b, const Region *region, Expr **place); // *place is each iteration's element
void parallel_close(Builder *b, const Scope *scope);
void gather_serially(Builder *b, Stmt *stmt); // gather.c
void parallel_to_serial(Builder *b, Stmt *stmt, LoopKind innermost);

// ---- Parts of other operations ----

Value *function_parameter(Builder *b, const char *name, Value *annotation); // signature.c
void function_move_parameter(Builder *b, const char *name, int place);
void function_declare_output(Builder *b, int index);
void function_return(Builder *b, Value *value);
void function_finish(Builder *b);
Buffer *tensor_new(Builder *b, const char *name, const TensorType *type);
void tensor_set_strides(Builder *b, TensorType *type, Value *strides); // row-major for NULL

void kernel_close(Builder *b, KernelNotes *notes);          // kernel.c
void mend_overruns(Builder *b, KernelNotes *notes);         // overrun.c
void follow_reducers(Builder *b, const KernelNotes *notes); // reducer_flow.c

Buffer *tile_new(Builder *b, Space space, DType type, int rank, Expr *const *shape); // allocate.c
Expr *variable_new(Builder *b, const char *name, Expr *initial);                     // gives its address
Expr *variable_read(Builder *b, Expr *place);
Buffer *view_new(Builder *b, Buffer *buffer, DType type, int rank, Expr *const *shape);
void safe_values_apply(Builder *b, KernelNotes *notes);
void region_fill(Builder *b, const Region *region, Expr *value);

// What must follow the copy goes to `after`, which may be NULL for an atomic or a new target. (copy.c)
Stmt *copy_add(Builder *b, Value *source, Value *target, Combine combine, Block *after);
void copy_to_parallel(Builder *b, Stmt *stmt);
void copy_in_each_thread(Builder *b, Stmt *stmt);
void copy_finish(Builder *b, Stmt *stmt);
bool regions_may_overlap(Builder *b, const Region *source, const Region *target);
Region region_saved(Builder *b, const Region *source, Space space); // copies it to a new buffer
bool region_names_thread(const Region *region);

DType want_storage(Builder *b, const Value *value, const char *what, DType *half); // pair.c: a dtype, or a pair's
Expr *want_bits(Builder *b, const Value *value, const char *what);                 // a scalar, or a pair
const Value *spelled_dtype(Builder *b, const Value *value); // the dtype, for the name of a pair or a vector
Value *value_pair(Builder *b, Expr *bits, DType half);
Value *pair_of(Builder *b, DType half, Value *low, Value *high);

Value *vector_dtype(Builder *b, const char *name); // vector.c; NULL unless the name is like "float32x4"
Buffer *vector_new(Builder *b, DType type, int64_t lanes);
Value *vector_reinterpret(Builder *b, Value *value, const Value *dtype);
Value *as_vector(Builder *b, Value *value); // for a pair, or a short slice that has a name; any other value is kept
Value *vector_convert(Builder *b, Value *value, const Value *dtype);
Value *vector_as_pair(Builder *b, Value *value); // any value but a vector of two floats is kept

void reducer_start(Builder *b, Buffer *reducer, Expr *start);         // reduce.c
void reducer_start_in(Builder *b, Buffer *reducer, Block *block);     // from its identity
bool reducer_is_updated(Builder *b, const Expr *place, Expr *stored); // as opposed to started afresh
Region want_reducible(Builder *b, const Value *value, const char *what, bool may_be_local);
int read_dim(Builder *b, const Args *args, const Value *source, int absent); // of the source's buffer
void drop_idle_starts(Builder *b, Block *block);
Expr *identity_of(Builder *b, Combine combine, DType type);
Expr *combine_exprs(Builder *b, Combine combine, Expr *x, Expr *y);

// Keeps the threads for which `condition` is false out of the collectives in an operand that has just ended. (warp.c)
void sift_collectives(Builder *b, Expr *operand, Expr *condition);

// The first of that many bits of a local buffer, which an instruction takes as whole registers. (mma.c)
Expr *want_registers(Builder *b, Expr *place, const char *what, int bits);

Expr *rounded_at_random(Builder *b, Expr *value, DType type, Expr *random, bool saturates); // rounding.c

Value *ring_index(Builder *b, Value *tuple, Expr *index); // ring.c
Buffer *ring_around(Builder *b, const Buffer *member);    // the buffer that it will be a stage of, or NULL
void rings_merge(Builder *b, KernelNotes *notes);

const Formula *want_formula(Builder *b, const Value *value, const char *what); // formula.c
const Layout *formula_for_threads(Builder *b, const Formula *formula, int rank, Expr *const *extents);
const Layout *layout_repeated(Builder *b, const Layout *layout, int64_t count, Space space);
const Layout *formula_fit(Builder *b, const Formula *formula, Space space, int rank, const int64_t *shape); // points.c
void reorder_tensor(Builder *b, Buffer *tensor, const Formula *formula);                                    // reorder.c
void reorder_accesses(Builder *b, KernelNotes *notes);

Expr *mesh_coordinate(Builder *b, const MeshAxis *axis); // mesh.c
Value *mesh_attribute(Builder *b, const Mesh *mesh, const char *name);
Value *mesh_slice(Builder *b, Value *axis, Value *index);
const Layout *shard_layout(Builder *b, const Formula *formula, int rank, const int64_t *shape);

Value *scheduler_attribute(Builder *b, Value *scheduler, const char *name); // scheduler.c; NULL if it has none

void assertion_add(Builder *b, Value *condition, Value *message); // debug.c
void assert_at_run_time(Builder *b, Expr *condition, const char *message);
void require_at_launch(Builder *b, Expr *condition, const char *message); // assume.c: or else at run time
void assume_rule(Builder *b, Expr *condition, const char *message);       // likewise, but it needs no log
void assumptions_to_launcher(Builder *b);                                 // assume.c

#endif
