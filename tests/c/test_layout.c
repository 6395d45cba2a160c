// The laws of the layout type, checked at every point.
#include "check.h"
#include "layout/transport.h"
#include "target/mma.h"

#include <string.h>

static const MmaGrid ONE_WARPGROUP = {0, 4, 1, 1, 1, 12};

static int64_t coordinate(const Layout *layout, int64_t i, int64_t j, int64_t replica, Axis axis) {
    int64_t coordinates[AXIS_COUNT];
    layout_locate(layout, (int64_t[]){i, j}, replica, coordinates);
    return coordinates[axis];
}

static void known_layouts_print_as_expected(Context *context) {
    CHECK(!strcmp(layout_text(context, mma_layout_c(context, ONE_WARPGROUP, 64, 96)),
                  "4:32@thread 2:2@reg 8:4@thread, 12:4@reg 4:1@thread 2:1@reg"));
    const Layout *tile = layout_swizzled(context, 2, (int64_t[]){128, 128}, 16, 0);
    CHECK(!strcmp(layout_text(context, layout_stack(context, tile, 3, 16384, AXIS_MEM)),
                  "3:16384@mem, 128:64@mem, 2:8192@mem 64:1@mem; xor(3,3,3)"));
    CHECK(coordinate(tile, 3, 9, 0, AXIS_MEM) == 3 * 64 + (1 ^ 3) * 8 + 1);
}

static const Layout *refit(Context *context, const Layout *layout, Axis first, Axis last) {
    LayoutTable points = {.replicas = 1};
    for (int axis = first; axis <= (int)last; axis++) {
        int32_t *values = NEW_ARRAY(context, int32_t, layout_elements(layout));
        for (int64_t n = 0; n < layout_elements(layout); n++)
            values[n] = (int32_t)coordinate(layout, n / layout->shape[1], n % layout->shape[1], 0, (Axis)axis);
        points.coordinates[axis] = values;
    }
    return layout_fit(context, NOWHERE, 2, layout->shape, &points);
}

static void fitting_finds_the_digits_again(Context *context) {
    const Layout *fragment = mma_layout_c(context, ONE_WARPGROUP, 64, 96);
    CHECK(layout_equal(refit(context, fragment, AXIS_REG, AXIS_THREAD), fragment));
    for (int bits = 8; bits <= 32; bits *= 2)
        for (int span = 16; span <= 128; span *= 2) {
            const Layout *shared = layout_swizzled(context, 2, (int64_t[]){24, 256}, bits, span);
            CHECK(layout_equal(refit(context, shared, AXIS_MEM, AXIS_MEM), shared));
        }
}

// y[j // 32, i] from x[i, j]: whoever holds an element of x holds the element of y that it goes to.
static void transport_keeps_each_element_in_its_thread(Context *context) {
    const Layout *x = mma_layout_c(context, ONE_WARPGROUP, 64, 96);
    Links links = {2, {{{0, 1}, {1, 1}, 64}, {{1, 32}, {0, 1}, 3}}};
    const Layout *y = layout_transport(context, x, &links, 2, (int64_t[]){3, 64}, NULL);
    CHECK(y && layout_replicas(y) == 4 && layout_span(y, AXIS_REG) == 6);
    for (int64_t i = 0; i < 64; i++)
        for (int64_t j = 0; j < 96; j++)
            CHECK(coordinate(y, j / 32, i, j / 2 % 4, AXIS_THREAD) == coordinate(x, i, j, 0, AXIS_THREAD));
}

int main(void) {
    const Test tests[] = {known_layouts_print_as_expected, fitting_finds_the_digits_again,
                          transport_keeps_each_element_in_its_thread};
    return run_tests(tests, COUNT_OF(tests));
}
