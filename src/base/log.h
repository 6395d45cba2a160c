// The log through which a running kernel prints and asserts.
//
// It is LOG_WORDS zeroed uint64 words in host memory, so that it survives a trap. Word 0 counts the words claimed. To
// report a message with n values, a thread does `at = atom.global.add.u64(log, 1 + n)` and, if at + 1 + n < LOG_WORDS,
// stores the values' bits, in their low ends, from word at + 2 on, and then the message's number in word at + 1. A
// failed assertion then runs `fence.sc.sys` and traps. Kernels may share a log, so a module counts its messages from 1
// and adds an argument of the launch: how many messages of other modules come before them.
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
} LogMessage;

#endif
