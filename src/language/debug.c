// T.print and assertions, which write to the kernel's log.
#include "base/log.h"
#include "ir/print.h"
#include "language/operations.h"

typedef struct {
    Builder *builder;
    Text text;
    Exprs values;
} Report;

static void add_words(Report *report, const char *words) {
    for (; *words; words++) text_append(&report->text, *words == '{' ? "{{" : words, *words == '{' ? 2 : 1);
}

static void add_value(Report *report, const char *before, Expr *value) {
    text_printf(&report->text, "%s{}", before);
    vec_push(&report->builder->context, &report->values, value);
}

// Starts with who is speaking: "block (1, 0), thread 5: ".
static Report report_start(Builder *b, bool with_thread) {
    Report report = {.builder = b, .text.context = &b->context};
    const Kernel *kernel = b->scope->kernel ? b->scope->kernel->kernel : NULL;
    if (!kernel) return report;
    int rank = 3;
    while (rank > 1 && expr_is(kernel->grid[rank - 1], 1)) rank--;
    for (int d = 0; d < rank; d++)
        add_value(&report, d ? ", " : rank > 1 ? "block (" : "block ", kernel->block[d]->expr);
    if (rank > 1) text_add(&report.text, ")");
    if (with_thread) add_value(&report, ", thread ", kernel->thread->expr);
    text_add(&report.text, ": ");
    return report;
}

static void report_send(Report *report, Block *block, Callee callee) {
    Builder *b = report->builder;
    ENSURE(&b->context, report->values.count <= LOG_VALUES);
    block_call(&b->ir, block, b->at, callee, report->values.count, report->values.items)->call.text =
        text_string(&report->text);
}

// A fragment is printed by the threads that hold it, a local buffer by every thread, and the rest by one.
static void print_tile(Builder *b, const Region *region, const char *label, int64_t speaker) {
    Space space = region->buffer->space;
    bool by_one = space != SPACE_FRAGMENT && space != SPACE_LOCAL && !scope_in_parallel(b);
    if (by_one) scope_open_if(b, SCOPE_IF, ix_is(&b->ir, scope_kernel(b)->kernel->thread->expr, speaker));
    Expr *place;
    Stmt *loop = parallel_over(b, region, &place);
    Report report = report_start(b, space == SPACE_LOCAL);
    add_words(&report, label ? label : region->buffer->name);
    for (int d = 0; d < place->count; d++) add_value(&report, d ? ", " : "[", place->args[d]);
    add_value(&report, "] = ", load_element(b, place));
    report_send(&report, &loop->body, CALL_PRINT);
    if (space != SPACE_FRAGMENT) parallel_to_serial(b, loop, LOOP_SERIAL);
    if (by_one) scope_close(b);
}

Value *build_print(Builder *b, const Args *args) {
    const Value *subject = arg(args, "obj");
    const char *label = arg(args, "msg") ? want_string(b, arg(args, "msg"), "msg") : NULL;
    if (label && !*label) label = NULL;
    if (subject && (subject->kind == TILECC_BUFFER || subject->kind == TILECC_REGION)) {
        int last = (scope_kernel(b)->kernel->threads - 1) / WARP_THREADS;
        int64_t warp = 4 * arg_int(b, args, "warp_group_id", 0, 0, last / 4);
        warp += arg_int(b, args, "warp_id", 0, 0, last - warp);
        Region region = want_tile(b, subject, "obj");
        print_tile(b, &region, label, warp * WARP_THREADS);
        return NULL;
    }
    Report report = report_start(b, !scope_in_parallel(b));
    if (!subject || subject->kind == TILECC_STRING) {
        add_words(&report, label ? label : "");
        add_words(&report, label && subject ? " " : "");
        add_words(&report, subject ? subject->text : "");
    } else {
        Expr *value = want_scalar(b, subject, "obj");
        add_words(&report, label ? label : subject->name ? subject->name : expr_text(&b->ir, value));
        add_value(&report, " = ", value);
    }
    report_send(&report, scope_block(b), CALL_PRINT);
    return NULL;
}

// What the printer writes for the others: one message of the log, exactly as it is.
Value *build_formatted(Builder *b, const Args *args) {
    const Value *values = arg(args, "values");
    if (values->count > LOG_VALUES) builder_refuse(b, "it takes at most %d values", LOG_VALUES);
    Report report = {.builder = b, .text.context = &b->context};
    text_add(&report.text, want_string(b, arg(args, "text"), "the text"));
    for (int i = 0; i < values->count; i++)
        vec_push(&b->context, &report.values, want_scalar(b, values->items[i], "each value"));
    report_send(&report, scope_block(b), (Callee)args->row->variant);
    return NULL;
}

void assert_at_run_time(Builder *b, Expr *condition, const char *message) {
    if (expr_is(condition, true)) return;
    Report report = report_start(b, !scope_in_parallel(b));
    add_words(&report, message && *message ? message : expr_text(&b->ir, condition));
    Block *block = b->scope->kernel ? scope_block(b) : &b->prologue;
    report_send(&report, &block_if(&b->ir, block, b->at, ix_not(&b->ir, condition))->body, CALL_FAIL);
}

// A condition that only the compiler's analysis knows to be false may be in code that never runs.
void assertion_add(Builder *b, Value *condition, Value *message) {
    const char *words = message->kind == TILECC_NONE     ? NULL
                        : message->kind == TILECC_STRING ? message->text
                                                         : describe_value(b, message);
    bool is_certain = condition->kind != TILECC_EXPRESSION || !b->scope->kernel;
    if (is_certain && tilecc_truth_of(condition) == TILECC_FALSE)
        builder_refuse(b, "assertion failed%s%s", words ? ": " : "", words ? words : "");
    assert_at_run_time(b, want_condition(b, condition, "a condition"), words);
}

Value *build_assert(Builder *b, const Args *args) {
    const char *message = arg(args, "msg") ? want_string(b, arg(args, "msg"), "msg") : NULL;
    assert_at_run_time(b, want_condition(b, arg(args, "condition"), "the condition"), message);
    return NULL;
}
