// Checks the fragments that are passed to the user's C++, which sees each thread's registers as an array.
//
// Such code counts on the layout that TileLang gives the fragment. Ours is the same where the program states it, or
// where it is an accumulator's and the policy leaves no choice. Any other is refused, unless no order can show.
#include "plan/layout/layouts.h"

#include <string.h>

static bool leaves_no_choice(const Stmt *stmt) {
    const GemmPlan *plan = stmt->gemm.plan;
    bool is_wgmma = plan->kind == MMA_WGMMA;
    int groups = stmt->group.count / (is_wgmma ? WARPGROUP : WARP);
    if (plan->kind == MMA_TCGEN05 || stmt->gemm.transpose_c) return false;
    if (stmt->gemm.policy == POLICY_FULL_ROW && plan->groups_m == groups && (is_wgmma || plan->tiles_m == 1))
        return true;
    return groups == 1 || (is_wgmma && stmt->gemm.policy == POLICY_FULL_COLUMN && plan->groups_n == groups);
}

// A fragment that has the layout of such a one has taken it from there, as it would have in TileLang.
static bool is_stated(Uses uses, const Layout *layout) {
    vec_each (use, uses) {
        if (use->buffer->space != SPACE_FRAGMENT) continue;
        bool is_sum = use->stmt->kind == STMT_GEMM && use->writes && leaves_no_choice(use->stmt);
        if ((is_sum || !strcmp(buffer_root(use->buffer)->plan->reason, "annotated")) &&
            layout_equal(buffer_governor(use->buffer)->layout, layout))
            return true;
    }
    return false;
}

static bool is_passed(const Use *use) {
    return use->buffer->space == SPACE_FRAGMENT && is_call(use->stmt, CALL_EXTERN) && use->escapes;
}

static bool is_read(Uses uses, Buffer *buffer) {
    vec_each (use, uses)
        if (use->reads && buffer_root(use->buffer) == buffer_root(buffer)) return true;
    return false;
}

// A fill does not. Nor does a copy that nothing reads, which programs make so that TileLang infers some layout.
static bool shows_order(Planner *planner, Uses uses, const Use *use) {
    const Stmt *stmt = use->stmt;
    if (is_passed(use)) return false;
    if (!use->loop || stmt->kind != STMT_STORE) return true;
    if (use->writes) return !expr_is_const(stmt->value) || !overwrites(planner->ir, use->loop, use->buffer);
    Buffer *target = stmt->store.target->buffer;
    return target->space != SPACE_SHARED || is_read(uses, target);
}

static void check_fragment(Planner *planner, Uses uses, const Use *passed) {
    const Buffer *fragment = buffer_governor(passed->buffer);
    if (is_stated(uses, fragment->layout)) return;
    vec_each (use, uses)
        if (buffer_root(use->buffer) == buffer_root(passed->buffer) && shows_order(planner, uses, use))
            fail(planner->context, passed->stmt->at,
                 "%s cannot know which elements of `%s` each thread holds, since the compiler chooses that; give it a "
                 "layout with T.annotate_layout",
                 passed->stmt->call.text, fragment->name);
}

void check_passed_fragments(Planner *planner, Uses uses) {
    vec_each (use, uses)
        if (is_passed(use)) check_fragment(planner, uses, use);
}
