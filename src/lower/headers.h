// The headers that the user's C++ can reach.
#ifndef TILECC_LOWER_HEADERS_H
#define TILECC_LOWER_HEADERS_H

#include "base/text.h"
#include "base/vec.h"

typedef Vec(const char *) Words;

// What the preprocessor is told.
typedef struct {
    Words macros;  // as NVRTC's options
    Words folders; // the user's, then TileLang's and CUTLASS's
    Words firsts;  // the headers that are included before the source
} Preprocessing;

// `flags` are nvcc's, or NULL.
Preprocessing read_flags(Context *context, const char *flags);

// The path of a header in one of the folders, or NULL.
const char *find_header(Context *context, Words folders, const char *name);

// All that a source may include from outside the toolkit, whatever its conditions say.
typedef struct {
    Text digests;        // of their contents, with each name that is looked for and whether it is found
    bool is_incomplete;  // a macro names one of them
    bool names_tilelang; // one of them is under tl_templates/
    Words names, texts;  // our stand-ins for the standard headers, which NVRTC lacks
} Reached;

Reached reach_headers(Context *context, const Preprocessing *preprocessing, const char *source);

#endif
