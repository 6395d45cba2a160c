// Rewrites the upper halves of products in PTX text, as opt/select/division.c does for the compiler's own:
//
//     @p mad.hi.u32 d, a, b, c;     =>     { .reg .b64 whole;  .reg .b32 high;  mul.wide.u32 whole, a, b;
//                                            mov.b64 {_, high}, whole;  @p add.u32 d, high, c; }
//
// The forms that carry or saturate stay as they are.
#include "lower/upper_products.h"

#include "base/text.h"

#include <string.h>

static const char SPACES[] = " \t\r\n";

typedef struct {
    const char *start;
    int length;
} Span;

static const char *without_comments(Context *context, const char *ptx) {
    Text text = {.context = context};
    for (const char *comment; (comment = strstr(ptx, "//")); ptx = comment + strcspn(comment, "\n"))
        text_append(&text, ptx, (size_t)(comment - ptx));
    text_add(&text, ptx);
    return text_string(&text);
}

static bool is_upper_product(const char *word, size_t length) {
    static const char *const NAMES[] = {"mul.hi.u32", "mul.hi.s32", "mad.hi.u32", "mad.hi.s32"};
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (length == strlen(NAMES[i]) && !strncmp(word, NAMES[i], length)) return true;
    return false;
}

// Gives where the statement ends, or NULL if it has another number of operands, which is for ptxas to refuse.
static const char *read_operands(const char *at, Span *operands, int count) {
    for (int i = 0; i < count; i++) {
        operands[i] = (Span){at, (int)strcspn(at, ",;{}")};
        at += operands[i].length;
        if (i + 1 == count ? *at && *at != ';' : *at != ',') return NULL;
        at += *at != 0;
    }
    return at;
}

static void add_wide_form(Text *text, Span guard, const char *opcode, const Span *operands, bool adds) {
    const char *type = opcode + strlen("mul.hi.");
    text_printf(text, "{\n.reg .b64 tilecc_whole;\n.reg .b32 tilecc_high;\nmul.wide.%.3s tilecc_whole,%.*s,%.*s;\n",
                type, operands[1].length, operands[1].start, operands[2].length, operands[2].start);
    text_printf(text, "mov.b64 {_, tilecc_high}, tilecc_whole;\n%.*s%s.%.3s%.*s, tilecc_high", guard.length,
                guard.start, adds ? "add" : "mov", type, operands[0].length, operands[0].start);
    if (adds) text_printf(text, ",%.*s", operands[3].length, operands[3].start);
    text_add(text, ";\n}");
}

static size_t word_length(const char *at) {
    return strcspn(at, " \t\r\n;:{}");
}

const char *without_upper_products(Context *context, const char *ptx) {
    if (!strstr(ptx, ".hi.")) return ptx;
    Text text = {.context = context};
    for (const char *at = without_comments(context, ptx); *at;) {
        const char *opcode = at;
        if (*at == '@') {
            opcode += strspn(opcode, "@! \t");
            opcode += word_length(opcode);
            opcode += strspn(opcode, SPACES);
        }
        size_t length = word_length(opcode);
        Span operands[4];
        bool adds = !strncmp(opcode, "mad", 3);
        const char *end = is_upper_product(opcode, length) ? read_operands(opcode + length, operands, 3 + adds) : NULL;
        if (end) {
            add_wide_form(&text, (Span){at, (int)(opcode - at)}, opcode, operands, adds);
        } else {
            end = opcode + length > at ? opcode + length : at + 1;
            text_append(&text, at, (size_t)(end - at));
        }
        at = end;
    }
    return text_string(&text);
}
