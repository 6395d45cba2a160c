// Runs copies, matrix products, reductions and scans. Each reads all its operands before it writes.
#include "eval/machine.h"

#include "base/integer.h"
#include "ir/walk.h"

#include <math.h>
#include <string.h>

enum { ROOM_SOURCE, ROOM_TARGET, ROOM_A, ROOM_B, ROOM_C };

// ---- Boxes ----

// A region at this moment.
typedef struct {
    Memory memory;
    DType type;
    int rank;
    int64_t origin[MAX_RANK], extent[MAX_RANK], count;
} Box;

static void count_elements(Box *box) {
    box->count = 1;
    for (int d = 0; d < box->rank; d++)
        if (__builtin_mul_overflow(box->count, max64(box->extent[d], 0), &box->count)) box->count = INT64_MAX;
}

static Box box_of(Machine *machine, const Region *region) {
    Box box = {
        .memory = *machine_memory(machine, region->buffer), .type = region->buffer->type, .rank = region->buffer->rank};
    for (int d = 0; d < box.rank; d++) {
        box.origin[d] = machine_integer(machine, region->origin[d]);
        box.extent[d] = machine_integer(machine, region->extent[d]);
    }
    count_elements(&box);
    return box;
}

static void step(const Box *box, int64_t *index) {
    for (int d = box->rank - 1; d >= 0 && ++index[d] == box->origin[d] + box->extent[d]; d--) index[d] = box->origin[d];
}

static void read_into(Machine *machine, const Box *box, uint64_t *bits) {
    int64_t index[MAX_RANK];
    memcpy(index, box->origin, sizeof index);
    for (int64_t i = 0; i < box->count; i++, step(box, index))
        bits[i] = memory_read(machine, &box->memory, memory_locate(machine, &box->memory, index));
    machine->work += (uint64_t)box->count;
}

static uint64_t *read_box(Machine *machine, const Box *box, int room) {
    uint64_t *bits = machine_scratch(machine, room, box->count, sizeof *bits);
    read_into(machine, box, bits);
    return bits;
}

static void write_box(Machine *machine, const Box *box, const uint64_t *bits, Combine combine) {
    int64_t index[MAX_RANK];
    memcpy(index, box->origin, sizeof index);
    for (int64_t i = 0; i < box->count; i++, step(box, index)) {
        int64_t place = memory_locate(machine, &box->memory, index);
        uint64_t merged = bits[i];
        if (combine) {
            Scalar old = decode(box->type, memory_read(machine, &box->memory, place));
            merged = encode(box->type, scalar_merge(combine, box->type, old, decode(box->type, merged)));
        }
        memory_write(machine, &box->memory, place, merged);
    }
}

static Scalar converted(DType to, DType from, uint64_t bits) {
    return to == from ? decode(from, bits) : scalar_cast(to, from, decode(from, bits));
}

// ---- Copies ----

static void read_im2col(Machine *machine, const Im2col *window, const Box *image, const Box *target, uint64_t *bits) {
    const int64_t *shape = image->memory.shape;
    int64_t span = (int64_t)(window->kernel - 1) * window->dilation + 1;
    int64_t height = max64((shape[1] + 2 * window->pad - span) / window->stride + 1, 1);
    int64_t width = max64((shape[2] + 2 * window->pad - span) / window->stride + 1, 1), channels = max64(shape[3], 1);
    int64_t first_pixel = machine_integer(machine, window->pixel),
            first_column = machine_integer(machine, window->column);
    int64_t columns = target->extent[target->rank - 1];
    for (int64_t i = 0; i < target->count; i++) {
        int64_t pixel = first_pixel + i / columns, k = first_column + i % columns, tap = k / channels;
        int64_t index[] = {
            floor_div(pixel, width * height),
            pixel / width % height * window->stride + tap / window->kernel * window->dilation - window->pad,
            pixel % width * window->stride + tap % window->kernel * window->dilation - window->pad,
            k % channels,
        };
        bits[i] = memory_read(machine, &image->memory, memory_locate(machine, &image->memory, index));
    }
}

// One of the four rows that a gather reads or a scatter writes.
static Box row_of(Machine *machine, Box whole, const Expr *row) {
    whole.origin[whole.rank - 2] = machine_integer(machine, row);
    whole.extent[whole.rank - 2] = 1;
    count_elements(&whole);
    return whole;
}

