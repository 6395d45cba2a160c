// The builder's C interface: how errors come back, and what they leave behind.
#include "check.h"
#include "language/result.h"

#include <string.h>

static tilecc_value *call1(tilecc_builder *b, const char *name, tilecc_value *argument) {
    return tilecc_call(b, tilecc_lookup(b, name), &argument, NULL, 1);
}

static bool says(const tilecc_builder *b, const char *words) {
    return strstr(tilecc_builder_last_error(b).message, words) != NULL;
}

// Opens a kernel, and gives its one parameter.
static tilecc_value *open_kernel(tilecc_builder *b) {
    tilecc_builder_at(b, "example.c", 1, 1);
    tilecc_value *tensor = tilecc_parameter(b, "A", call1(b, "Tensor", tilecc_int(b, 8)));
    return tilecc_begin_with(b, call1(b, "Kernel", tilecc_int(b, 1))) ? tensor : NULL;
}

static void a_finished_function_cannot_change(Context *context) {
    tilecc_builder *b = tilecc_builder_new("main");
    tilecc_value *tensor = open_kernel(b);
    tilecc_value *i = tilecc_bind(b, "i", tilecc_begin_for(b, call1(b, "serial", tilecc_int(b, 8))), NULL);
    CHECK(tilecc_store(b, tensor, i, tilecc_binary(b, TILECC_MULTIPLY, i, tilecc_int(b, 2))));
    CHECK(!tilecc_builder_finish(b) && says(b, "still open") && !builder_function(b));
    CHECK(tilecc_end(b) && tilecc_end(b) && !tilecc_end(b));
    CHECK(tilecc_builder_finish(b));

    tilecc_builder_retain(b);
    tilecc_builder_free(b);
    const Stmt *loop = builder_function(b)->kernels.items[0]->body.items[0];
    CHECK(loop->kind == STMT_FOR && !strcmp(loop->var->name, "i") && loop->body.items[0]->value->type == TYPE_F32);
    CHECK(!tilecc_parameter(b, "B", tensor) && says(b, "is finished"));
    tilecc_builder_free(b);
}

static void the_first_error_survives_the_calls_around_it(Context *context) {
    tilecc_builder *b = tilecc_builder_new("main");
    tilecc_value *tensor = open_kernel(b), *zero = tilecc_int(b, 0);
    tilecc_builder_at(b, "other.c", 7, 3);
    CHECK(!tilecc_store(b, tensor, zero, tilecc_unary(b, TILECC_NEGATE, call1(b, "epx", zero))));
    tilecc_builder_message error = tilecc_builder_last_error(b);
    CHECK(says(b, "no T.epx") && !strcmp(error.file, "other.c") && error.line == 7 && error.column == 3);
    CHECK(tilecc_store(b, tensor, zero, zero) && tilecc_end(b) && tilecc_builder_finish(b));
    tilecc_builder_free(b);
}

static void a_begin_that_fails_opens_nothing(Context *context) {
    tilecc_builder *b = tilecc_builder_new("main");
    open_kernel(b);
    CHECK(!tilecc_begin_for(b, call1(b, "serial", tilecc_float(b, 0.5))) && tilecc_builder_depth(b) == 1);
    while (tilecc_begin_for(b, call1(b, "serial", tilecc_int(b, 2)))) continue;
    CHECK(says(b, "nest at most 64") && tilecc_builder_depth(b) == 64);
    tilecc_builder_free(b);
}

static tilecc_value *halve(void *b, tilecc_value *const *indices, int count) {
    return count == 1 ? tilecc_binary(b, TILECC_DIVIDE, indices[0], tilecc_int(b, 2)) : NULL;
}

static void an_error_inside_a_lambda_comes_back_through_it(Context *context) {
    tilecc_builder *b = tilecc_builder_new("main");
    tilecc_value *four = tilecc_int(b, 4), *arguments[] = {four, tilecc_lambda(b, halve, b, -1)};
    CHECK(!tilecc_call(b, tilecc_lookup(b, "Layout"), arguments, NULL, 2) && says(b, "`/` between integers"));
    arguments[0] = tilecc_tuple(b, (tilecc_value *[]){four, four}, 2);
    CHECK(!tilecc_call(b, tilecc_lookup(b, "Layout"), arguments, NULL, 2) && says(b, "forward_fn failed"));
    tilecc_builder_free(b);
}

