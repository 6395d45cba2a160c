// The evaluator's sample of blocks, and its account of what they wrote.
#include "check.h"

#include "tilecc.h"

#include <string.h>

enum { BLOCKS = 50, WIDTH = 16 };

static const char SOURCE[] = "@T.prim_func\n"
                             "def main(Out: T.Tensor((50, 16), T.int16)):\n"
                             "    with T.Kernel(5, 10, threads=16) as (x, y):\n"
                             "        if ADDS:\n"
                             "            T.atomic_add(Out[y * 5 + x, T.get_thread_binding()], 7)\n"
                             "        else:\n"
                             "            Out[y * 5 + x, T.get_thread_binding()] = 7\n";

// Returns how many blocks ran, having checked that just their rows were written and marked.
static int run_with_limit(Context *context, const char *adds, uint64_t work_limit) {
    tilecc_parse_options options = {.definitions = &(tilecc_option){"ADDS", adds}, .definition_count = 1};
    tilecc_function *function = tilecc_parse(SOURCE, strlen(SOURCE), &options, NULL);
    int16_t out[BLOCKS][WIDTH] = {0};
    uint32_t marks[BLOCKS] = {0}; // a bit for each of a row's 32 bytes
    tilecc_argument tensor = tilecc_tensor(out, "int16", TILECC_HOST, 2, (int64_t[]){BLOCKS, WIDTH});
    tilecc_evaluation evaluation = {.work_limit = work_limit, .written = (uint8_t *[]){(uint8_t *)marks}};
    CHECK(function && tilecc_evaluate(function, &tensor, 1, NULL, &evaluation, NULL));
    tilecc_builder_free(function);
    int rows = 0;
    for (int row = 0; row < BLOCKS; row++) {
        rows += marks[row] == UINT32_MAX;
        for (int i = 0; i < WIDTH; i++) CHECK(out[row][i] == (marks[row] ? 7 : 0));
    }
    CHECK(evaluation.blocks == BLOCKS && evaluation.blocks_run == (uint64_t)rows && marks[0] && marks[BLOCKS - 1]);
    return rows;
}

static void test_a_sample_grows_with_the_limit_until_it_is_the_whole_grid(Context *context) {
    CHECK(run_with_limit(context, "False", 1) == 2);
    int some = run_with_limit(context, "False", 500);
    CHECK(some > 2 && some < BLOCKS);
    CHECK(run_with_limit(context, "False", 1000000) == BLOCKS && run_with_limit(context, "False", 0) == BLOCKS);
}

static void test_blocks_that_may_add_to_one_element_all_run(Context *context) {
    CHECK(run_with_limit(context, "True", 1) == BLOCKS);
}

int main(void) {
    const Test tests[] = {test_a_sample_grows_with_the_limit_until_it_is_the_whole_grid,
                          test_blocks_that_may_add_to_one_element_all_run};
    return run_tests(tests, COUNT_OF(tests));
}
