// Prints functions, kernels and entries: their signatures, and the declarations of their buffers.
#include "ir/printer.h"

#include "ir/options.h"
#include "ir/walk.h"

// ---- Buffers ----

static bool is_row_major(Ir *ir, const Buffer *buffer) {
    Expr *stride = expr_int(ir, 1);
    for (int d = buffer->rank - 1; d >= 0; d--) {
        Expr *given = buffer->strides[d];
        if (given && given != stride && !(expr_is_const(stride) && expr_is(given, stride->value.integer))) return false;
        stride = ix_mul(ir, given ? given : stride, buffer->shape[d]);
    }
    return true;
}

// The arguments that every kind of buffer takes.
static void print_shape_and_type(Printer *printer, const Buffer *buffer) {
    print_tuple(printer, buffer->shape, buffer->rank);
    printer_add(printer, ", %t", buffer->type);
}

static void print_tensor_type(Printer *printer, const Buffer *buffer) {
    bool strided = !is_row_major(printer->ir, buffer);
    printer_add(printer, strided ? "T.StridedTensor(" : "T.Tensor(");
    print_tuple(printer, buffer->shape, buffer->rank);
    if (strided) printer_add(printer, ", ");
    if (strided) print_tuple(printer, buffer->strides, buffer->rank);
    printer_add(printer, ", %t)", buffer->type);
}

static void print_barriers(Printer *printer, const Buffer *buffer) {
    printer_add(printer, buffer->cluster_visible ? "T.alloc_cluster_barrier([" : "T.alloc_barrier([");
    for (int i = 0; i < buffer_elements(buffer); i++) printer_add(printer, i ? ", %d" : "%d", buffer->arrivals[i]);
    printer_add(printer, "]");
}

static void print_allocation(Printer *printer, const Buffer *buffer) {
    static const char *const SPACES[] = {"global", "shared", "fragment", "local", "tmem"};
    if (buffer->arrivals) {
        print_barriers(printer, buffer);
        return;
    }
    if (buffer->base)
        printer_add(printer, "T.view(%n, ", buffer->base);
    else if (buffer->pointer)
        printer_add(printer, "T.make_tensor(%e, ", buffer->pointer);
    else
        printer_add(printer, "T.alloc_%s(", buffer->partial ? "reducer" : SPACES[buffer->space]);
    print_shape_and_type(printer, buffer);
    if (buffer->base) return;
    if (buffer->pointer && !is_row_major(printer->ir, buffer)) {
        printer_add(printer, ", strides=");
        print_tuple(printer, buffer->strides, buffer->rank);
    }
    if (buffer->is_variable) printer_add(printer, ", scope=%q", buffer->is_name ? "local.name" : "local.var");
    if (buffer->partial) printer_add(printer, ", op=%q, replication=\"all\"", combine_name(buffer->partial));
    if (buffer->duplication) printer_add(printer, ", duplication=%q", duplication_name(buffer->duplication));
}

static void print_annotations(Printer *printer, const Buffer *buffer) {
    if (buffer->layout) {
        print_indent(printer);
        printer_add(printer, "T.annotate_layout({%n: ", buffer);
        print_layout(printer, buffer->layout, buffer->space);
        printer_add(printer, "})\n");
    }
    if (buffer->is_constant && !buffer->base) {
        print_indent(printer);
        printer_add(printer, "T.annotate_constant(%n)\n", buffer);
    }
    if (buffer->safe_value) {
        print_indent(printer);
        printer_add(printer, "T.annotate_safe_value({%n: %e})\n", buffer, buffer->safe_value);
    }
}

static void declare(Printer *printer, Buffer *buffer) {
    if (map_get(&printer->declared, buffer)) return;
    if (buffer->base) declare(printer, buffer->base);
    map_put(printer->ir->context, &printer->declared, buffer, buffer);
    vec_push(printer->ir->context, &printer->scope, buffer);
    if (buffer->space != SPACE_GLOBAL || buffer->base || buffer->pointer) {
        print_indent(printer);
        printer_add(printer, "%n = ", buffer);
        print_allocation(printer, buffer);
        printer_add(printer, ")\n");
    }
    print_annotations(printer, buffer);
}

// A tensor with operands is declared just before its use, where those are known; the others open their kernel.
static void declare_early(Printer *printer, Buffer *buffer) {
    if (!tensor_has_operands(buffer)) declare(printer, buffer);
}

typedef struct {
    Printer *printer;
    void (*declare)(Printer *printer, Buffer *buffer);
} Declarer;

static void declare_in_node(Expr *expr, void *data) {
    Declarer *declarer = data;
    if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) declarer->declare(declarer->printer, expr->buffer);
}

