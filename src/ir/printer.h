// What the printer's files share.
#ifndef TILECC_IR_PRINTER_H
#define TILECC_IR_PRINTER_H

#include "base/text.h"
#include "ir/print.h"

typedef struct {
    Ir *ir;
    Text text;
    int depth;            // of indentation
    bool keeps_hints;     // names are printed as the user gave them
    bool names_shared;    // a long expression that is used again is written once, as `(t := ...)`
    const Kernel *kernel; // or NULL
    Map names;            // Var, Buffer or shared Expr -> its name
    Map taken;            // a name's hash -> the next suffix to try
    Map references;       // Expr -> how many operands and statements hold it
    Map declared;         // Buffer -> itself, while its declaration is in scope
    Vec(Buffer *) scope;  // the buffers declared by the open blocks
    Exprs named;          // by the open blocks
} Printer;

// ---- Names and expressions (print_expr.c) ----

Printer printer_start(Ir *ir);
const char *printer_name(Printer *printer, const void *key, const char *hint);
void printer_count_references(Printer *printer, Expr *expr);

// Like printf, with these conversions only: %d int, %l int64_t, %s string, %q quoted string, %b bool, %t DType,
// %e Expr *, %p the element that an EXPR_ADDRESS names, %v Var *, %n Buffer *, %r Region *.
void printer_add(Printer *printer, const char *format, ...);
void print_indent(Printer *printer);
void print_tuple(Printer *printer, Expr *const *items, int count);

// ---- Layouts (print_layout.c) ----

void print_layout(Printer *printer, const Layout *layout, Space space);

// ---- Statements (print_stmt.c, print_call.c) and buffers (print.c) ----

void print_statements(Printer *printer, Block block);
void print_declarations_for(Printer *printer, Stmt *stmt);
void print_call(Printer *printer, const Stmt *stmt);
const char *atomic_name(Combine combine);
const char *combine_name(Combine combine);
const char *duplication_name(Duplication duplication);

#endif
