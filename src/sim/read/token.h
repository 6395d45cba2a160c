// PTX text as tokens, and a cursor over them.
#ifndef TILECC_SIM_READ_TOKEN_H
#define TILECC_SIM_READ_TOKEN_H

#include "base/context.h"

// Each spelling has one Name, which also holds what the name means in the current scope.
typedef struct Name {
    const char *text;
    struct Symbol *symbol;
    struct Symbol *family; // the registers declared as text<N>
    struct Name *stem;     // for %r12, this is %r and index is 12
    uint32_t index;
    struct Name *next;
} Name;

// Punctuation has its character as its kind.
enum {
    TOKEN_END = 256,
    TOKEN_WORD,      // a name, or an opcode with its modifiers
    TOKEN_DIRECTIVE, // starts with a dot
    TOKEN_STRING,
    TOKEN_INTEGER,
    TOKEN_SINGLE,
    TOKEN_DOUBLE,
    TOKEN_BUFFER_LINE, // what follows "// tilecc.buffer "
    TOKEN_BUFFER_NOTE, // what follows "// buffer " at the end of an instruction
    TOKEN_PLACEHOLDER, // "// placeholder" at the end of an instruction
};

typedef struct {
    int kind, line;
    union {
        Name *name;
        uint64_t bits;
    };
} PtxToken;

typedef struct {
    Context *context;
    const PtxToken *at;
} Cursor;

// Ends with a TOKEN_END.
const PtxToken *sim_tokenize(Context *context, const char *text);

_Noreturn void sim_syntax_error(const Cursor *cursor, const char *format, ...) PRINTF_LIKE(2);

bool sim_accept(Cursor *cursor, int kind);
bool sim_accept_directive(Cursor *cursor, const char *directive);
const PtxToken *sim_expect(Cursor *cursor, int kind);
uint32_t sim_expect_count(Cursor *cursor);

// Passes the rest of the line that the previous token is on.
void sim_skip_line(Cursor *cursor);

// Passes everything up to and including the token that closes the bracket at the cursor.
void sim_skip_brackets(Cursor *cursor, int open, int close);

#endif
