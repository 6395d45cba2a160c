// The little that the C tests share. Each test file is one program: it calls run_tests from main.
#ifndef TILECC_TESTS_CHECK_H
#define TILECC_TESTS_CHECK_H

#include "base/context.h"

#include <stdio.h>

typedef void (*Test)(Context *context);

#define CHECK(condition)                                                                                               \
    ((condition) ? (void)0 : fail(context, (Position){__FILE__, __LINE__, 0}, "check failed: %s", #condition))

typedef struct {
    Test test;
    Context context;
} TestRun;

static inline void start_test(void *data) {
    TestRun *run = data;
    run->test(&run->context);
}

// Gives each test a context of its own, and returns the program's exit status.
static inline int run_tests(const Test *tests, int count) {
    int failures = 0;
    for (int i = 0; i < count; i++) {
        TestRun run = {.test = tests[i]};
        if (!context_protect(&run.context, start_test, &run)) {
            const Fault *fault = &run.context.fault;
            fprintf(stderr, "%s:%d: %s\n", fault->at.file ? fault->at.file : "?", fault->at.line, fault->message);
            failures++;
        }
        context_release(&run.context);
    }
    return failures != 0;
}

#endif
