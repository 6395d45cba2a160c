// Writes a program as C that needs only the CUDA driver.
#ifndef TILECC_RUNTIME_EXPORT_H
#define TILECC_RUNTIME_EXPORT_H

#include "runtime/program.h"

typedef struct {
    const char *source, *header;
} Exported;

// The source includes `stem`.h, and its function is named after `stem` as nearly as C allows.
Exported export_program(Context *context, Program *program, const char *stem);

#endif
