// The spelling of registers, constants, labels and source positions. It avoids printf, which would take most of the
// time.
#include "ptx/writer.h"

#include <string.h>

static const struct {
    const char *prefix, *type;
} BANKS[BANK_COUNT] = {[BANK_PREDICATE] = {"%p", ".pred"},
                       [BANK_16] = {"%h", ".b16"},
                       [BANK_32] = {"%r", ".b32"},
                       [BANK_64] = {"%d", ".b64"}};

const char *bank_prefix(Bank bank) {
    return BANKS[bank].prefix;
}

const char *bank_type(Bank bank) {
    return BANKS[bank].type;
}

void put(Writer *writer, const char *string) {
    text_add(&writer->code, string);
}

static void put_digits(Writer *writer, const char *prefix, uint64_t value, unsigned base, int least_digits) {
    char digits[32], *end = digits + sizeof digits, *start = end;
    for (; value || end - start < least_digits; value = base == 10 ? value / 10 : value / 16)
        *--start = "0123456789ABCDEF"[base == 10 ? value % 10 : value % 16];
    for (size_t i = strlen(prefix); i > 0; i--) *--start = prefix[i - 1];
    text_append(&writer->code, start, (size_t)(end - start));
}

void put_number(Writer *writer, int64_t number) {
    if (number == INT64_MIN)
        put(writer, "0x8000000000000000");
    else
        put_digits(writer, number < 0 ? "-" : "", (uint64_t)(number < 0 ? -number : number), 10, 1);
}

static void put_constant(Writer *writer, const Expr *constant) {
    if (!dtype_is_float(constant->type)) {
        put_number(writer, constant->value.integer);
        return;
    }
    int bits = dtype_bits(constant->type);
    const char *prefix = bits == 64 ? "0d" : bits == 32 ? "0f" : "0x";
    put_digits(writer, prefix, scalar_to_bits(constant->type, constant->value), 16, bits / 4);
}

void put_value(Writer *writer, Value value) {
    if (value.bank)
        put_digits(writer, BANKS[value.bank].prefix, (uint64_t)value.number, 10, 1);
    else
        put_constant(writer, value.constant);
}

static int file_number(Writer *writer, const char *file) {
    Shared *shared = writer->shared;
    for (int i = 0; i < shared->files.count; i++)
        if (shared->files.items[i] == file || !strcmp(shared->files.items[i], file)) return i + 1;
    vec_push(writer->ir->context, &shared->files, file);
    return shared->files.count;
}

void begin_line(Writer *writer) {
    Position at = writer->at;
    if (at.file && at.line > 0 && (at.line != writer->located.line || at.file != writer->located.file)) {
        put_digits(writer, "\t.loc ", (uint64_t)file_number(writer, at.file), 10, 1);
        put_digits(writer, " ", (uint64_t)at.line, 10, 1);
        put_digits(writer, " ", (uint64_t)at.column, 10, 1);
        put(writer, "\n");
        writer->located = at;
    }
    text_append(&writer->code, "\t", 1);
}

void put_pattern_piece(Writer *writer, const char *start, size_t length, const char *line_end) {
    for (const char *newline; (newline = memchr(start, '\n', length));) {
        text_append(&writer->code, start, (size_t)(newline - start));
        if (line_end && writer->code.data[writer->code.length - 1] == ';') put(writer, line_end);
        put(writer, "\n\t");
        length -= (size_t)(newline + 1 - start);
        start = newline + 1;
    }
    text_append(&writer->code, start, length);
}

void put_label(Writer *writer, int label) {
    put_digits(writer, "$L", (uint64_t)label, 10, 1);
    put(writer, ":\n");
}

void put_branch(Writer *writer, const Value *condition, bool wanted, int label) {
    begin_line(writer);
    if (condition) {
        put(writer, wanted ? "@" : "@!");
        put_value(writer, *condition);
        put(writer, " ");
    }
    put_digits(writer, "bra $L", (uint64_t)label, 10, 1);
    put(writer, ";\n");
}

void put_move(Writer *writer, Value target, Value source) {
    if (target.bank == source.bank && target.number == source.number) return;
    begin_line(writer);
    put(writer, "mov");
    put(writer, BANKS[target.bank].type);
    put(writer, " ");
    put_value(writer, target);
    put(writer, ", ");
    put_value(writer, source);
    put(writer, ";\n");
}

void add_escaped(Text *text, const char *string) {
    for (const unsigned char *byte = (const unsigned char *)string; *byte; byte++) {
        if (*byte < ' ' || *byte > '~' || *byte == '"' || *byte == '\\' || *byte == '*')
            text_printf(text, "\\%03o", *byte);
        else
            text_append(text, (const char *)byte, 1);
    }
}