static uint64_t *transposed(Machine *machine, const Box *box, const uint64_t *bits) {
    uint64_t *turned = machine_scratch(machine, ROOM_TARGET, box->count, sizeof *turned);
    int64_t rows = box->extent[box->rank - 2], columns = box->extent[box->rank - 1];
    for (int64_t i = 0; i < box->count; i++) {
        int64_t within = i % (rows * columns);
        turned[i - within + within % columns * rows + within / columns] = bits[i];
    }
    return turned;
}

static void execute_copy(Machine *machine, const Copy *copy) {
    Box source = box_of(machine, &copy->source), target = box_of(machine, &copy->target);
    bool gathers = copy->rows[0] && copy->source.buffer->space == SPACE_GLOBAL, scatters = copy->rows[0] && !gathers;
    int64_t count = scatters ? source.count : target.count;
    if (!copy->rows[0] && !copy->im2col.kernel && source.count != count)
        fail_as(machine->context, FAULT_KERNEL, machine->at, "this copies %lld elements into room for %lld",
                (long long)source.count, (long long)count);
    uint64_t *bits = machine_scratch(machine, ROOM_SOURCE, count, sizeof *bits);
    if (copy->im2col.kernel) read_im2col(machine, &copy->im2col, &source, &target, bits);
    if (!copy->im2col.kernel && !gathers) read_into(machine, &source, bits);
    if (copy->transposes) bits = transposed(machine, &source, bits);
    for (int r = 0; gathers && r < 4; r++) {
        Box row = row_of(machine, source, copy->rows[r]);
        ENSURE(machine->context, row.count * 4 == count);
        read_into(machine, &row, bits + r * row.count);
    }
    for (int64_t i = 0; source.type != target.type && i < count; i++)
        bits[i] = encode(target.type, converted(target.type, source.type, bits[i]));
    if (!scatters) write_box(machine, &target, bits, copy->combine);
    for (int r = 0; scatters && r < 4; r++) {
        Box row = row_of(machine, target, copy->rows[r]);
        ENSURE(machine->context, row.count * 4 == count);
        write_box(machine, &row, bits + r * row.count, copy->combine);
    }
}

// ---- Matrix products ----

enum { PANEL = 8 };
typedef double Pair __attribute__((vector_size(16)));

// Rows are padded with zeros to a whole number of panels.
typedef struct {
    double *values;
    int64_t rows, columns, pitch;
} Matrix;

static Matrix matrix_new(Machine *machine, int room, int64_t rows, int64_t columns) {
    Matrix matrix = {.rows = rows, .columns = columns, .pitch = round_up(columns, PANEL)};
    matrix.values = machine_scratch(machine, room, rows * matrix.pitch, sizeof(double));
    memset(matrix.values, 0, (size_t)(rows * matrix.pitch) * sizeof(double));
    return matrix;
}

// Tensor cores ignore the low 13 bits of a float32 operand.
static Matrix read_matrix(Machine *machine, const Box *box, bool transposed, bool is_whole, int room) {
    int64_t columns = box->extent[box->rank - 1], rows = box->count / columns;
    Matrix matrix = matrix_new(machine, room, transposed ? columns : rows, transposed ? rows : columns);
    const uint64_t *bits = read_box(machine, box, ROOM_SOURCE);
    uint64_t mask = !is_whole && (box->type == TYPE_F32 || box->type == TYPE_TF32) ? 0xFFFFE000 : UINT64_MAX;
    bool is_float = dtype_is_float(box->type);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < columns; c++) {
            Scalar value = decode(box->type, *bits++ & mask);
            matrix.values[transposed ? c * matrix.pitch + r : r * matrix.pitch + c] =
                is_float ? value.real : (double)value.integer;
        }
    return matrix;
}

static void multiply_panel(const double *row, const Matrix *b, int64_t column, double *result) {
    Pair *sums = (Pair *)result, s0 = sums[0], s1 = sums[1], s2 = sums[2], s3 = sums[3];
    for (int64_t k = 0; k < b->rows; k++) {
        const Pair *panel = (const Pair *)&b->values[k * b->pitch + column];
        s0 += row[k] * panel[0];
        s1 += row[k] * panel[1];
        s2 += row[k] * panel[2];
        s3 += row[k] * panel[3];
    }
    sums[0] = s0, sums[1] = s1, sums[2] = s2, sums[3] = s3;
}

