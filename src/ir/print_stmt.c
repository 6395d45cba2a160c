// Prints statements as the calls and Python statements that build them.
#include "ir/printer.h"

#include <string.h>

const char *combine_name(Combine combine) {
    static const char *const NAMES[] = {"none", "sum", "max", "min", "bitand", "bitor", "bitxor"};
    return NAMES[combine];
}

const char *duplication_name(Duplication duplication) {
    static const char *const NAMES[] = {"", "warpx4", "warpx2_02_13", "warpx2_01_23"};
    return NAMES[duplication];
}

// ---- Control flow ----

static void print_body(Printer *printer, Block body) {
    printer_add(printer, ":\n");
    printer->depth++;
    if (body.count == 0) {
        print_indent(printer);
        printer_add(printer, "pass\n");
    }
    print_statements(printer, body);
    printer->depth--;
}

static void print_if(Printer *printer, const Stmt *stmt) {
    printer_add(printer, "if %e", stmt->value);
    print_body(printer, stmt->body);
    if (stmt->otherwise.count == 0) return;
    print_indent(printer);
    printer_add(printer, "else");
    print_body(printer, stmt->otherwise);
}

static void print_for(Printer *printer, const Stmt *stmt) {
    static const char *const KINDS[] = {"serial", "unroll", "vectorized", "Pipelined", "serial"};
    printer_add(printer, "for %v in T.%s(%e", stmt->var, KINDS[stmt->loop.kind], stmt->value);
    printer_add(printer, stmt->loop.kind == LOOP_PIPELINED ? ", num_stages=%d)" : ")", stmt->loop.stages);
    print_body(printer, stmt->body);
}

static void print_forever(Printer *printer, const Stmt *stmt) {
    Block body = stmt->body;
    const Stmt *first = body.count ? body.items[0] : NULL;
    if (first && first->kind == STMT_IF && !first->otherwise.count && first->body.count == 1 &&
        first->body.items[0]->kind == STMT_BREAK) {
        printer_add(printer, "while %e", expr_unary(printer->ir, EXPR_NOT, first->value));
        body = (Block){body.items + 1, body.count - 1, 0};
    } else {
        printer_add(printer, "while True");
    }
    print_body(printer, body);
}

static void print_loop_options(Printer *printer, int coalesced_width, const Layout *layout) {
    if (coalesced_width) printer_add(printer, ", coalesced_width=%d", coalesced_width);
    if (layout) printer_add(printer, ", loop_layout=");
    if (layout) print_layout(printer, layout, SPACE_FRAGMENT);
}

static void print_parallel(Printer *printer, const Stmt *stmt) {
    const Parallel *loop = &stmt->parallel;
    const Stmt *only = stmt->body.count == 1 ? stmt->body.items[0] : NULL;
    if (loop->over_region && only && only->kind == STMT_STORE && only->store.target->buffer->partial) {
        printer_add(printer, "T.reducer_init(%n, %e)\n", only->store.target->buffer, only->value);
        return;
    }
    for (int d = 0; d < loop->rank; d++) printer_add(printer, d ? ", %v" : "for %v", loop->vars[d]);
    for (int d = 0; d < loop->rank; d++) printer_add(printer, d ? ", %e" : " in T.Parallel(%e", loop->extents[d]);
    print_loop_options(printer, loop->coalesced_width, loop->layout);
    printer_add(printer, ")");
    print_body(printer, stmt->body);
}

// Python works out the right side first, and so that side must name what the two share.
static void print_store(Printer *printer, const Stmt *stmt) {
    Text line = printer->text;
    printer->text = (Text){.context = line.context};
    printer_add(printer, "%e", stmt->value);
    const char *value = text_string(&printer->text);
    printer->text = line;
    printer_add(printer, "%p = %s", stmt->store.target, value);
}

// ---- Tile operations ----

