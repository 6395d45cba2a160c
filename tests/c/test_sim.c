// The simulator's number formats against the base layer's, and its C interface.
#include "check.h"

#include "base/dtype.h"
#include "base/text.h"
#include "sim/number.h"
#include "tilecc/sim.h"

#include <math.h>

static bool same_number(double a, double b) {
    return isnan(a) ? isnan(b) : double_bits(a) == double_bits(b);
}

// Every value, and the points a quarter, a half and three quarters of the way to the next.
static void check_format(Context *context, PtxType type, DType reference, bool saturates) {
    for (uint32_t bits = 0; bits >> type_bits(type) == 0; bits++) {
        double value = dtype_decode(reference, bits), next = dtype_decode(reference, bits + 1);
        float unpacked;
        sim_unpack(type, &bits, 1, &unpacked);
        CHECK(same_number(sim_decode(type, bits), value) && same_number(unpacked, value));
        for (int quarters = 0; quarters < 4 && isfinite(value) && isfinite(next) && fabs(next) > fabs(value);
             quarters++) {
            double between = quarters ? value + (next - value) * quarters / 4 : value;
            uint64_t nearest = dtype_encode(reference, between);
            CHECK(sim_encode(type, between, ROUND_EVEN, saturates) == nearest);
            CHECK(sim_encode(type, between, ROUND_ZERO, saturates) == bits);
            CHECK(sim_encode(type, between, signbit(value) ? ROUND_DOWN : ROUND_UP, saturates) ==
                  bits + (quarters > 0));
            CHECK(type != PTX_F16 || float_to_half((float)between) == nearest);
            CHECK(type != PTX_BF16 || float_to_bfloat((float)between) == nearest);
        }
    }
}

static void test_formats(Context *context) {
    check_format(context, PTX_F16, TYPE_F16, false);
    check_format(context, PTX_BF16, TYPE_BF16, false);
    check_format(context, PTX_E4M3, TYPE_E4M3, true);
    check_format(context, PTX_E5M2, TYPE_E5M2, true);
    check_format(context, PTX_E2M1, TYPE_E2M1, true);
}

// Each block writes its threads' numbers, reversed, to its own 64 words.
static const char REVERSE[] = ".version 8.0\n.target sm_80\n.address_size 64\n.file 1 \"reverse.py\"\n"
                              ".extern .shared .align 1024 .b8 memory[];\n"
                              "// tilecc.buffer 3 0 256 tile\n"
                              ".visible .entry reverse(.param .u64 out) {\n"
                              ".reg .b32 %r<6>; .reg .b64 %d;\n"
                              "mov.u32 %r0, %tid.x; mov.u32 %r1, memory; mad.lo.u32 %r2, %r0, 4, %r1;\n"
                              ".loc 1 7 0\nst.shared.u32 [%r2], %r0; // buffer 3\n"
                              "bar.sync 0;\n"
                              "mad.lo.s32 %r2, %r0, -4, %r1;\n"
                              ".loc 1 9 0\nld.shared.u32 %r3, [%r2+252]; // buffer 3\n"
                              "mov.u32 %r4, %ctaid.x; mad.lo.u32 %r4, %r4, 64, %r0;\n"
                              "ld.param.u64 %d, [out]; mad.wide.u32 %d, %r4, 4, %d; st.global.u32 [%d], %r3;\n}\n";

enum { BLOCKS = 9, THREADS = 64 };

static bool name_element(void *user, int buffer, size_t offset, char *name, size_t capacity) {
    (void)user;
    return snprintf(name, capacity, "buffer%d[%zu]", buffer, offset / 4) > 0;
}

static tilecc_sim_status run_reverse(const char *ptx, uint32_t *out, tilecc_sim_error *error) {
    tilecc_sim_module *module = tilecc_sim_parse(ptx, error);
    if (!module) return error->status;
    tilecc_sim_launch launch = {
        .entry = "reverse",
        .grid = {BLOCKS, 1, 1},
        .block = {THREADS, 1, 1},
        .shared_bytes = 256,
        .arguments = &(tilecc_sim_argument){(const void *)&out, sizeof out},
        .argument_count = 1,
        .ranges = &(tilecc_sim_range){"out", out, sizeof *out * BLOCKS * THREADS, .element_bits = 32},
        .range_count = 1,
        .strict = true,
        .threads = 3,
        .name_element = name_element,
    };
    tilecc_sim_run(module, &launch, error);
    tilecc_sim_free(module);
    return error->status;
}

static void test_launch(Context *context) {
    uint32_t *out = NEW_ARRAY(context, uint32_t, BLOCKS * THREADS);
    tilecc_sim_error error;
    CHECK(run_reverse(REVERSE, out, &error) == TILECC_SIM_OK);
    for (uint32_t i = 0; i < BLOCKS * THREADS; i++) CHECK(out[i] == THREADS - 1 - i % THREADS);

    char *broken = duplicate(context, REVERSE, sizeof REVERSE);
    memset(strstr(broken, "bar.sync 0;"), ' ', strlen("bar.sync 0;"));
    CHECK(run_reverse(broken, out, &error) == TILECC_SIM_UNINITIALIZED);
    CHECK(strstr(error.message, "reverse.py:9: ") == error.message);
    CHECK(strstr(error.message, "element 0 of out") && strstr(error.message, "buffer3[63]"));
}

static void test_every_cut_of_a_module_is_refused(Context *context) {
    uint32_t *out = NEW_ARRAY(context, uint32_t, BLOCKS * THREADS);
    tilecc_sim_error error;
    for (int length = 0; length < (int)strlen(REVERSE) - 1; length++)
        CHECK(run_reverse(format_string(context, "%.*s", length, REVERSE), out, &error) == TILECC_SIM_INVALID);
}

int main(void) {
    static const Test TESTS[] = {test_formats, test_launch, test_every_cut_of_a_module_is_refused};
    return run_tests(TESTS, COUNT_OF(TESTS));
}