// Each element kept meets the row of B that the metadata names.
static void multiply_sparse(Machine *machine, const Gemm *gemm, const Matrix *kept, const Matrix *b, Matrix *sums) {
    Box box = box_of(machine, &gemm->metadata);
    const uint64_t *metadata = read_box(machine, &box, ROOM_SOURCE);
    int bits = dtype_bits(box.type), halves = dtype_bits(gemm->a.buffer->type) == 32 ? 2 : 1;
    for (int64_t r = 0; r < kept->rows; r++)
        for (int64_t c = 0; c < kept->columns; c++) {
            int64_t bit = 2 * c * halves, column = bit / bits;
            uint64_t element =
                metadata[gemm->transpose_metadata ? column * kept->rows + r : r * (box.count / kept->rows) + column];
            int64_t place = (bit / 4 * 4 + (int64_t)(element >> bit % bits & 3)) / halves;
            for (int64_t j = 0; j < b->columns; j++)
                sums->values[r * sums->pitch + j] +=
                    kept->values[r * kept->pitch + c] * b->values[place * b->pitch + j];
        }
}

// For factors outside tensor memory.
static void scale_by_rows(Machine *machine, const Gemm *gemm, bool is_b, ScaledOperand operand) {
    Box box = box_of(machine, is_b ? &gemm->scale_b : &gemm->scale_a);
    const uint64_t *elements = read_box(machine, &box, ROOM_SOURCE);
    DType type = gemm_scale_type(gemm, is_b);
    int64_t bytes = dtype_bits(box.type) / 8, columns = box.count / operand.rows,
            start = machine_integer(machine, gemm->k_start);
    for (int64_t row = 0; row < operand.rows; row++)
        for (int64_t k = 0; k < operand.depth; k++) {
            int64_t factor =
                floor_mod(floor_div(start + k, is_b ? gemm->granularity_b : gemm->granularity_a), columns * bytes);
            int64_t at = gemm->scales_in_chunks
                             ? factor / bytes * operand.rows + row % 32 * (operand.rows / 32) + row / 32
                             : row * columns + factor / bytes;
            operand.values[row * operand.row_step + k * operand.k_step] *=
                dtype_decode(type, elements[at] >> factor % bytes * 8 & (type == TYPE_E4M3 ? 0x7F : 0xFF));
        }
}

// Sums are kept in double precision, which holds those of integers exactly, and rounded once.
static void execute_gemm(Machine *machine, const Gemm *gemm) {
    Box left = box_of(machine, &gemm->a), right = box_of(machine, &gemm->b), target = box_of(machine, &gemm->c);
    Matrix a = read_matrix(machine, &left, gemm->transpose_a, gemm->keeps_float32, ROOM_A),
           b = read_matrix(machine, &right, gemm->transpose_b, gemm->keeps_float32, ROOM_B);
    bool is_sparse = gemm->metadata.buffer;
    if (a.columns << is_sparse != b.rows || a.rows * b.columns != target.count)
        machine_refuse(machine, "this product's operands are spread over several blocks");
    if (gemm->scale_a.buffer && gemm->scale_a.buffer->space != SPACE_TMEM) {
        scale_by_rows(machine, gemm, false, (ScaledOperand){a.values, a.rows, a.columns, a.pitch, 1});
        scale_by_rows(machine, gemm, true, (ScaledOperand){b.values, b.columns, b.rows, 1, b.pitch});
    } else if (gemm->scale_a.buffer) {
        machine_scale(machine, gemm, true, (ScaledOperand){a.values, a.rows, a.columns, a.pitch, 1});
        machine_scale(machine, gemm, false, (ScaledOperand){b.values, b.columns, b.rows, 1, b.pitch});
    }
    bool clears = gemm->clear && machine_integer(machine, gemm->clear);
    Matrix c =
        clears ? matrix_new(machine, ROOM_C, a.rows, b.columns) : read_matrix(machine, &target, false, true, ROOM_C);
    if (is_sparse) multiply_sparse(machine, gemm, &a, &b, &c);
    for (int64_t column = 0; !is_sparse && column < c.columns; column += PANEL)
        for (int64_t r = 0; r < c.rows; r++)
            multiply_panel(&a.values[r * a.pitch], &b, column, &c.values[r * c.pitch + column]);
    uint64_t *bits = machine_scratch(machine, ROOM_TARGET, target.count, sizeof *bits);
    bool is_float = dtype_is_float(target.type);
    for (int64_t r = 0; r < c.rows; r++)
        for (int64_t column = 0; column < c.columns; column++) {
            Scalar sum = {.real = c.values[r * c.pitch + column]};
            bits[r * c.columns + column] = encode(target.type, is_float ? sum : scalar_cast(TYPE_I64, TYPE_F64, sum));
        }
    write_box(machine, &target, bits, COMBINE_NONE);
    machine->work += (uint64_t)(target.count * a.columns / 32);
}

