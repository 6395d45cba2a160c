// Whether a few statements between them overwrite a whole buffer, as the copies of a tile's four pages do.
#ifndef TILECC_ANALYSIS_COVERAGE_H
#define TILECC_ANALYSIS_COVERAGE_H

#include "analysis/uses.h"

typedef struct {
    int64_t first[MAX_RANK], count[MAX_RANK];
} Box;

// Boxes that do not meet. A zeroed one is empty.
typedef struct {
    Vec(Box) boxes;
    int64_t elements;
} Coverage;

// The constant box of an on-chip buffer in which a copy or a parallel loop is sure to write every element, if any.
bool written_box(const Stmt *stmt, const Buffer *buffer, Box *box);

// Adds the statement's box. False, adding nothing, if it has none or that meets an earlier one.
bool coverage_add(Context *context, Coverage *coverage, const Stmt *stmt, const Buffer *buffer);

static inline bool coverage_is_whole(const Coverage *coverage, const Buffer *buffer) {
    return coverage->elements == buffer_elements(buffer);
}

#endif
