// Turns PTX into machine code with ptxas, and reads what it says.
#ifndef TILECC_RUNTIME_ASSEMBLE_H
#define TILECC_RUNTIME_ASSEMBLE_H

#include "runtime/gpu.h"

typedef struct {
    const void *cubin;
    size_t bytes;
    const char *log;
} Assembly;

// Uses the ptxas that TILECC_PTXAS names (none, if it is empty), or else that on PATH. False, with the reason in the
// log, if there is none or it refuses.
bool assemble(Context *context, const char *ptx, const char *arch, Assembly *assembly);

// Likewise for the program's own target, but fails if it cannot.
Assembly assemble_variant(Context *context, const Program *program, const Variant *variant);

// The lines of ptxas's or the driver's log that tell of serialised wgmma, an injected wait or an ignored setmaxnreg.
const char *assembler_notes(Context *context, const char *log);

// From ptxas's log, with the occupancy worked out from the architecture's limits.
Usage assembler_usage(Context *context, const char *log, const Stage *stage, const Target *target);

#endif