static void declare_in_expr(Expr **slot, void *data) {
    Declarer *declarer = data;
    expr_visit(declarer->printer->ir, *slot, USES_MEMORY, declare_in_node, declarer);
}

static void declare_in_region(Region *region, bool written, void *data) {
    (void)written;
    Declarer *declarer = data;
    declarer->declare(declarer->printer, region->buffer);
}

static void declare_in_stmt(Stmt *stmt, void *declarer) {
    stmt_each_region(stmt, declare_in_region, declarer);
    stmt_each_expr(stmt, declare_in_expr, declarer);
}

void print_declarations_for(Printer *printer, Stmt *stmt) {
    declare_in_stmt(stmt, &(Declarer){printer, declare});
}

static void count_in_expr(Expr **slot, void *printer) {
    printer_count_references(printer, *slot);
}

static void count_in_stmt(Stmt *stmt, void *printer) {
    stmt_each_expr(stmt, count_in_expr, printer);
}

static void print_code(Printer *printer, Block body) {
    block_visit(body, count_in_stmt, printer);
    printer->declared = (Map){0};
    block_visit(body, declare_in_stmt, &(Declarer){printer, declare_early});
    printer->names_shared = true;
    print_statements(printer, body);
    printer->names_shared = false;
}

// ---- Kernels ----

static void print_mesh(Printer *printer, const Kernel *kernel) {
    static const Axis LEVELS[] = {AXIS_CTA, AXIS_CLUSTER, AXIS_THREAD};
    printer_add(printer, "mesh = T.Mesh(");
    int levels = 0;
    for (int level = 0; level < COUNT_OF(LEVELS); level++) {
        int axes = 0;
        vec_each (axis, kernel->mesh) {
            if (axis->axis != LEVELS[level]) continue;
            if (!axes) printer_add(printer, "%s%s={", levels++ ? ", " : "", layout_axis_name(axis->axis));
            printer_add(printer, "%s%q: %l", axes++ ? ", " : "", axis->name, axis->extent);
        }
        if (axes) printer_add(printer, "}");
    }
    printer_add(printer, ")\n");
    print_indent(printer);
}

static void print_launch(Printer *printer, const Kernel *kernel) {
    print_indent(printer);
    if (kernel->mesh.count) {
        print_mesh(printer, kernel);
        printer_add(printer, "with T.Kernel(mesh, threads=%d) as %v:\n", kernel->threads, kernel->block[0]);
        for (int d = 1; d < 3; d++) map_put(printer->ir->context, &printer->names, kernel->block[d], "0");
        return;
    }
    printer_add(printer, "with T.Kernel(%e, %e, %e, threads=%d", kernel->grid[0], kernel->grid[1], kernel->grid[2],
                kernel->threads);
    if (kernel_cluster_size(kernel) > 1)
        printer_add(printer, ", cluster_dims=(%d, %d, %d)", kernel->cluster[0], kernel->cluster[1], kernel->cluster[2]);
    printer_add(printer, ") as (%v, %v, %v):\n", kernel->block[0], kernel->block[1], kernel->block[2]);
}

static void print_kernel(Printer *printer, const Kernel *kernel) {
    printer->kernel = kernel;
    print_launch(printer, kernel);
    printer->depth++;
    print_indent(printer);
    printer_add(printer, "%v = T.get_thread_binding()\n", kernel->thread);
    if (kernel->panel) {
        print_indent(printer);
        printer_add(printer, "T.use_swizzle(%d, order=%q)\n", kernel->panel, kernel->panel_by_column ? "col" : "row");
    }
    if (kernel->min_blocks) {
        print_indent(printer);
        printer_add(printer, "T.annotate_min_blocks_per_sm(%d)\n", kernel->min_blocks);
    }
    print_code(printer, kernel->body);
    printer->depth--;
}

const char *kernel_text(Ir *ir, const Kernel *kernel) {
    Printer printer = printer_start(ir);
    print_kernel(&printer, kernel);
    return text_string(&printer.text);
}

// ---- Functions ----

static bool is_made_inside(const Parameter *parameter) {
    return parameter->is_output || parameter->is_workspace;
}

// A signature cannot name its own scalars, so a tensor that they size comes in as a pointer.
static bool is_sized_by_scalars(Ir *ir, const Function *function, const Parameter *tensor) {
    bool found = false;
    vec_each (scalar, function->parameters)
        for (int d = 0; scalar->var && tensor->buffer && d < tensor->buffer->rank; d++)
            found |= expr_mentions(ir, tensor->buffer->shape[d], scalar->var) ||
                     expr_mentions(ir, tensor->buffer->strides[d], scalar->var);
    return found && !is_made_inside(tensor);
}