static void print_copy_operands(Printer *printer, const Copy *copy) {
    static const char *const MODES[] = {"copy", "async_copy", "tma_copy", "copy_cluster"};
    const Im2col *window = &copy->im2col;
    if (copy->combine) {
        printer_add(printer, "T.atomic_%s(%r, %r", atomic_name(copy->combine), &copy->target, &copy->source);
    } else if (window->kernel) {
        Ir *ir = printer->ir;
        int last = copy->target.buffer->rank - 1;
        Expr *rows = copy->target.extent[last - 1], *columns = copy->target.extent[last];
        printer_add(printer, "T.im2col(%r, %r, %e, %e, %d, %d, %d, %d", &copy->source, &copy->target,
                    ix_binary(ir, EXPR_FLOORDIV, window->pixel, rows),
                    ix_binary(ir, EXPR_FLOORDIV, window->column, columns), window->kernel, window->stride,
                    window->dilation, window->pad);
    } else if (copy->rows[0]) {
        bool gathers = copy->source.buffer->space == SPACE_GLOBAL;
        const Region *global = gathers ? &copy->source : &copy->target;
        if (gathers) printer_add(printer, "T.tma_gather4(%n, %r, ", global->buffer, &copy->target);
        if (!gathers) printer_add(printer, "T.tma_scatter4(%r, %n, ", &copy->source, global->buffer);
        printer_add(printer, "%e, ", global->origin[1]);
        print_tuple(printer, copy->rows, 4);
    } else {
        printer_add(printer, "T.%s(%r, %r", copy->transposes ? "transpose" : MODES[copy->mode], &copy->source,
                    &copy->target);
    }
}

static void print_copy(Printer *printer, const Copy *copy) {
    static const char *const PREFERENCES[] = {"", "tma", "cp_async", "sync"};
    static const char *const EVICTIONS[] = {"", "evict_first", "evict_last"};
    print_copy_operands(printer, copy);
    if (copy->peer) printer_add(printer, ", dst_block=%e", copy->peer);
    if (copy->cluster_mask) printer_add(printer, ", cluster_mask=%d", copy->cluster_mask);
    if (copy->barrier)
        printer_add(printer, ", %sbarrier=%p", copy->mode == COPY_CLUSTER ? "remote_" : "", copy->barrier);
    if (copy->leader_threads) printer_add(printer, ", leader_scope_threads=%d", copy->leader_threads);
    if (copy->prefer) printer_add(printer, ", prefer_instruction=%q", PREFERENCES[copy->prefer]);
    if (copy->disable_tma) printer_add(printer, ", disable_tma=True");
    if (copy->eviction) printer_add(printer, ", eviction_policy=%q", EVICTIONS[copy->eviction]);
    if (copy->multicast) printer_add(printer, ", multicast=%q", duplication_name(copy->multicast));
    print_loop_options(printer, copy->coalesced_width, copy->loop_layout);
    printer_add(printer, ")");
}

static void print_gemm(Printer *printer, const Gemm *gemm) {
    static const char *const MODES[] = {"gemm", "wgmma_gemm", "tcgen05_gemm"};
    static const char *const POLICIES[] = {"Square", "FullRow", "FullCol"};
    printer_add(printer, "T.%s%s(%r", MODES[gemm->mode],
                gemm->scale_a.buffer    ? "_blockscaled"
                : gemm->metadata.buffer ? "_sp"
                                        : "",
                &gemm->a);
    if (gemm->metadata.buffer) printer_add(printer, ", %r", &gemm->metadata);
    printer_add(printer, ", %r, %r", &gemm->b, &gemm->c);
    if (gemm->scale_a.buffer)
        printer_add(printer, ", %r, %r, k_start=%e, sf_a_granularity_k=%d, sf_b_granularity_k=%d", &gemm->scale_a,
                    &gemm->scale_b, gemm->k_start, gemm->granularity_a, gemm->granularity_b);
    if (gemm->scales_in_chunks) printer_add(printer, ", sf_layout=%q", "blockscaled_chunk_kmajor");
    if (gemm->keeps_float32) printer_add(printer, ", precision=%q", "float32");
    if (gemm->transpose_metadata) printer_add(printer, ", transpose_E=True");
    if (gemm->paired) printer_add(printer, ", use_2cta=True");
    if (gemm->transpose_a) printer_add(printer, ", transpose_A=True");
    if (gemm->transpose_b) printer_add(printer, ", transpose_B=True");
    if (gemm->transpose_c) printer_add(printer, ", transpose_C=True");
    if (gemm->policy) printer_add(printer, ", policy=T.GemmWarpPolicy.%s", POLICIES[gemm->policy]);
    if (gemm->clear && !expr_is(gemm->clear, 0)) printer_add(printer, ", clear_accum=%e", gemm->clear);
    if (gemm->barrier) printer_add(printer, ", mbar=%p", gemm->barrier);
    printer_add(printer, ")");
}

