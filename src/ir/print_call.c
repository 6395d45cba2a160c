// Prints the operations that have an effect, each from a template of the call that makes it.
#include "ir/printer.h"

#include "base/integer.h"

#include <string.h>

// In the arguments, `$n` is operand n, and `#n` that operand as a count of elements of operand 0: bytes, or else the
// region of that many words. `$o` is the memory order, `$t` the text, `$b` operand 0's buffer, and `$*` all the
// operands, each after a comma; `$+` has no comma before the first. What is in brackets is left out if the call has too
// few operands.
typedef struct {
    const char *name, *arguments;
    const char *flagged_name; // used instead if the last operand is true
    DType result;             // if the name gives another type than the call does
} Template;

static const Template TEMPLATES[CALL_COUNT] = {
    [CALL_SYNC_THREADS] = {"sync_threads", "[$0, $1]", NULL, 0},
    [CALL_NAMED_ARRIVE] = {"named_barrier_arrive", "$0, $1", NULL, 0},
    [CALL_SYNC_WARP] = {"sync_warp", "$0", NULL, 0},
    [CALL_SYNC_CLUSTER] = {"cluster_sync", "", NULL, 0},
    [CALL_CLUSTER_ARRIVE] = {"cluster_arrive", "", "cluster_arrive_relaxed", 0},
    [CALL_CLUSTER_WAIT] = {"cluster_wait", "", NULL, 0},
    [CALL_SYNC_GRID] = {"sync_grid", "", NULL, 0},
    [CALL_ARRIVE] = {"mbarrier_arrive", "$0[, $1]", NULL, 0},
    [CALL_EXPECT] = {"mbarrier_expect_tx", "$0, $1", NULL, 0},
    [CALL_ARRIVE_EXPECT] = {"mbarrier_arrive_expect_tx", "$0, $1", NULL, 0},
    [CALL_WAIT] = {"mbarrier_wait_parity", "$0, $1", NULL, 0},
    [CALL_ASYNC_COMMIT] = {"ptx_commit_group", "", NULL, 0},
    [CALL_ASYNC_WAIT] = {"ptx_wait_group", "$0", NULL, 0},
    [CALL_ASYNC_ARRIVE] = {"cp_async_barrier_noinc", "$0", NULL, 0},
    [CALL_STORE_COMMIT] = {"tma_store_arrive", "", NULL, 0},
    [CALL_STORE_WAIT] = {"tma_store_wait", "$0, read=$1", NULL, 0},
    [CALL_WGMMA_WAIT] = {"wait_wgmma", "$0", NULL, 0},
    [CALL_PROXY_FENCE] = {"fence_proxy_async", "", NULL, 0},
    [CALL_SET_REGISTERS] = {"dec_max_nreg", "$0", "inc_max_nreg", 0},
    [CALL_ATOMIC] = {"atomic_", "$0, $1, $o", NULL, 0},
    [CALL_ATOMIC_LOAD] = {"atomic_load", "$0, $o", NULL, 0},
    [CALL_ATOMIC_STORE] = {"atomic_store", "$0, $1, $o", NULL, 0},
    [CALL_SHUFFLE] = {"shfl_sync", "$1, $2, $3, $0", NULL, 0},
    [CALL_SHUFFLE_XOR] = {"shfl_xor", "$1, $2, $3, $0", NULL, 0},
    [CALL_SHUFFLE_UP] = {"shfl_up", "$1, $2, $3, $0", NULL, 0},
    [CALL_SHUFFLE_DOWN] = {"shfl_down", "$1, $2, $3, $0", NULL, 0},
    [CALL_WARP_REDUCE] = {"warp_reduce_", "$0", NULL, 0},
    [CALL_VOTE_ANY] = {"any_sync", "$1, $0", NULL, TYPE_BOOL},
    [CALL_VOTE_ALL] = {"all_sync", "$1, $0", NULL, TYPE_BOOL},
    [CALL_BALLOT] = {"ballot_sync", "$1, $0", NULL, TYPE_U32},
    [CALL_ACTIVE_MASK] = {"activemask", "", NULL, TYPE_U32},
    [CALL_MATCH_ANY] = {"match_any_sync", "$1, $0", NULL, 0},
    [CALL_MATCH_ALL] = {"match_all_sync", "$1, $0", NULL, 0},
    [CALL_SYNC_COUNT] = {"syncthreads_count", "$0", NULL, 0},
    [CALL_ASYNC_COPY] = {"ptx_cp_async", "$0, $1, #2, $3", NULL, 0},
    [CALL_LAUNCH_NEXT] = {"pdl_trigger", "", NULL, 0},
    [CALL_WAIT_PREVIOUS] = {"pdl_sync", "", NULL, 0},
    [CALL_PREFETCH] = {"prefetch", "$0", NULL, 0},
    [CALL_PRINT] = {"print_format", "$t$*", NULL, 0},
    [CALL_FAIL] = {"fail_format", "$t$*", NULL, 0},
    [CALL_ASSUME] = {"assume", "$0", NULL, 0},
    [CALL_EXTERN] = {"call_extern", "$t$*", NULL, 0},
    [CALL_ASM] = {"asm", "$t$*", NULL, 0},
    [CALL_PURE_ASM] = {"asm", "$t$*, pure=True", NULL, 0},
    [CALL_TENSOR_MAP] = {"create_tma_descriptor", "$+", NULL, 0},
    [CALL_LOAD_MATRICES] = {"ptx_ldmatrix", "$3, $2, $1, $0", NULL, 0},
    [CALL_MMA] = {"mma_sync", "$0, $1, $2", NULL, 0},
    [CALL_WGMMA_FENCE] = {"warpgroup_arrive", "", NULL, 0},
    [CALL_WGMMA_COMMIT] = {"warpgroup_commit_batch", "", NULL, 0},
    [CALL_TMEM_ALLOCATE] = {"allocate_tmem", "$0", NULL, 0},
    [CALL_TMEM_FREE] = {"deallocate_tmem", "$b", NULL, 0},
    [CALL_TMEM_COMMIT] = {"tcgen05_mma_arrive", "$0, arrive_2cta=$1", NULL, 0},
    [CALL_TMEM_FENCE] = {"tcgen05_before_thread_sync", "", "tcgen05_after_thread_sync", 0},
    [CALL_SCALES_COPY] = {"tcgen05_cp_warpx4", "#2, $1, use_2cta=$3", NULL, 0},
    [CALL_SCALES_SHUFFLE] = {"tcgen05_sf_warp_transpose", "#1", NULL, 0},
    [CALL_CANCEL] = {"clc_try_cancel", "$0, $1", "clc_try_cancel_multicast", 0},
    [CALL_CANCELLED] = {"clc_", "$0", NULL, 0},
};

