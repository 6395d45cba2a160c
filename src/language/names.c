// Finds names in the table, and says what the table says of them.
#include "language/table.h"

static const Entry *const PARTS[] = {KERNEL_NAMES, TILE_NAMES, SCALAR_NAMES, THREAD_NAMES};

// A place in the table. Start one as `Cursor cursor = {0}`.
typedef struct {
    int part;
    const Entry *entry, *section;
    const char *meaning;
} Cursor;

static bool is_heading(const Entry *entry) {
    return entry->row.role == ROLE_HOST && !entry->row.signature;
}

// Moves to the next name, if there is one.
static bool advance(Cursor *cursor) {
    for (cursor->entry = cursor->entry ? cursor->entry + 1 : PARTS[0]; is_heading(cursor->entry);) {
        if (cursor->entry->row.name) {
            cursor->section = cursor->entry++;
        } else {
            if (++cursor->part == COUNT_OF(PARTS)) return false;
            cursor->entry = PARTS[cursor->part];
        }
    }
    if (cursor->entry->meaning) cursor->meaning = cursor->entry->meaning;
    return true;
}

static bool seek(Cursor *cursor, int index) {
    for (int i = 0; i <= index; i++)
        if (!advance(cursor)) return false;
    return index >= 0;
}

const char *tilecc_name(int index, tilecc_name_kind *kind) {
    Cursor cursor = {0};
    if (!seek(&cursor, index)) return NULL;
    Role role = cursor.entry->row.role;
    *kind = role == ROLE_DTYPE      ? TILECC_NAME_DTYPE
            : role == ROLE_CONSTANT ? TILECC_NAME_CONSTANT
            : role == ROLE_PURE     ? TILECC_NAME_PURE
                                    : TILECC_NAME_STATEMENT;
    return cursor.entry->row.name;
}

static const char *result_of(const Row *row) {
    const char *arrow = row->signature ? strstr(row->signature, "-> ") : NULL;
    if (arrow) return arrow + strlen("-> ");
    return row->role == ROLE_LOOP    ? "loop"
           : row->role == ROLE_FRAME ? "frame"
           : row->role == ROLE_PURE  ? "any"
                                     : "none";
}

bool tilecc_describe_name(int index, tilecc_name_help *help) {
    Cursor cursor = {0};
    if (!seek(&cursor, index)) return false;
    *help = (tilecc_name_help){.section = cursor.section->row.name,
                               .introduction = cursor.section->meaning,
                               .signature = cursor.entry->row.signature,
                               .result = result_of(&cursor.entry->row),
                               .meaning = cursor.meaning,
                               .shares_meaning = !cursor.entry->meaning};
    return true;
}

static Value *value_of_row(Builder *b, const Row *row) {
    if (row->role == ROLE_CONSTANT) return value_string(b, row->name);
    if (row->role != ROLE_DTYPE) return value_operation(b, row, NULL);
    Value *value = value_dtype(b, (DType)row->variant);
    value->is_pointer = row->variant == TYPE_I64 && row->detail;
    if (!value->is_pointer) value->half = (DType)row->detail;
    return value;
}

// What to write for a name that someone knows from Triton, NumPy or PyTorch. NULL for any other.
static const char *counterpart_of(const char *name) {
    static const struct {
        const char *theirs, *ours;
    } COUNTERPARTS[] = {
        {"dot matmul mm mma einsum tensordot", "T.gemm(A, B, C), which adds A @ B to C"},
        {"dot_scaled", "T.tcgen05_gemm_blockscaled"},
        {"where select", "T.if_then_else(condition, x, y)"},
        {"arange iota", "the index of `for i in T.Parallel(n)`"},
        {"load make_block_ptr make_tensor_descriptor", "T.copy(A[i, j], tile) for a tile, or A[i, j] for an element"},
        {"store", "T.copy(tile, A[i, j]) for a tile, or A[i, j] = x for an element"},
        {"program_id", "the indices of `with T.Kernel(...) as (bx, by)`"},
        {"num_programs", "T.get_block_extent"},
        {"zeros zeros_like", "T.alloc_fragment and then T.clear"},
        {"full full_like ones ones_like", "T.alloc_fragment and then T.fill"},
        {"sum", "T.reduce_sum"},
        {"mean", "T.reduce_sum, and divide"},
        {"amax", "T.reduce_max"},
        {"amin", "T.reduce_min"},
        {"argmax", "T.reduce_argmax"},
        {"argmin", "T.reduce_argmin"},
        {"argsort", "T.sort with `indices`"},
        {"xor_sum", "T.reduce_bitxor"},
        {"any", "T.any_of"},
        {"all", "T.all_of"},
        {"associative_scan cumprod", "T.scan"},
        {"maximum fmax", "T.max"},
        {"minimum fmin", "T.min"},
        {"clip", "T.clamp"},
        {"power", "T.pow"},
        {"rint", "T.nearbyint"},
        {"umulhi", "T.mulhi"},
        {"trans permute swapaxes", "T.transpose"},
        {"ravel flatten expand_dims squeeze", "T.reshape"},
        {"broadcast broadcast_to", "a T.Parallel loop that leaves an index out, as in `x[i, j] /= total[i]`"},
        {"astype to", "T.cast"},
        {"range", "T.serial or T.Pipelined"},
        {"static_range", "T.unroll"},
        {"constexpr", "T.const, or a plain Python argument"},
        {"jit", "tilecc.jit"},
        {"multiple_of", "T.assume(x % n == 0)"},
        {"swizzle2d", "T.use_swizzle"},
        {"debug_barrier barrier", "T.sync_threads"},
        {"device_print", "T.print"},
        {"static_assert", "a plain `assert`"},
        {"atomic_xchg", "T.atomic_exch"},
        {"rand randn", "T.rng_init and then T.rng_rand_float"},
        {"randint", "T.rng_init and then T.rng_rand"},
        {"inf", "T.infinity(dtype)"},
        {"inline_asm_elementwise", "T.call_extern with T.import_source"},
    };
    for (int i = 0; i < COUNT_OF(COUNTERPARTS); i++)
        if (has_word(COUNTERPARTS[i].theirs, name)) return COUNTERPARTS[i].ours;
    return NULL;
}

static _Noreturn void refuse_name(Builder *b, const char *name) {
    const char *ours = counterpart_of(name);
    if (ours) builder_refuse(b, "tilecc has no T.%s; use %s", name, ours);
    Speller speller = {.word = name};
    for (Cursor cursor = {0}; advance(&cursor);)
        speller_offer(&speller, cursor.entry->row.name, strlen(cursor.entry->row.name));
    builder_refuse(b, "tilecc has no T.%s%s", name, speller_advice(b, &speller));
}

Value *name_lookup(Builder *b, const char *name) {
    size_t length = strlen(name);
    for (int part = 0; part < COUNT_OF(PARTS); part++)
        for (const Entry *entry = PARTS[part]; entry->row.name; entry++) {
            const Row *row = &entry->row;
            if (row->name[0] != name[0] || strncmp(row->name, name, length) != 0 || is_heading(entry)) continue;
            if (!row->name[length]) return value_of_row(b, row);
            if (row->name[length] != '.') continue;
            Value *space = value_new(b, TILECC_OBJECT);
            space->prefix = format_string(&b->context, "%s.", name);
            return space;
        }
    Value *vector = vector_dtype(b, name);
    if (!vector) refuse_name(b, name);
    return vector;
}
