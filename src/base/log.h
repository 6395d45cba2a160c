// The log through which a running kernel prints and asserts.
//
// It is LOG_WORDS zeroed uint64 words in host memory, so that it survives a trap. Word 0 counts the words claimed. To
// report a message with n values, a thread does `at = atom.global.add.u64(log, 1 + n)` and, if at + 1 + n < LOG_WORDS,
// stores the values' bits, in their low ends, from word at + 2 on, and then the message's tag in word at + 1. A failed
// assertion then runs `fence.sc.sys` and traps.
#ifndef TILECC_BASE_LOG_H
#define TILECC_BASE_LOG_H

#include "base/context.h"
#include "base/dtype.h"

enum { LOG_WORDS = 1 << 17, LOG_VALUES = 16 };

typedef struct {
    Position at;
    const char *text; // each "{}" stands for the next value, and "{{" for "{"
    int count;
    DType types[LOG_VALUES];
    bool is_assertion;
    uint64_t tag; // a hash of all the rest, and never 0
} LogMessage;

#endif
