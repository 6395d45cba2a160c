// Coalesces the moves between a kernel's registers and the accumulators of a wgmma in the user's C++.
//
// A move from an accumulator makes ptxas wait for the wgmma. So wgmmas update in place a word that only they use:
//
//     mov.b32 %r1, TILECC_IN_0;
//     mov.b32 %f1, %r1;
//     wgmma {%f1, ...}, a, b;           =>        wgmma {the kernel's register, ...}, a, b;
//     mov.b32 %r5, %f1;
//     mov.b32 TILECC_OUT_1, %r5;
//
// Each wgmma makes a new version of the word, and must take the latest, as must the output. That is followed only in
// code with no branch. A wgmma with A in registers is left alone: see opt/operands.c for what ptxas does to those.
#include "lower/in_flight.h"

#include "base/map.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int output; // its mark
    int version;
    bool has_other_use, is_returned;
} Word;

typedef struct {
    Word *word;
    int version;
} Held;

typedef struct {
    Context *context;
    const Operand *marks;
    int count;
    Word *words;   // by their output marks
    Map registers; // -> Held
    bool rewrites; // on the second walk
    Text code;
} Walk;

static bool is_in_place(const Word *word) {
    return word->version && word->is_returned && !word->has_other_use;
}

// For one of NVRTC's 32-bit registers, or NULL.
static Held *held_in(Walk *walk, const char *name) {
    if (name[0] != '%' || (name[1] != 'r' && name[1] != 'f') || name[2] < '0' || name[2] > '9') return NULL;
    uintptr_t number = 2 * strtoul(name + 2, NULL, 10) + (name[1] == 'f') + 1;
    const void *key = (const void *)number; // NOLINT(performance-no-int-to-ptr)
    if (!map_get(&walk->registers, key)) map_put(walk->context, &walk->registers, key, NEW(walk->context, Held));
    return map_get(&walk->registers, key);
}

static int mark_of(const Walk *walk, const char *name, const char *prefix) {
    long mark = starts_with(name, prefix) ? strtol(name + strlen(prefix), NULL, 10) : -1;
    return mark >= 0 && mark < walk->count ? (int)mark : -1;
}

// An array's word comes in by one mark, and goes out by the next.
static Held held_by_source(Walk *walk, const char *name) {
    int mark = mark_of(walk, name, "TILECC_IN_");
    if (mark < 0 || mark + 1 == walk->count) return held_in(walk, name) ? *held_in(walk, name) : (Held){0};
    const Expr *in = walk->marks[mark].expr, *out = walk->marks[mark + 1].expr;
    bool is_word =
        in->op == EXPR_LOAD && out->op == EXPR_ADDRESS && in->buffer == out->buffer && in->args[0] == out->args[0];
    return (Held){is_word ? &walk->words[mark + 1] : NULL, 0};
}

// Gives the word that the statement moves, if it is such a move.
static Word *follow_move(Walk *walk, const char *statement) {
    char target[32], source[32];
    if (sscanf(statement, "mov.%*[bfu]32 %31[^, \t] , %31[^; \t]", target, source) != 2) return NULL;
    Held held = held_by_source(walk, source);
    int output = mark_of(walk, target, "TILECC_OUT_");
    if (!held.word) return NULL;
    if (held_in(walk, target))
        *held_in(walk, target) = held;
    else if (!walk->rewrites && output == held.word->output && held.version == held.word->version)
        held.word->is_returned = true;
    else if (!walk->rewrites)
        held.word->has_other_use = true;
    return held.word;
}

static void follow_statement(Walk *walk, const char *statement) {
    const Word *moved = follow_move(walk, statement);
    if (moved) {
        if (!is_in_place(moved)) text_add(&walk->code, statement);
        return;
    }
    const char *sums_end = starts_with(statement, "wgmma.mma_async") ? strchr(statement, '}') : NULL;
    if (sums_end && strchr(sums_end, '{')) sums_end = NULL;
    for (const char *at = statement; *at; at++) {
        Held *held = held_in(walk, at);
        Word *word = held ? held->word : NULL;
        if (word && walk->rewrites && is_in_place(word)) {
            text_printf(&walk->code, "TILECC_IN_%d", word->output);
            at += 1 + strspn(at + 2, "0123456789");
            continue;
        }
        text_append(&walk->code, at, 1);
        if (!word || walk->rewrites) continue;
        word->has_other_use |= word->is_returned || !sums_end || at > sums_end || held->version != word->version;
        held->version = ++word->version;
    }
}

static const char *follow(Walk *walk, const char *code) {
    walk->registers = (Map){0};
    walk->code = (Text){.context = walk->context};
    while (*code) {
        bool is_comment = starts_with(code, "//");
        int length = is_comment ? (int)strcspn(code, "\n") : (int)strspn(code, " \t\n{}");
        text_append(&walk->code, code, (size_t)length);
        if (!length) {
            length = (int)strcspn(code, ";");
            length += code[length] == ';';
            follow_statement(walk, format_string(walk->context, "%.*s", length, code));
        }
        code += length;
    }
    return text_string(&walk->code);
}

const char *accumulate_in_place(Context *context, const char *code, Operand *marks, int count) {
    if (!strstr(code, "wgmma.mma_async") || strstr(code, "bra") || strstr(code, "brx")) return code;
    Walk walk = {context, marks, count, .words = NEW_ARRAY(context, Word, count + 1)};
    for (int mark = 0; mark < count; mark++) walk.words[mark].output = mark;
    follow(&walk, code);
    for (int mark = 0; mark < count; mark++)
        if (is_in_place(&walk.words[mark])) marks[mark].role = OPERAND_UPDATED;
    walk.rewrites = true;
    return follow(&walk, code);
}
