// How far to unroll a loop that does not have to be.
//
// ptxas unrolls too, but too late for our passes. Unrolling pays where it lets accesses be merged or loads be issued
// together, where divisors become constants, and where the loop is so short that its conditions may fold. It does not
// where the time goes in waiting for something else.
#include "base/integer.h"
#include "ir/walk.h"
#include "opt/obstacles.h"

#include <string.h>

enum {
    SHORT_LOOP = 48,    // statements in all its iterations
    LONGEST_BODY = 320, // statements, once unrolled
    WORDS_IN_FLIGHT = 32,
    VECTOR_BYTES = 16,
    MOST_DIVISORS = 32,
    MOST_AT_RUN_TIME = 8, // as up to that many iterations are then left to run one by one
};

// Of one iteration.
typedef struct {
    int64_t statements, global_words;
    int narrowest; // store or shared load, in bytes
    bool has_barrier, has_constant_load, must_stay;
} Profile;

static void add_instruction(Profile *profile, const Instruction *instruction, int64_t times) {
    const Transfer *transfer = instruction->transfer;
    const char *text = instruction->text;
    if (!transfer) {
        bool is_vector_copy = starts_with(text, "cp.async.ca") || starts_with(text, "cp.async.cg");
        profile->must_stay |= (strstr(text, "async") && !is_vector_copy) || strstr(text, "barrier") ||
                              strstr(text, "tcgen05") || strchr(text, '\n') || strstr(text, "wgmma");
        profile->has_barrier |= starts_with(text, "bar.");
    } else if (!transfer->is_store && transfer->space == SPACE_GLOBAL) {
        profile->global_words += times * ceil_div(transfer->bytes, 4);
        profile->has_constant_load |= transfer->is_constant;
    } else {
        profile->narrowest = (int)min64(profile->narrowest, transfer->bytes);
    }
}

static void add_block(Profile *profile, const Unrolling *unrolling, Block block, int64_t times) {
    for (int i = 0; i < block.count && !profile->must_stay; i++) {
        const Stmt *stmt = block.items[i];
        if (stmt->kind == STMT_FOR) {
            int64_t trips = stmt->value->max;
            profile->must_stay = trips > LONGEST_BODY || unrolling->factor(unrolling->data, stmt) < trips;
            add_block(profile, unrolling, stmt->body, profile->must_stay ? 0 : min64(times * trips, LONGEST_BODY + 1));
            continue;
        }
        if (is_note(stmt)) continue;
        profile->statements += times;
        profile->must_stay = profile->statements > LONGEST_BODY || is_jump(stmt) || stmt->kind == STMT_FOREVER;
        if (stmt->kind == STMT_INSTRUCTION) add_instruction(profile, &stmt->instruction, times);
        add_block(profile, unrolling, stmt->body, times);
        add_block(profile, unrolling, stmt->otherwise, times);
    }
}

typedef struct {
    Ir *ir;
    const Var *counter;
    bool found;
} DivisorSearch;

static void find_divisor(Expr *expr, void *data) {
    DivisorSearch *search = data;
    bool divides = expr->op == EXPR_DIV || expr->op == EXPR_FLOORDIV || expr->op == EXPR_FLOORMOD ||
                   expr->op == EXPR_TRUNCDIV || expr->op == EXPR_TRUNCMOD;
    search->found |=
        divides && expr->args[1]->uses == USES_BOUND && expr_mentions(search->ir, expr->args[1], search->counter);
}

static void find_in_slot(Expr **slot, void *data) {
    expr_visit(((DivisorSearch *)data)->ir, *slot, USES_BOUND, find_divisor, data);
}

static void find_in_stmt(Stmt *stmt, void *data) {
    stmt_each_expr(stmt, find_in_slot, data);
}

// As a butterfly or a tree does, with `i // (1 << step)`: some thirty instructions, where a constant takes one.
static bool divides_by_counter(Ir *ir, const Stmt *loop) {
    DivisorSearch search = {ir, loop->var, false};
    block_visit(loop->body, find_in_stmt, &search);
    return search.found;
}

int64_t unroll_factor(const Unrolling *unrolling, const Stmt *loop) {
    Profile profile = {.narrowest = VECTOR_BYTES};
    add_block(&profile, unrolling, loop->body, 1);
    if (loop->loop.kind == LOOP_ROLLED || profile.must_stay) return 1;
    int64_t trips = loop->value->max, size = max64(profile.statements, 1);
    bool is_known = expr_is_const(loop->value);
    if (is_known && trips <= min64(MOST_DIVISORS, LONGEST_BODY / size) && divides_by_counter(unrolling->ir, loop))
        return trips;
    if (profile.has_barrier && !profile.has_constant_load) return 1;
    if (is_known && trips <= SHORT_LOOP / size) return trips;
    int64_t words = unrolling->is_lonely ? 2 * WORDS_IN_FLIGHT : WORDS_IN_FLIGHT;
    int64_t wanted = max64(VECTOR_BYTES / profile.narrowest, profile.global_words ? words / profile.global_words : 1);
    int64_t most = max64(1, min64(wanted, LONGEST_BODY / size));
    if (is_known && trips <= most) return trips;
    return INT64_C(1) << floor_log2(is_known ? most : max64(1, min64(most, min64(trips / 2, MOST_AT_RUN_TIME))));
}

// Run one by one, each would wait for memory. In a short loop, such as a grid-stride one, that is most of the time.
bool unrolls_remainder(const Unrolling *unrolling, const Stmt *loop, int64_t factor) {
    Profile profile = {0};
    add_block(&profile, unrolling, loop->body, 1);
    return factor > 2 && profile.global_words && !profile.has_barrier &&
           profile.statements * factor <= (unrolling->is_lonely ? LONGEST_BODY : LONGEST_BODY / 2);
}
