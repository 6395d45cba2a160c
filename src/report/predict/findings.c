// Says why the costliest lines cost what they do, and what to change. Those whose cost can be avoided come first.
#include "base/text.h"
#include "report/predict/predict.h"

#include <math.h>
#include <string.h>

enum { MOST_FINDINGS = 3, FAULTY = 2 }; // an access is at fault from twice the fewest passes or sectors

#define LEAST_SHARE 0.05

typedef struct {
    Context *context;
    const KernelPlan *plan;
    const Prediction *prediction;
    const LineCost *line;
} Subject;

int bank_conflicts_of(const AccessCost *access) {
    return access->is_global || !access->fewest_passes ? 0 : (int)lround(access->passes / access->fewest_passes);
}

double sector_waste_of(const AccessCost *access) {
    return access->fewest_sectors ? access->sectors / access->fewest_sectors : 1;
}

// What the planner has said about this line, that starts with those words.
static const char *reason_given(const Subject *subject, const char *start) {
    vec_each (note, subject->plan->notes)
        if (note->at.line == subject->line->at.line && !strncmp(note->text, start, strlen(start))) return note->text;
    return NULL;
}

// ---- Faults. Each gives the microseconds that it wastes of some unit, or 0. ----

static double waste_of(const Subject *subject, const AccessCost *access) {
    const LineCost *line = subject->line;
    if (access->is_global ? sector_waste_of(access) < FAULTY : bank_conflicts_of(access) < FAULTY) return 0;
    double passes = line->us[UNIT_SHARED] * (access->passes - access->fewest_passes) / line->cycles[UNIT_SHARED];
    if (!access->is_global) return passes;
    return fmax(passes, fmax(line->us[UNIT_L2], line->us[BOUND_MEMORY]) * (1 - 1 / sector_waste_of(access)));
}

static double find_bad_access(const Subject *subject, Finding *finding) {
    const AccessCost *worst = NULL;
    vec_each (access, subject->line->accesses)
        if (waste_of(subject, *access) > (worst ? waste_of(subject, worst) : 0)) worst = *access;
    if (!worst) return 0;
    if (worst->is_global) {
        finding->cause = format_string(
            subject->context, "an uncoalesced %s `%s`: a warp touches %lld sectors of 32 bytes where %lld would do",
            worst->is_store ? "store to" : "load from", worst->buffer, llround(worst->sectors / worst->requests),
            llround(worst->fewest_sectors / worst->requests));
        finding->remedy = "let the last index of T.Parallel run along the tensor's last dimension, or move whole rows "
                          "through shared memory with T.copy";
    } else {
        finding->cause =
            format_string(subject->context, "%d-way bank conflicts on `%s`", bank_conflicts_of(worst), worst->buffer);
        finding->remedy = "let neighbouring threads take neighbouring elements, or pad or swizzle the buffer; with no "
                          "T.annotate_layout the compiler chooses a swizzle";
    }
    return waste_of(subject, worst);
}

static double wait_for_loads_us(const LineCost *line) {
    return line->stall_each_time ? line->us[BOUND_LATENCY] * line->stall_each_time / line->stall : 0;
}

// One remedy cures all the waits, so the longest answers for them together.
static double waits_charged_to(const Subject *subject) {
    double own = wait_for_loads_us(subject->line), all = 0;
    vec_each (line, subject->prediction->lines) {
        if (wait_for_loads_us(*line) > own) return own;
        all += wait_for_loads_us(*line);
    }
    return all;
}

// Other warps hide a wait, so it counts by what the kernel would gain without it.
static double find_exposed_load(const Subject *subject, Finding *finding) {
    const LineCost *line = subject->line;
    if (!line->stall_each_time) return 0;
    const char *refusal = reason_given(subject, "this load is not issued early");
    finding->cause = format_string(subject->context, "each iteration waits for this load from global memory%s%s",
                                   refusal ? "; " : "", refusal ? refusal : "");
    finding->remedy = "use a T.Pipelined loop with num_stages of 2 or more and an address that the loop's results do "
                      "not decide, or launch more blocks";
    return gain_from_less_latency(subject->prediction, waits_charged_to(subject));
}

static double find_spills(const Subject *subject, Finding *finding) {
    const LineCost *line = subject->line;
    if (!line->spill_stall) return 0;
    finding->cause = format_string(
        subject->context, "each thread has about %d more values in this loop than registers, so ptxas will spill",
        line->spilled_words);
    finding->remedy = "give the block more threads, or use smaller tiles";
    return line->us[BOUND_LATENCY] * line->spill_stall / line->stall;
}

static double find_queued_atomics(const Subject *subject, Finding *finding) {
    if (!subject->line->is_queued) return 0;
    finding->cause = "its atomics meet at a few addresses, where they take turns";
    finding->remedy =
        "add up within the block first, with a reduction or in shared memory, and make one atomic of the result";
    return subject->line->us[UNIT_L2];
}

