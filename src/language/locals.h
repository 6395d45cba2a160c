// The local names of a front end's functions, and what each stands for under run-time control.
//
// locals.c follows the names through branches and loops. carry.c gives code to a name that is read where several
// assignments meet.
#ifndef TILECC_LANGUAGE_LOCALS_H
#define TILECC_LANGUAGE_LOCALS_H

#include "language/builder.h"

typedef struct tilecc_local Local;
typedef struct Binding Binding;
typedef struct Change Change;

enum { MAX_SELECTS = 8, NO_SELECT }; // for one read

// The assignments that may be the latest: none, one, or those of two other bindings.
struct Binding {
    Value *value;      // the only one that it can have, if it is set; else NULL
    DType type;        // that holds every value; TYPE_VOID unless all are numbers
    bool has_negative; // some value is a plain negative integer
    bool is_set;       // on some path,
    bool is_unset;     // and not on some other
    Value *shared;     // `value` and `is_set` again, leaving out the numbers that are set within T.Parallel
    bool is_shared;
    bool is_spent; // a variable that belonged to the iterations of a T.Parallel loop, which has ended
    int read_in;   // the latest loop to have been opened when it was last read

    Expr *assigned; // for one assignment of a number, as it was then
    Point point;    // of that, or before the `if` that joins two
    Position at;
    Binding *first, *second;
    const Scope *joined_by;
    const Scope *lost_in; // a T.Parallel loop or a kernel, which has ended, holds one of the assignments

    Stmt *branch;      // a select can stand for it: this `if` chooses the first,
    const Scope *home; // while this scope, if any, is open
    int selects;

    uint64_t stored; // by DType: whether its assignments store to the name's variable of that type
    Value *read;     // what the last read gave
};

// What one open scope has done to a name.
struct Change {
    Local *local;
    Change *outer; // the same, for the scope around it
    int depth;
    Binding *before;
    bool is_stored_to;      // the variable that it stood for before
    Binding *first_arm;     // an `if`, from its `else` on; NULL if that arm ends in a jump
    Binding *head;          // a loop that carries the name: at the top of its body
    Binding *backs, *exits; // a loop: at each `continue`, and each `break`
};

struct tilecc_local {
    const char *name;
    int depth, skippable; // the builder's, where its function began
    Binding *binding;
    Change *change;          // the innermost
    Value *assumed;          // what it was read as where it may have been unset
    DType carried;           // by the loop that is about to begin again
    Vec(Buffer *) variables; // one for each type that it has been read as
};

// locals.c
Local *local_new(Builder *b, const char *name, int depth);
void local_assign(Builder *b, Local *local, Value *value);
bool loop_needs_rebuilding(Builder *b);
void loop_take_back(Builder *b);
bool loop_retry(Builder *b, int depth, Local *const *assigned, int count);

// carry.c
Binding *binding_new(Builder *b, Value *value);                                         // unset for NULL
Binding *binding_join(Builder *b, Binding *first, Binding *second, const Scope *scope); // either may be NULL
Binding *binding_beyond(Builder *b, Binding *binding, const Scope *scope);              // a T.Parallel loop or a kernel
void binding_offer_select(Builder *b, Binding *joined, const Scope *scope);
void binding_store(Builder *b, Local *local, Binding *binding, DType type);
bool is_same_value(Builder *b, const Value *x, const Value *y);
DType type_for_both(const Binding *x, const Binding *y);
const char *scope_noun(const Scope *scope);
Value *local_read(Builder *b, Local *local);

#endif