static void symbols_of_one_name_are_one(Context *context) {
    tilecc_builder *b = tilecc_builder_new("main");
    tilecc_value *first = call1(b, "dynamic", tilecc_string(b, "M"));
    tilecc_value *again = tilecc_item(call1(b, "dynamic", tilecc_string(b, "N, M")), 1);
    int64_t difference = 1;
    CHECK(tilecc_as_int(tilecc_binary(b, TILECC_SUBTRACT, first, again), &difference) && difference == 0);
    tilecc_builder_free(b);
}

// Whatever an operation is given, it answers or refuses in the user's terms.
static void every_name_survives_every_kind_of_argument(Context *context) {
    tilecc_name_kind kind;
    uint64_t state = 1;
    for (int index = 0; tilecc_name(index, &kind); index++) {
        tilecc_builder *b = tilecc_builder_new("main");
        tilecc_value *tensor = open_kernel(b), *one = tilecc_int(b, 1), *half = tilecc_lookup(b, "float16");
        tilecc_value *shape = tilecc_tuple(b, (tilecc_value *[]){tilecc_int(b, 16), tilecc_int(b, 16)}, 2);
        tilecc_value *tile[] = {shape, half}, *none = tilecc_none(b), *element = tilecc_index(b, tensor, one);
        tilecc_value *pool[] = {none,
                                one,
                                one,
                                tilecc_int(b, 0),
                                tilecc_int(b, -1),
                                tilecc_int(b, INT64_MAX),
                                tilecc_float(b, 0.5),
                                tilecc_string(b, "sum"),
                                half,
                                shape,
                                tilecc_tuple(b, NULL, 0),
                                tilecc_dict(b, &tensor, &one, 1),
                                tensor,
                                element,
                                tilecc_index(b, tensor, tilecc_slice(b, one, none, none)),
                                call1(b, "alloc_barrier", one),
                                call1(b, "alloc_var", half),
                                call1(b, "get_thread_binding", none),
                                call1(b, "float16x2", element),
                                tilecc_call(b, tilecc_lookup(b, "alloc_shared"), tile, NULL, 2),
                                tilecc_call(b, tilecc_lookup(b, "alloc_fragment"), tile, NULL, 2),
                                tilecc_call(b, tilecc_lookup(b, "alloc_tmem"), tile, NULL, 2),
                                tilecc_call(b, tilecc_lookup(b, "alloc_reducer"), tile, NULL, 2),
                                tilecc_lambda(b, halve, b, -1)};
        for (int trial = 0; trial < 600; trial++) {
            tilecc_value *arguments[5];
            for (int i = 0; i < COUNT_OF(arguments); i++) {
                state = state * 6364136223846793005u + 1442695040888963407u;
                arguments[i] = pool[(state >> 33) % COUNT_OF(pool)];
            }
            tilecc_value *result =
                tilecc_call(b, tilecc_lookup(b, tilecc_name(index, &kind)), arguments, NULL, trial % 6);
            if (tilecc_kind_of(result) == TILECC_LOOP && tilecc_begin_for(b, result)) tilecc_end(b);
            if (tilecc_kind_of(result) == TILECC_FRAME && tilecc_begin_with(b, result)) tilecc_end(b);
            CHECK(builder_fault(b)->kind <= FAULT_SOURCE && tilecc_builder_depth(b) == 1);
        }
        CHECK(tilecc_end(b));
        CHECK(tilecc_builder_finish(b) || builder_fault(b)->kind == FAULT_SOURCE);
        tilecc_builder_free(b);
    }
}

int main(void) {
    const Test tests[] = {a_finished_function_cannot_change, the_first_error_survives_the_calls_around_it,
                          a_begin_that_fails_opens_nothing,  an_error_inside_a_lambda_comes_back_through_it,
                          symbols_of_one_name_are_one,       every_name_survives_every_kind_of_argument};
    return run_tests(tests, COUNT_OF(tests));
}
