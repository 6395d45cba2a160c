// One job's memory and its way out.
//
// Everything a compilation allocates comes from its Context and goes when the Context is released. A failure,
// exhausted memory included, records a message and jumps back to the nearest context_protect, so code between
// the two neither checks results nor frees anything. Nothing here exits or aborts.
#ifndef TILECC_BASE_CONTEXT_H
#define TILECC_BASE_CONTEXT_H

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// A place in the user's source. Lines and columns count from 1; 0 means unknown.
typedef struct {
    const char *file;
    int line, column;
} Position;

#define NOWHERE ((Position){0})

typedef enum {
    FAULT_NONE,
    FAULT_SOURCE,   // the kernel cannot be compiled
    FAULT_TYPE,     // an argument has the wrong kind or dtype
    FAULT_VALUE,    // an argument or a file has the wrong shape, stride, device or contents
    FAULT_KERNEL,   // the kernel went wrong while it ran
    FAULT_SYSTEM,   // the driver or the operating system refused
    FAULT_MEMORY,   // the host ran out of memory
    FAULT_INTERNAL, // a bug in tilecc
} FaultKind;

typedef struct {
    FaultKind kind;
    Position at;
    char message[2048];
} Fault;

// A zeroed Context is ready for use.
typedef struct Context {
    struct Chunk *chunks;
    char *next, *end;
    jmp_buf *escape;
    Fault fault;
} Context;

// Quicker than zeroing, as it leaves out the message.
void context_start(Context *context);
void context_release(Context *context);

// Runs body(data). Returns false, with context->fault filled in, if it failed. Calls may nest.
bool context_protect(Context *context, void (*body)(void *), void *data);

_Noreturn void fail(Context *context, Position at, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void fail_as(Context *context, FaultKind kind, Position at, const char *format, ...) PRINTF_LIKE(4);

// Passes on the fault that an inner context_protect caught.
_Noreturn void fail_again(Context *context);

// States something that only a bug of ours can make false.
#define ENSURE(context, condition)                                                                                     \
    ((condition) ? (void)0 : fail_as(context, FAULT_INTERNAL, NOWHERE, "%s does not hold in %s", #condition, __func__))

// Zeroed memory, aligned for any type, that lives as long as the context.
void *allocate(Context *context, size_t bytes);
void *duplicate(Context *context, const void *original, size_t bytes);

#define NEW(context, Type) ((Type *)allocate(context, sizeof(Type)))
#define NEW_ARRAY(context, Type, count) ((Type *)allocate(context, sizeof(Type) * (size_t)(count)))

#endif
