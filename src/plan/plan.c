// The list of planning passes, and the retreat of a kernel that does not fit shared memory.
#include "plan/layout/layouts.h"
#include "plan/memory/memory.h"
#include "plan/probes.h"
#include "plan/schedule/schedule.h"
#include "plan/select/select.h"
#include "plan/select/tmem.h"
#include "plan/sync/sync.h"

enum { LARGEST_WINDOW = 1 << 16, SMALLEST_WINDOW = 1 << 10 };

static const struct {
    const char *name;
    void (*run)(Planner *);
} PASSES[] = {
    {"assumptions", plan_assumptions},
    {"halves", plan_halves},
    {"warps", plan_warps},
    {"survey", plan_survey},
    {"dead-loads", plan_dead_loads},
    {"pdl-order", plan_launch_order},
    {"convergence", plan_convergence},
    {"thread-groups", plan_scattered_groups},
    {"tmem-survey", survey_tmem},
    {"loop-forms", plan_loop_forms},
    {"fills", plan_fills},
    {"loops", plan_loops},
    {"reductions", plan_reductions},
    {"precision", plan_precision},
    {"tmem", plan_tmem_products},
    {"gemms", plan_gemms},
    {"tmem-copies", plan_tmem_copies},
    {"peel", plan_peeling},
    {"fragments", plan_fragments},
    {"updates", plan_updates},
    {"scans", plan_scans},
    {"owners", plan_owners},
    {"axes", plan_block_axes},
    {"chunks", plan_chunks},
    {"conversions", plan_conversions},
    {"merges", plan_merges},
    {"masks", plan_masks},
    {"epilogues", plan_staged_stores},
    {"banks", plan_shared_layouts},
    {"copies", plan_copies},
    {"schedule", plan_schedule},
    {"pdl", plan_dependent_launch},
    {"tmem-allocation", plan_tmem_allocation},
    {"lanes", plan_lanes},
    {"replicas", plan_replicas},
    {"storage", plan_storage},
    {"barriers", plan_barriers},
    {"fences", plan_fences},
    {"tmem-release", plan_tmem_release},
    {"tmem-fences", plan_tmem_fences},
    {"barrier-ids", plan_barrier_ids},
    {"probes", plan_probes},
};

const char *plan_pass_name(int index) {
    return index < COUNT_OF(PASSES) ? PASSES[index].name : NULL;
}

static _Noreturn void refuse_for_size(const Planner *planner) {
    Text list = {.context = planner->context};
    const Buffer *largest = planner->plan->shared.items[0];
    vec_each (buffer, planner->plan->shared) {
        if ((*buffer)->plan->bytes > largest->plan->bytes) largest = *buffer;
        if (!(*buffer)->arrivals && list.length < 1000)
            text_printf(&list, "%s`%s` %lld", list.length ? ", " : "", (*buffer)->name,
                        (long long)(*buffer)->plan->bytes);
    }
    fail(planner->context, largest->at.line ? largest->at : planner->kernel->at,
         "this kernel needs %lld bytes of shared memory%s, and %s has %d: %s", (long long)planner->plan->shared_bytes,
         planner->restraint.fewer_stages ? " even with one stage" : "", planner->target->name,
         planner->target->shared_limit, text_string(&list));
}

// Gives up whatever costs the least speed.
static Restraint retreat(const Planner *planner) {
    Restraint restraint = planner->restraint;
    if (planner->added_stages)
        restraint.no_extra_stages = true;
    else if (planner->plan->persistent)
        restraint.no_persistence = true;
    else if (planner->staged_reads)
        restraint = (Restraint){
            .no_staged_reads = true, .fewer_stages = restraint.fewer_stages, .window_bytes = restraint.window_bytes};
    else if (planner->staged_stores)
        restraint.no_staged_stores = true;
    else if (planner->specialized)
        restraint.no_producer = true;
    else if (planner->deepest_ring > 1)
        restraint = (Restraint){.fewer_stages = restraint.fewer_stages + (int)max64(planner->deepest_ring / 8, 1),
                                .window_bytes = restraint.window_bytes};
    else if (planner->borrows_memory && restraint.window_bytes != SMALLEST_WINDOW)
        restraint = (Restraint){.window_bytes = restraint.window_bytes ? restraint.window_bytes / 4 : LARGEST_WINDOW};
    else if (planner->added_warps)
        restraint = (Restraint){.no_extra_warps = true};
    else
        refuse_for_size(planner);
    restraint.no_extra_warps |= planner->restraint.no_extra_warps;
    restraint.no_extra_stages |= planner->restraint.no_extra_stages;
    return restraint;
}

static void keep_tensor_plans(const Planner *planner) {
    const Function *function = planner->compilation->function;
    planner->plan->tensors = NEW_ARRAY(planner->context, BufferPlan, function->parameters.count + 1);
    for (int i = 0; i < function->parameters.count; i++) {
        Buffer *tensor = function->parameters.items[i].buffer;
        if (tensor) planner->plan->tensors[i] = *buffer_plan(planner->ir, tensor);
    }
}

// Returns whether the kernel fits; if not, `restraint` says how to try again.
static bool plan_kernel(Compilation *compilation, Kernel *kernel, Restraint *restraint) {
    Ir *ir = compilation->ir;
    kernel->plan = NEW(ir->context, KernelPlan);
    kernel->plan->threads = kernel->threads;
    kernel->plan->hardware_thread = var_in_range(ir, "thread", VAR_THREAD, TYPE_I32, 0, kernel->threads - 1, 1);
    Planner planner = {ir,
                       ir->context,
                       compilation,
                       compilation->target,
                       &compilation->function->options,
                       kernel,
                       kernel->plan,
                       .restraint = *restraint};
    if (restraint->fewer_stages)
        note(&planner, "schedule", kernel->at, "pipelines have %d fewer stages than asked for, to fit shared memory",
             restraint->fewer_stages);
    for (int i = 0; i < COUNT_OF(PASSES); i++) {
        PASSES[i].run(&planner);
        mark_thread_groups(&planner);
        if (compilation->checks_passes) check_plan(&planner, i + 1);
        if (compilation->after_pass) compilation->after_pass(compilation, PASSES[i].name, kernel);
        if (kernel->plan->shared_bytes <= planner.target->shared_limit) continue;
        *restraint = retreat(&planner);
        return false;
    }
    keep_tensor_plans(&planner);
    kernel->plan->uniformity = planner.uniformity;
    return true;
}

void plan_function(Compilation *compilation) {
    Function *function = compilation->function;
    const Function *pristine = function_clone(compilation->ir, function, &compilation->assumptions);
    Restraint *restraints = NEW_ARRAY(compilation->ir->context, Restraint, function->kernels.count + 1);
    for (int i = 0; i < function->kernels.count; i++) {
        if (plan_kernel(compilation, function->kernels.items[i], &restraints[i])) continue;
        *function = *function_clone(compilation->ir, pristine, &compilation->assumptions);
        i = -1;
    }
}
