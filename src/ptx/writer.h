// What the files of the PTX printer share.
#ifndef TILECC_PTX_WRITER_H
#define TILECC_PTX_WRITER_H

#include "base/text.h"
#include "ir/module.h"
#include "ir/side_table.h"

typedef enum { BANK_NONE, BANK_PREDICATE, BANK_16, BANK_32, BANK_64, BANK_COUNT } Bank;

// A register, or with no bank the immediate `constant`.
typedef struct {
    Bank bank;
    int number;
    const Expr *constant;
} Value;

// A stretch of code that is entered only at its top. What it works out can be reused until it closes.
typedef struct {
    bool closed;
} Stretch;

// What all entries refer to by number.
typedef struct {
    Vec(const char *) files;
    Vec(const Table *) tables;
} Shared;

typedef struct {
    Ir *ir;
    const Entry *entry;
    Shared *shared;
    Text prologue, code; // the first reads parameters and special registers
    int registers[BANK_COUNT], labels;
    Map homes, buffers; // Var -> Buffer; Buffer -> Value
    SideTable known;
    Stretch *stretch, *outermost;
    Position at, located; // of the statement being printed, and of the last .loc
} Writer;

// The oldest PTX that has the entry, whose instructions are `code`, as 81 for 8.1, and at least `version`. (version.c)
int version_needed(const Entry *entry, const char *code, int version);

// ---- Text (text.c) ----

void put(Writer *writer, const char *string);
void put_number(Writer *writer, int64_t number);
void put_value(Writer *writer, Value value);

// Starts an instruction's line, after a .loc if the source line has changed.
void begin_line(Writer *writer);

// In a pattern of several lines, what stands for a line break.
void put_pattern_piece(Writer *writer, const char *start, size_t length, const char *line_end);

void put_label(Writer *writer, int label);
void put_branch(Writer *writer, const Value *condition, bool wanted, int label); // no condition: always
void put_move(Writer *writer, Value target, Value source);

// Text from the user, made harmless in a string or a comment.
void add_escaped(Text *text, const char *string);

const char *bank_prefix(Bank bank);
const char *bank_type(Bank bank);

// ---- Values (values.c) ----

Value new_register(Writer *writer, DType type);

// Each prints whatever instructions the value still needs.
Value value_of(Writer *writer, const Expr *expr);
Value register_of(Writer *writer, const Expr *expr);
void compute_into(Writer *writer, Value target, const Expr *expr);

// Gives the variable a register, and returns it.
Value bind_variable(Writer *writer, const Var *var);
void print_let(Writer *writer, const Var *var, const Expr *value);

// The first returns what the second needs.
Stretch *open_stretch(Writer *writer);
void close_stretch(Writer *writer, Stretch *outer);

// ---- Statements (statements.c) ----

void print_body(Writer *writer);

#endif
