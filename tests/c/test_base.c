// Containers, the error path and the number formats.
#include "base/dtype.h"
#include "base/map.h"
#include "base/text.h"
#include "base/vec.h"
#include "check.h"

#include <math.h>
#include <string.h>

static void containers_keep_what_they_are_given(Context *context) {
    Vec(int) numbers = {0};
    Map map = {0};
    Text text = {.context = context};
    for (int i = 0; i < 1000; i++) vec_push(context, &numbers, i);
    vec_each (number, numbers) {
        map_put(context, &map, number, number);
        text_printf(&text, "%03d", *number);
    }
    vec_each (number, numbers) CHECK(map_get(&map, number) == number);
    CHECK(!map_get(&map, &map));
    CHECK(text.length == 3000 && !strcmp(text_string(&text) + 2994, "998999"));
}

static void ask_for_too_much(void *context) {
    allocate(context, SIZE_MAX);
}

static void exhausted_memory_returns_to_the_caller(Context *context) {
    CHECK(!context_protect(context, ask_for_too_much, context));
    CHECK(context->fault.kind == FAULT_MEMORY);
}

static void floats_round_to_nearest_even(Context *context) {
    CHECK(dtype_encode(TYPE_F16, 1) == 0x3C00 && dtype_encode(TYPE_F16, -0x1p-24) == 0x8001);
    CHECK(dtype_encode(TYPE_F16, 2049) == 0x6800 && dtype_encode(TYPE_F16, 2051) == 0x6802);
    CHECK(dtype_encode(TYPE_F16, 65519) == 0x7BFF && dtype_encode(TYPE_F16, 65520) == 0x7C00);
    CHECK(dtype_encode(TYPE_BF16, 3) == 0x4040 && dtype_encode(TYPE_F32, 0.1) == 0x3DCCCCCD);
    CHECK(dtype_encode(TYPE_E4M3, 1e9) == 0x7E && dtype_encode(TYPE_E5M2, -INFINITY) == 0xFB);
    CHECK(dtype_encode(TYPE_E2M1, 2.5) == 4 && dtype_encode(TYPE_E8M0, 3) == 129);
}

static void every_finite_pattern_decodes_to_the_value_that_encodes_it(Context *context) {
    const DType types[] = {TYPE_F16, TYPE_BF16, TYPE_E4M3, TYPE_E5M2, TYPE_E8M0, TYPE_E2M1, TYPE_E2M3, TYPE_E3M2};
    for (int t = 0; t < COUNT_OF(types); t++)
        for (uint64_t bits = 0; bits >> dtype_bits(types[t]) == 0; bits++) {
            double value = dtype_decode(types[t], bits);
            CHECK(!isfinite(value) || dtype_encode(types[t], value) == bits);
        }
}

int main(void) {
    const Test tests[] = {containers_keep_what_they_are_given, exhausted_memory_returns_to_the_caller,
                          floats_round_to_nearest_even, every_finite_pattern_decodes_to_the_value_that_encodes_it};
    return run_tests(tests, COUNT_OF(tests));
}