static void print_tensors_at_pointers(Printer *printer, const Function *function) {
    vec_each (parameter, function->parameters) {
        if (!is_sized_by_scalars(printer->ir, function, parameter)) continue;
        printer_add(printer, "    %n = T.make_tensor(%n, ", parameter->buffer, parameter->buffer);
        print_shape_and_type(printer, parameter->buffer);
        printer_add(printer, ", strides=");
        print_tuple(printer, parameter->buffer->strides, parameter->buffer->rank);
        printer_add(printer, ")\n");
    }
}

static void print_signature(Printer *printer, const Function *function) {
    vec_each (symbol, function->symbols)
        printer_add(printer, "%v = T.dynamic(%q, %t)\n", *symbol, (*symbol)->name, (*symbol)->expr->type);
    if (function->symbols.count) printer_add(printer, "\n\n");
    int outputs = 0;
    for (int i = 0; i < function->parameters.count; i++)
        if (function->parameters.items[i].is_listed)
            printer_add(printer, outputs++ ? ", %d" : "@tilecc.jit(out_idx=[%d", i);
    printer_add(printer, "%s\ndef %s(\n", outputs ? "])" : "@T.prim_func",
                printer_name(printer, function, function->name));
    vec_each (parameter, function->parameters) {
        if (is_made_inside(parameter)) continue;
        if (parameter->var) printer_add(printer, "    %v: %t", parameter->var, parameter->var->expr->type);
        if (parameter->buffer) printer_add(printer, "    %n: ", parameter->buffer);
        if (is_sized_by_scalars(printer->ir, function, parameter))
            printer_add(printer, "T.ptr");
        else if (parameter->buffer)
            print_tensor_type(printer, parameter->buffer);
        printer_add(printer, ",\n");
    }
    printer_add(printer, "):\n");
}

const char *function_text(Ir *ir, const Function *function) {
    Printer printer = printer_start(ir);
    print_signature(&printer, function);
    print_tensors_at_pointers(&printer, function);
    printer.depth = 1;
    bool is_on;
    for (int i = 0; options_switch(&function->options, i, &is_on); i++)
        if (is_on)
            printer_add(&printer, "    T.annotate_pass_configs({%q: True})\n",
                        options_switch(&function->options, i, &is_on));
    vec_each (requirement, function->requirements)
        if (!requirement->is_implied) printer_add(&printer, "    T.assume(%e)\n", requirement->condition);
    if (function->options.compile_flags)
        printer_add(&printer, "    T.annotate_pass_configs({\"tl.device_compile_flags\": %q})\n",
                    function->options.compile_flags);
    vec_each (source, function->sources) printer_add(&printer, "    T.import_source(%q)\n", *source);
    vec_each (parameter, function->parameters) {
        if (!is_made_inside(parameter)) continue;
        printer_add(&printer, "    %n = T.%s(", parameter->buffer, parameter->is_output ? "empty" : "alloc_global");
        print_shape_and_type(&printer, parameter->buffer);
        printer_add(&printer, ")\n");
    }
    vec_each (kernel, function->kernels) print_kernel(&printer, *kernel);
    int outputs = 0;
    vec_each (parameter, function->parameters)
        if (parameter->is_output) printer_add(&printer, outputs++ ? ", %n" : "    return %n", parameter->buffer);
    printer_add(&printer, outputs ? "\n" : function->kernels.count ? "" : "    pass\n");
    return text_string(&printer.text);
}

// ---- Per-thread code ----

const char *entry_text(Ir *ir, const Entry *entry) {
    static const char *const KINDS[] = {"scalar", "pointer", "tensor_map", "scratch"};
    Printer state = printer_start(ir), *printer = &state;
    printer_add(printer, "entry %s(", entry->name);
    vec_each (argument, entry->arguments)
        printer_add(printer, "%s%v: %s", argument == entry->arguments.items ? "" : ", ", argument->var,
                    KINDS[argument->kind]);
    printer_add(printer, "):\n    # grid ");
    print_tuple(printer, entry->grid, 3);
    printer_add(printer, ", cluster (%d, %d, %d), %d threads, %l bytes of shared memory\n", entry->cluster[0],
                entry->cluster[1], entry->cluster[2], entry->threads, entry->shared_bytes);
    vec_each (slot, entry->shared)
        printer_add(printer, "    # %s: %l bytes at %l\n", slot->buffer ? slot->buffer->name : "?", slot->bytes,
                    slot->offset);
    printer->depth = 1;
    print_code(printer, entry->body);
    return text_string(&printer->text);
}
