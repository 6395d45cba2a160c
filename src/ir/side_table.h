// What a pass remembers about each expression, found by the expression's id. Every note starts zeroed, and never moves.
#ifndef TILECC_IR_SIDE_TABLE_H
#define TILECC_IR_SIDE_TABLE_H

#include "ir/expr.h"

enum { SIDE_TABLE_PAGE = 64 };

// A zeroed one is empty. All its notes have one type.
typedef Vec(char *) SideTable;

static inline void *side_table_note(Context *context, SideTable *table, const Expr *expr, size_t bytes) {
    int page = expr->id / SIDE_TABLE_PAGE;
    while (table->count <= page) vec_push(context, table, NULL);
    if (!table->items[page]) table->items[page] = allocate(context, SIDE_TABLE_PAGE * bytes);
    return table->items[page] + (size_t)(expr->id % SIDE_TABLE_PAGE) * bytes;
}

#define NOTE_OF(context, table, Type, expr) ((Type *)side_table_note(context, table, expr, sizeof(Type)))

#endif
