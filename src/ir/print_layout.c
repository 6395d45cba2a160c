// Prints a layout as the call that makes it: T.Layout or T.Fragment of a lambda, or T.shard for one that spans blocks.
#include "ir/printer.h"

static void print_shape(Printer *printer, const Layout *layout) {
    for (int d = 0; d < layout->rank; d++) printer_add(printer, d ? ", %l" : "(%l", layout->shape[d]);
    printer_add(printer, layout->rank == 1 ? ",)" : ")");
}

static void print_table(Printer *printer, const Layout *layout, Axis axis) {
    const LayoutTable *table = layout->table;
    int64_t place = layout_elements(layout) * table->replicas;
    printer_add(printer, "(");
    for (int64_t i = 0; i < place; i++) printer_add(printer, "%d, ", table->coordinates[axis][i]);
    printer_add(printer, ")[");
    for (int d = 0; d < layout->rank; d++)
        printer_add(printer, d ? " + i%d * %l" : "i%d * %l", d, place /= layout->shape[d]);
    printer_add(printer, table->replicas > 1 ? " + replica]" : "]");
}

static void print_digit(Printer *printer, const Layout *layout, const Digit *digit) {
    int64_t size = digit->dim == REPLICA ? layout_replicas(layout) : layout->shape[digit->dim];
    printer_add(printer, digit->dim == REPLICA ? "replica" : "i%d", digit->dim);
    if (digit->place > 1) printer_add(printer, " // %l", digit->place);
    if (digit->place * digit->extent < size) printer_add(printer, " %% %l", digit->extent);
    if (digit->stride != 1) printer_add(printer, " * %l", digit->stride);
}

static void print_coordinate(Printer *printer, const Layout *layout, Axis axis) {
    int terms = 0;
    if (layout->table && layout->table->coordinates[axis]) {
        print_table(printer, layout, axis);
        terms++;
    }
    for (const Digit *digit = layout->digits; digit < layout->digits + layout->count; digit++) {
        if (digit->axis != axis) continue;
        if (terms++) printer_add(printer, " + ");
        print_digit(printer, layout, digit);
    }
    if (layout->origin[axis] || !terms) printer_add(printer, terms ? " + %l" : "%l", layout->origin[axis]);
}

static void print_offset(Printer *printer, const Layout *layout) {
    Swizzle swizzle = layout->swizzle;
    if (swizzle.bits) printer_add(printer, "(offset := ");
    print_coordinate(printer, layout, AXIS_MEM);
    if (swizzle.bits)
        printer_add(printer, ") ^ (offset >> %d & %d) << %d", swizzle.base + swizzle.shift, (1 << swizzle.bits) - 1,
                    swizzle.base);
}

// A digit of a mesh's level may stand for several of its axes, merged.
static void print_factors(Printer *printer, const Digit *digit) {
    if (digit->axis == AXIS_REG) printer_add(printer, "%l, ", digit->extent);
    vec_each (axis, printer->kernel->mesh)
        if (axis->axis == digit->axis && axis->stride >= digit->stride && axis->stride < digit->stride * digit->extent)
            printer_add(printer, "mesh.%s, ", axis->name);
}

static void print_shard(Printer *printer, const Layout *layout) {
    printer_add(printer, "T.shard(");
    for (int d = 0; d < layout->rank; d++) {
        printer_add(printer, d ? ", (" : "(");
        for (int i = 0; i < layout->count; i++)
            if (layout->digits[i].dim == d) print_factors(printer, &layout->digits[i]);
        printer_add(printer, layout_padded(layout, d) == 1 ? "1,)" : ")");
    }
    printer_add(printer, ")");
}

static bool is_shard(const Kernel *kernel, const Layout *layout, Space space) {
    if (!kernel || !kernel->mesh.count || space != SPACE_FRAGMENT || layout->table) return false;
    bool has_threads = false;
    for (int i = 0; i < layout->count; i++) {
        if (layout->digits[i].axis == AXIS_CTA || layout->digits[i].axis == AXIS_CLUSTER) return true;
        has_threads |= layout->digits[i].axis == AXIS_THREAD;
    }
    return !has_threads && kernel->threads > 1;
}

void print_layout(Printer *printer, const Layout *layout, Space space) {
    if (printer->kernel && printer->kernel->plan) {
        printer_add(printer, "%q", layout_text(printer->ir->context, layout));
        return;
    }
    if (is_shard(printer->kernel, layout, space)) {
        print_shard(printer, layout);
        return;
    }
    bool is_fragment = space == SPACE_FRAGMENT;
    int64_t replicas = layout_replicas(layout);
    printer_add(printer, is_fragment ? "T.Fragment(" : "T.Layout(");
    print_shape(printer, layout);
    printer_add(printer, is_fragment ? ", forward_fn=lambda " : ", lambda ");
    for (int d = 0; d < layout->rank; d++) printer_add(printer, d ? ", i%d" : "i%d", d);
    printer_add(printer, replicas > 1 ? ", replica: [" : ": [");
    if (is_fragment || space == SPACE_TMEM) {
        print_coordinate(printer, layout, is_fragment ? AXIS_THREAD : AXIS_LANE);
        printer_add(printer, ", ");
        print_coordinate(printer, layout, is_fragment ? AXIS_REG : AXIS_COLUMN);
    } else {
        print_offset(printer, layout);
    }
    printer_add(printer, replicas > 1 ? "], replicate=%l)" : "])", replicas);
}
