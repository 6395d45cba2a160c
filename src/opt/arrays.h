// Where each local array lives, and what is known of its contents at one point of a walk through the code.
//
// An array is a row of words, each a register. Reading an element gives a pure expression: the value last stored if
// that is known, or else a variable that a new let reads from the register. So equal expressions have equal values,
// however often the array changes between them. Narrow elements are fields of a word; they are collected as they are
// stored, and packed when the last one comes:
//
//     h[0] = f16(a)                    let v = pack(f16(a), f16(b))
//     h[1] = f16(b)          =>        register = v                    (only if something reads the register)
//     st(words of h[0])                st(v)
#ifndef TILECC_OPT_ARRAYS_H
#define TILECC_OPT_ARRAYS_H

#include "ir/side_table.h"
#include "opt/passes.h"

typedef struct Word Word;

// A block being walked. What is learnt in it holds until it closes.
typedef struct {
    bool closed;
} Scope;

typedef struct {
    Word *word;
    Expr *value; // NULL once it is overwritten unread
    Block *block;
    int index;
    Position at;
} PendingStore;

typedef struct {
    const Unit *unit;
    Ir *ir;
    Map arrays; // by root buffer
    SideTable surveyed;
    bool has_wide_index; // one that may name too many elements for selects

    Block *out; // where new statements go; it has gaps until arrays_finish
    Position at;
    Scope *scope;
    int first_open_store;      // those before it lie behind a branch or a label
    Vec(Word *) partly_stored; // may have fields that are not packed yet
    Block prologue;            // clears what may be stored in part, so that no word mixes defined and undefined bits
    Vec(PendingStore) stores;
} Arrays;

// Looks at every access in the entry, and chooses between registers and local memory.
void arrays_plan(Arrays *arrays);

// Elements, by pure indices. A store out of range does nothing, and a load gives some value.
Expr *array_load(Arrays *arrays, Buffer *buffer, Expr *index);
void array_store(Arrays *arrays, Buffer *buffer, Expr *index, Expr *value);
Expr *array_address(Arrays *arrays, Buffer *buffer, Expr *index);

// The word that is exactly this element, or NULL.
Word *array_word(Arrays *arrays, Buffer *buffer, Expr *index);

// Says that the element may be about to change.
void array_forget(Arrays *arrays, Buffer *buffer, Expr *index);

// A register of no array, which holds value.
Word *word_new(Arrays *arrays, Expr *value);
Expr *word_read(Arrays *arrays, Word *word, DType type);
bool word_is_known(const Word *word);

// The register itself, for an instruction to read or to change in place.
Expr *word_operand(Arrays *arrays, Word *word, bool written);

// The value itself if it costs nothing to repeat, or else a variable that a new let binds to it.
Expr *arrays_bind(Arrays *arrays, const char *name, Expr *value);

// Brings all registers up to date, as control is about to fork or join.
void arrays_settle(Arrays *arrays);

// Adds the stores to those registers that turned out to be read.
void arrays_finish(Arrays *arrays, Block *body);

// Spells out in each index the range of what it reads from other arrays. (index_ranges.c)
void bound_indices(Ir *ir, Block body);

// ---- Arrays in local memory (local_memory.c) ----

// Reserves the room, and returns its address.
Expr *local_memory_reserve(Arrays *arrays, const Buffer *root, bool cleared);

Expr *local_memory_load(Arrays *arrays, Expr *base, const Buffer *buffer, Expr *index);
void local_memory_store(Arrays *arrays, Expr *base, const Buffer *buffer, Expr *index, Expr *value);
Expr *local_memory_address(Arrays *arrays, Expr *base, const Buffer *buffer, Expr *index);

#endif