// ---- Plain costs ----

static const char *megabytes(Context *context, double bytes) {
    return format_string(context, "%s MB", in_tenths(context, bytes / 1e6));
}

static void explain_tensor_cores(const Subject *subject, Finding *finding) {
    const char *refusal = reason_given(subject, "not wgmma");
    finding->cause = refusal ? format_string(subject->context, "this GEMM runs by mma.sync; %s", refusal)
                             : "this GEMM keeps the tensor cores busy";
    finding->remedy = refusal ? "give it tiles and threads that wgmma takes"
                              : "only narrower operands, or less padding in the tiles, would shorten it";
}

static void explain_cost(const Subject *subject, int bound, Finding *finding) {
    Context *context = subject->context;
    const LineCost *line = subject->line;
    const Prediction *prediction = subject->prediction;
    switch (bound) {
    case UNIT_TENSOR: explain_tensor_cores(subject, finding); break;
    case UNIT_ISSUE:
        finding->cause = format_string(context, "its instructions take %lld cycles to issue in each block",
                                       llround(line->cycles[bound]));
        finding->remedy =
            "move work out of inner loops, use fast_math, or let each thread take several neighbouring elements";
        break;
    case UNIT_SPECIAL:
        finding->cause = "its exponentials, roots or divisions keep the special-function units busy";
        finding->remedy = "work out once what a row shares, and multiply by a reciprocal";
        break;
    case UNIT_SHARED:
        finding->cause = format_string(context, "it takes %lld passes through shared memory and L1 in each block",
                                       llround(line->cycles[bound]));
        finding->remedy = "keep values that are used again in fragments, and use larger tiles";
        break;
    case UNIT_L2:
        finding->cause = format_string(context, "L2 delivers each of the kernel's bytes %s times",
                                       in_tenths(context, prediction->l2_bytes / fmax(prediction->memory_bytes, 1)));
        finding->remedy = "use larger tiles, so that fewer blocks want the same bytes, and enough blocks for every SM";
        break;
    case BOUND_MEMORY:
        finding->cause =
            format_string(context, "it moves %s to or from memory", megabytes(context, line->memory_bytes));
        finding->remedy =
            "only fewer bytes would shorten it: a narrower dtype, or fusion with the kernel before or after";
        break;
    default:
        finding->cause = format_string(
            context, "warps wait on it with too little else to run: the grid has %lld blocks, and an SM holds %lld",
            (long long)prediction->blocks, (long long)prediction->resident_blocks);
        finding->remedy =
            prediction->fills_card
                ? "give a block more warps, or fewer registers and less shared memory so that more blocks fit"
                : "launch more and smaller blocks, or give a block more warps";
    }
}

static int main_bound_of(const Subject *subject) {
    const double *own = subject->line->us, *all = subject->prediction->bounds_us;
    int main = 0;
    for (int bound = 1; bound < BOUND_COUNT; bound++)
        if (own[bound] * all[bound] * all[bound] > own[main] * all[main] * all[main]) main = bound;
    return main;
}

static bool is_found(const Prediction *prediction, const LineCost *line) {
    vec_each (finding, prediction->findings)
        if (finding->line == line) return true;
    return false;
}

static Finding worst_fault(Subject subject) {
    static double (*const FINDERS[])(const Subject *, Finding *) = {find_spills, find_queued_atomics, find_bad_access,
                                                                    find_exposed_load};
    Finding worst = {0};
    double most = 2 * LEAST_SHARE * subject.prediction->us;
    vec_each (line, subject.prediction->lines) {
        subject.line = *line;
        for (int i = 0; i < COUNT_OF(FINDERS) && !is_found(subject.prediction, *line) && worst.line != *line; i++) {
            Finding finding = {*line, .share = (*line)->share};
            double waste = FINDERS[i](&subject, &finding);
            if (waste > most) most = waste, worst = finding;
        }
    }
    return worst;
}

void find_costly_lines(Context *context, const KernelPlan *plan, Prediction *prediction) {
    Subject subject = {context, plan, prediction, NULL};
    for (Finding fault; prediction->findings.count < MOST_FINDINGS && (fault = worst_fault(subject)).line;)
        vec_push(context, &prediction->findings, fault);
    vec_each (line, prediction->lines) {
        if (prediction->findings.count == MOST_FINDINGS || (*line)->share < LEAST_SHARE || is_found(prediction, *line))
            continue;
        Finding finding = {subject.line = *line, .share = (*line)->share};
        explain_cost(&subject, main_bound_of(&subject), &finding);
        vec_push(context, &prediction->findings, finding);
    }
}