static const Template COMPARE_AND_SWAP = {"atomic_cas", "$0, $2, $1, $o", NULL, 0};

static PrefetchKind prefetch_of(const Call *call) {
    return call->args.count > 1 ? (PrefetchKind)call->args.items[1]->max : PREFETCH_L2;
}

const char *callee_name(Callee callee) {
    return TEMPLATES[callee].name ? TEMPLATES[callee].name : "intrinsic";
}

const char *atomic_name(Combine combine) {
    static const char *const NAMES[] = {"exch", "add", "max", "min", "and", "or", "xor"};
    return NAMES[combine];
}

static void print_name(Printer *printer, const Call *call, const Template *template) {
    static const char *const QUESTIONS[] = {"is_canceled", "get_first_ctaid_x", "get_first_ctaid_y",
                                            "get_first_ctaid_z"};
    static const char *const REDUCTIONS[] = {"", "sum", "max", "min", "bitand", "bitor"};
    static const char *const CACHES[] = {"_l2", "_l2", "_l2", "_l1", "u_l1"};
    bool is_flagged = template->flagged_name && call->args.count && expr_is(vec_last(call->args), true);
    printer_add(printer, "T.%s", is_flagged ? template->flagged_name : template->name);
    if (call->callee == CALL_ATOMIC && template != &COMPARE_AND_SWAP)
        printer_add(printer, "%s", atomic_name(call->combine));
    if (call->callee == CALL_PREFETCH) printer_add(printer, "%s", CACHES[prefetch_of(call)]);
    if (call->callee == CALL_WARP_REDUCE) printer_add(printer, "%s", REDUCTIONS[call->combine]);
    if (call->callee == CALL_CANCELLED) printer_add(printer, "%s", QUESTIONS[call->args.items[1]->value.integer]);
}