// ---- Reductions and scans ----

static Scalar operand(const Reduce *reduce, DType type, uint64_t bits) {
    Scalar value = converted(type, reduce->source.buffer->type, bits);
    if (!reduce->absolute) return value;
    if (dtype_is_float(type)) return (Scalar){.real = fabs(value.real)};
    if (!dtype_is_signed(type) || value.integer >= 0) return value;
    return (Scalar){.integer = dtype_wrap(type, (int64_t)(0 - (uint64_t)value.integer))};
}

static Scalar accumulate(const Reduce *reduce, DType type, Scalar a, Scalar b) {
    if (reduce->propagates_nan && dtype_is_float(type) && isunordered(a.real, b.real)) return (Scalar){.real = NAN};
    return scalar_merge(reduce->combine, type, a, b);
}

// The source is lines of `length` elements, `stride` apart. A reducer is kept whole here, so its lines have one.
static void execute_reduce(Machine *machine, const Reduce *reduce, bool scans) {
    Box source = box_of(machine, &reduce->source), target = box_of(machine, &reduce->target);
    if (!source.count) return;
    int64_t length = reduce->dim == ACROSS_PARTIALS ? 1 : source.extent[reduce->dim], stride = 1;
    for (int d = reduce->dim + 1; d < source.rank; d++) stride *= source.extent[d];
    ENSURE(machine->context, target.count == (scans ? source.count : source.count / length));
    const uint64_t *given = read_box(machine, &source, ROOM_SOURCE);
    uint64_t *results = read_box(machine, &target, ROOM_TARGET);
    for (int64_t line = 0; line < source.count / length; line++) {
        Scalar total = {0};
        for (int64_t i = 0; i < length; i++) {
            int64_t at = (line / stride * length + (reduce->reverse ? length - 1 - i : i)) * stride + line % stride;
            Scalar value = operand(reduce, target.type, given[at]);
            total = i ? accumulate(reduce, target.type, total, value) : value;
            if (scans) results[at] = encode(target.type, total);
        }
        if (scans) continue;
        if (!reduce->clear) total = accumulate(reduce, target.type, decode(target.type, results[line]), total);
        results[line] = encode(target.type, total);
    }
    write_box(machine, &target, results, COMBINE_NONE);
}

// ---- Who runs them ----

// The values of a statement's operands, to tell whether two workers mean the same operation.
typedef struct {
    Machine *machine;
    int64_t values[10 * MAX_RANK + 16];
    int count;
    bool is_private; // it touches a local buffer, and is no atomic
} Operands;

static void add_operand(Expr **slot, void *data) {
    Operands *operands = data;
    if (operands->machine->slots[(*slot)->id].varies && (*slot)->op != EXPR_ADDRESS)
        operands->values[operands->count++] = machine_integer(operands->machine, *slot);
}

static void add_region(Region *region, bool written, void *data) {
    (void)written;
    Operands *operands = data;
    operands->is_private |= region->buffer->space == SPACE_LOCAL;
    tensor_each_expr(region->buffer, add_operand, operands);
}

static Operands operands_of(Machine *machine, Stmt *stmt) {
    Operands operands = {.machine = machine};
    stmt_each_expr(stmt, add_operand, &operands);
    stmt_each_region(stmt, add_region, &operands);
    operands.is_private &= stmt->kind != STMT_COPY || !stmt->copy.combine;
    return operands;
}

// Neighbouring workers that give an operation the same operands run it together, once.
void machine_run_tiles(Machine *machine, Stmt *stmt, Workers workers) {
    Operands previous = {0};
    for (int i = 0; i < workers.count; i++) {
        machine->worker = workers.items[i];
        Operands operands = operands_of(machine, stmt);
        if (i && !operands.is_private && !memcmp(operands.values, previous.values, sizeof operands.values)) continue;
        if (i && !operands.is_private && machine->team_blocks > 1)
            machine_refuse(machine, "blocks that share a fragment give this operation different operands");
        if (stmt->kind == STMT_COPY) execute_copy(machine, &stmt->copy);
        if (stmt->kind == STMT_GEMM) execute_gemm(machine, &stmt->gemm);
        if (stmt->kind == STMT_REDUCE || stmt->kind == STMT_SCAN)
            execute_reduce(machine, &stmt->reduce, stmt->kind == STMT_SCAN);
        if (!operands.count && !operands.is_private) return;
        previous = operands;
    }
}
