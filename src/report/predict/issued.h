// An instruction as a walk comes to it.
#ifndef TILECC_REPORT_PREDICT_ISSUED_H
#define TILECC_REPORT_PREDICT_ISSUED_H

#include "base/text.h"
#include "report/predict/walk.h"

#include <stdlib.h>
#include <string.h>

// An instruction whose operands have been evaluated.
typedef struct {
    Walk *walk;
    const Instruction *instruction;
    const char *text;
    uint32_t lanes;
    const Reading *addresses[3], *first; // `first`: of the other operands
    int address_count;
    bool is_guess;  // data decides whether it runs
    Reading result; // which every written operand gets
} Issued;

static inline int number_after(const char *text, const char *marker) {
    const char *at = strstr(text, marker);
    return at ? (int)strtol(at + strlen(marker), NULL, 10) : 0;
}

static inline void finish_after(Issued *issued, double cycles) {
    issued->result.ready = issued->walk->now + cycles;
}

// memory.c
void predict_plain_access(Issued *issued);
void predict_matrix_access(Issued *issued);
void predict_copy_vector(Issued *issued);
void predict_copy_by_tma(Issued *issued);
void predict_wait_for_group(Issued *issued);
void predict_wait_for_stores(Issued *issued);
void predict_wait_for_barrier(Issued *issued);

#endif