static void print_count(Printer *printer, const Call *call, const Expr *count) {
    const Expr *place = call->args.items[0];
    int64_t elements =
        count->value.integer * (call->callee == CALL_ASYNC_COPY ? 8 : 32) / dtype_bits(place->buffer->type);
    if (call->callee == CALL_ASYNC_COPY) {
        printer_add(printer, "%l", elements);
        return;
    }
    Region region = {.buffer = place->buffer};
    for (int d = place->count - 1; d >= 0; d--) {
        int64_t extent = min64(elements, place->buffer->shape[d]->max);
        region.origin[d] = place->args[d];
        region.extent[d] = expr_int(printer->ir, extent);
        elements = max64(elements / extent, 1);
    }
    printer_add(printer, "%r", &region);
}

static void print_field(Printer *printer, const Call *call, char field) {
    static const char *const ORDERS[] = {"relaxed", "acquire", "release", "acq_rel", "seq_cst"};
    if (field == 'o') printer_add(printer, "memory_order=%q", ORDERS[call->order]);
    if (field == 't') printer_add(printer, "%q", call->text ? call->text : "");
    if (field == 'b') printer_add(printer, "%n", call->args.items[0]->buffer);
    for (int i = 0; i < call->args.count; i++) {
        if (field == '*' || field == '+') printer_add(printer, i || field == '*' ? ", %e" : "%e", call->args.items[i]);
        if (field == '0' + i)
            printer_add(printer, call->args.items[i]->op == EXPR_ADDRESS ? "%p" : "%e", call->args.items[i]);
    }
}

static void print_arguments(Printer *printer, const Call *call, const char *form) {
    for (; *form; form++) {
        if (*form == '[' && strchr(form, ']')[-1] - '0' >= call->args.count)
            form = strchr(form, ']');
        else if (*form == '$')
            print_field(printer, call, *++form);
        else if (*form == '#')
            print_count(printer, call, call->args.items[*++form - '0']);
        else if (*form != '[' && *form != ']')
            text_append(&printer->text, form, 1);
    }
}

void print_call(Printer *printer, const Stmt *stmt) {
    const Call *call = &stmt->call;
    const Template *template =
        TEMPLATES[call->callee].name ? &TEMPLATES[call->callee] : &(Template){.name = "intrinsic", .arguments = "$t$*"};
    if (call->callee == CALL_ATOMIC && call->args.count == 3) template = &COMPARE_AND_SWAP;
    if (stmt->var) printer_add(printer, template->result ? "%v = T.cast(" : "%v = ", stmt->var);
    print_name(printer, call, template);
    printer_add(printer, "(");
    if (call->callee == CALL_ASM || call->callee == CALL_PURE_ASM)
        printer_add(printer, stmt->var ? "%t, " : "None, ", stmt->var ? stmt->var->expr->type : TYPE_VOID);
    print_arguments(printer, call, template->arguments);
    if (call->callee == CALL_PREFETCH &&
        (prefetch_of(call) == PREFETCH_L2_NORMAL || prefetch_of(call) == PREFETCH_L2_LAST))
        printer_add(printer, ", %q", prefetch_of(call) == PREFETCH_L2_LAST ? "evict_last" : "evict_normal");
    if (call->callee == CALL_ATOMIC && template != &COMPARE_AND_SWAP && (stmt->var || !call->combine))
        printer_add(printer, ", return_prev=%b", stmt->var != NULL);
    if (call->callee == CALL_EXTERN)
        printer_add(printer, ", dtype=%q", dtype_name(stmt->var ? stmt->var->expr->type : TYPE_VOID));
    printer_add(printer, stmt->var && template->result ? "), %t)" : ")", template->result);
}
