// `tilecc run --check`: compares a launch's results with the reference evaluator's.
//
// Integers must be equal. A float may differ by a fraction of its own size, for its last rounding, plus a fraction of
// the tensor's typical size, for sums that were added in another order and nearly cancelled.
#include "cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// About a second's worth.
enum { WORK_LIMIT = 100000000 };

typedef struct {
    const char *dtype;
    double of_own, of_typical;
} Tolerance;

static const Tolerance TOLERANCES[] = {
    {"float64", 1e-12, 1e-10},     {"float32", 1e-4, 1e-3},       {"tfloat32", 1e-4, 4e-3},
    {"float16", 2e-3, 1e-2},       {"bfloat16", 1.6e-2, 2e-2},    {"float8_e4m3fn", 0.13, 2e-2},
    {"float8_e5m2", 0.26, 2e-2},   {"float8_e8m0fnu", 1, 0},      {"float4_e2m1fn", 0.51, 2e-2},
    {"float6_e2m3fn", 0.13, 2e-2}, {"float6_e3m2fn", 0.26, 2e-2},
};

static Tolerance tolerance_of(const char *dtype) {
    for (size_t i = 0; i < sizeof TOLERANCES / sizeof *TOLERANCES; i++)
        if (!strcmp(dtype, TOLERANCES[i].dtype)) return TOLERANCES[i];
    return (Tolerance){dtype, 0, 0};
}

// The coarsest of a kernel's tensors suggests the precision of the values within it.
static Tolerance tolerance_for(const Command *command, const Launch *launch, const char *dtype) {
    Tolerance tolerance = tolerance_of(dtype);
    for (int i = 0; i < launch->count; i++)
        if (launch->parameters[i].rank)
            tolerance.of_typical = fmax(tolerance.of_typical, tolerance_of(launch->parameters[i].dtype).of_typical);
    if (command->tolerance) tolerance.of_own = tolerance.of_typical = strtod(command->tolerance, NULL);
    return tolerance;
}

typedef struct {
    const tilecc_argument *got, *wanted;
    int bits;
    const uint8_t *written; // NULL if every element counts
    size_t compared, wrong, first_wrong;
    double largest_error, first_got, first_wanted;
} Comparison;

static bool counts(const Comparison *comparison, size_t place) {
    size_t byte = place * (size_t)comparison->bits / 8;
    return !comparison->written || comparison->written[byte / 8] >> byte % 8 & 1;
}

// The median size of the elements that are not zero, to within a factor of two. Outliers do not move it.
static double typical_size(const Comparison *comparison) {
    enum { LEAST = -1080, EXPONENTS = 2200 };
    size_t tally[EXPONENTS] = {0}, total = 0;
    double values[BATCH];
    for (size_t first = 0, count; (count = read_elements(comparison->wanted, first, values)); first += count) {
        size_t place = element_place(comparison->wanted, first);
        for (size_t i = 0; i < count; i++) {
            if (values[i] == 0 || !isfinite(values[i]) || !counts(comparison, place + i)) continue;
            tally[ilogb(values[i]) - LEAST]++;
            total++;
        }
    }
    int exponent = 0;
    for (size_t below = tally[0]; 2 * below < total;) below += tally[++exponent];
    return total ? ldexp(2, exponent + LEAST) : 0;
}

static bool agrees(const Comparison *comparison, size_t place, double got, double wanted, double allowed) {
    if (is_float(comparison->got->dtype))
        return got == wanted || (isnan(got) && isnan(wanted)) || (isfinite(wanted) && fabs(got - wanted) <= allowed);
    if (comparison->bits < 64) return got == wanted;
    return ((const uint64_t *)comparison->got->data)[place] == ((const uint64_t *)comparison->wanted->data)[place];
}

static void compare(Comparison *comparison, Tolerance tolerance) {
    double floor = tolerance.of_typical * typical_size(comparison), got[BATCH], wanted[BATCH];
    for (size_t first = 0, count; (count = read_elements(comparison->got, first, got)); first += count) {
        read_elements(comparison->wanted, first, wanted);
        size_t place = element_place(comparison->got, first);
        for (size_t i = 0; i < count; i++) {
            if (!counts(comparison, place + i)) continue;
            comparison->compared++;
            comparison->largest_error = fmax(comparison->largest_error, fabs(got[i] - wanted[i]));
            if (agrees(comparison, place + i, got[i], wanted[i], floor + tolerance.of_own * fabs(wanted[i])) ||
                comparison->wrong++)
                continue;
            comparison->first_wrong = first + i;
            comparison->first_got = got[i];
            comparison->first_wanted = wanted[i];
        }
    }
}

static void print_verdict(const char *name, const Comparison *comparison) {
    if (!comparison->wrong) {
        printf("check: %s matches the reference in %zu elements, largest error %.3g\n", name, comparison->compared,
               comparison->largest_error);
        return;
    }
    fflush(stdout);
    fprintf(stderr, "tilecc: error: %s differs from the reference in %zu of %zu elements; %s[", name, comparison->wrong,
            comparison->compared, name);
    const tilecc_argument *tensor = comparison->got;
    size_t below = element_count(tensor);
    for (int d = 0; d < tensor->rank; d++) {
        below /= (size_t)tensor->shape[d];
        fprintf(stderr, d ? ", %zu" : "%zu", comparison->first_wrong / below % (size_t)tensor->shape[d]);
    }
    fprintf(stderr, "] is %.9g, not %.9g\n", comparison->first_got, comparison->first_wanted);
}

static tilecc_evaluation evaluate(const Command *command, Launch *launch, uint8_t **written) {
    Progress progress = progress_start("checking");
    tilecc_launch_options options = {.symbols = launch->symbols,
                                     .symbol_count = launch->symbol_count,
                                     .progress = progress_update,
                                     .user = &progress};
    tilecc_evaluation evaluation = {.work_limit = WORK_LIMIT, .written = written};
    tilecc_error error;
    bool succeeded =
        tilecc_evaluate_kernel(command->kernel, launch->arguments, launch->count, &options, &evaluation, &error);
    progress_clear(&progress);
    if (!succeeded) die_of(command, EXIT_FAULT, &error);
    return evaluation;
}

bool check_launch(const Command *command, Launch *before, const Launch *after) {
    uint8_t **written = allocate_or_die((size_t)before->count, sizeof *written);
    for (int i = 0; i < before->count; i++)
        if (is_result(before, i)) written[i] = allocate_or_die(tilecc_tensor_bytes(&before->arguments[i]) / 8 + 1, 1);
    tilecc_evaluation evaluation = evaluate(command, before, written);
    bool is_sample = evaluation.blocks_run < evaluation.blocks, passed = true;
    if (is_sample)
        printf("check: a sample of %llu of the %llu blocks\n", (unsigned long long)evaluation.blocks_run,
               (unsigned long long)evaluation.blocks);
    for (int i = 0; i < before->count; i++) {
        if (!written[i]) continue;
        const tilecc_argument *got = &after->arguments[i];
        int bits = before->parameters[i].rank
                       ? before->parameters[i].bits
                       : (int)(8 * tilecc_tensor_bytes(got) / (element_count(got) + !element_count(got)));
        Comparison comparison = {
            .got = got, .wanted = &before->arguments[i], .bits = bits, .written = is_sample ? written[i] : NULL};
        compare(&comparison, tolerance_for(command, before, got->dtype));
        print_verdict(before->parameters[i].name, &comparison);
        passed &= !comparison.wrong;
        free(written[i]);
    }
    free(written);
    return passed;
}