static void print_reduce(Printer *printer, const Reduce *reduce) {
    if (reduce->dim == ACROSS_PARTIALS) {
        printer_add(printer, "T.finalize_reducer(%r, %r%s)", &reduce->source, &reduce->target,
                    reduce->clear ? "" : ", clear=False");
        return;
    }
    printer_add(printer, "T.reduce_%s%s(%r, %r, dim=%d", reduce->absolute ? "abs" : "", combine_name(reduce->combine),
                &reduce->source, &reduce->target, reduce->dim);
    printer_add(printer, "%s%s)", reduce->clear ? "" : ", clear=False",
                reduce->propagates_nan ? ", nan_propagate=True" : "");
}

static void print_scan(Printer *printer, const Reduce *scan) {
    printer_add(printer, "T.cum%s(%r, %r, dim=%d%s)", combine_name(scan->combine), &scan->source, &scan->target,
                scan->dim, scan->reverse ? ", reverse=True" : "");
}

// ---- Instructions ----

static void print_operand(Printer *printer, const Operand *operand) {
    Expr *expr = operand->expr;
    bool is_place = operand->role == OPERAND_WRITTEN || operand->role == OPERAND_UPDATED;
    if (is_place && expr->op == EXPR_ADDRESS)
        printer_add(printer, "%p", expr);
    else
        printer_add(printer, operand->role == OPERAND_MEMORY ? "[%e]" : "%e", expr);
}

static void print_instruction(Printer *printer, const Instruction *instruction) {
    if (instruction->guard) printer_add(printer, "@(%e) ", instruction->guard);
    int next = 0;
    for (const char *c = instruction->text; *c; c++) {
        if (*c == '$' && next < instruction->operands.count)
            print_operand(printer, &instruction->operands.items[next++]);
        else
            text_append(&printer->text, c, 1);
        if (*c == '\n') print_indent(printer);
    }
}

static void print_statement(Printer *printer, const Stmt *stmt) {
    print_indent(printer);
    switch (stmt->kind) {
    case STMT_IF: print_if(printer, stmt); return;
    case STMT_FOR: print_for(printer, stmt); return;
    case STMT_FOREVER: print_forever(printer, stmt); return;
    case STMT_PARALLEL: print_parallel(printer, stmt); return;
    case STMT_LET: printer_add(printer, "%v = %e", stmt->var, stmt->value); break;
    case STMT_STORE: print_store(printer, stmt); break;
    case STMT_BREAK: printer_add(printer, "break"); break;
    case STMT_CONTINUE: printer_add(printer, "continue"); break;
    case STMT_RETURN: printer_add(printer, "T.thread_return()"); break;
    case STMT_COPY: print_copy(printer, &stmt->copy); break;
    case STMT_GEMM: print_gemm(printer, &stmt->gemm); break;
    case STMT_REDUCE: print_reduce(printer, &stmt->reduce); break;
    case STMT_SCAN: print_scan(printer, &stmt->reduce); break;
    case STMT_CALL: print_call(printer, stmt); break;
    case STMT_INSTRUCTION: print_instruction(printer, &stmt->instruction); break;
    }
    printer_add(printer, "\n");
}

void print_statements(Printer *printer, Block block) {
    int outer = printer->scope.count, named = printer->named.count;
    vec_each (stmt, block) {
        print_declarations_for(printer, *stmt);
        print_statement(printer, *stmt);
    }
    while (printer->named.count > named)
        map_put(printer->ir->context, &printer->names, printer->named.items[--printer->named.count], NULL);
    while (printer->scope.count > outer)
        map_put(printer->ir->context, &printer->declared, printer->scope.items[--printer->scope.count], NULL);
}
