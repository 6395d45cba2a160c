// Cuts PTX text into tokens.
#include "sim/read/token.h"

#include "base/text.h"
#include "base/vec.h"
#include "sim/number.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum { NAME_BUCKETS = 1 << 13 };

typedef struct {
    Context *context;
    const char *at;
    int line;
    Name **names;
    Vec(PtxToken) tokens;
} Scanner;

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_word_character(char c) {
    return ((c | 32) >= 'a' && (c | 32) <= 'z') || is_digit(c) || c == '_' || c == '$' || c == '%';
}

static Name *intern(Scanner *scanner, const char *text, size_t length) {
    uint32_t hash = 0;
    for (size_t i = 0; i < length; i++) hash = hash * 31 + (unsigned char)text[i];
    Name **bucket = &scanner->names[hash % NAME_BUCKETS];
    for (Name *name = *bucket; name; name = name->next)
        if (!strncmp(name->text, text, length) && !name->text[length]) return name;

    Name *name = NEW(scanner->context, Name);
    name->text = memcpy(allocate(scanner->context, length + 1), text, length);
    name->next = *bucket;
    *bucket = name;
    size_t stem = length;
    while (stem > 0 && is_digit(text[stem - 1])) stem--;
    if (stem > 0 && stem < length && length - stem < 10) {
        name->stem = intern(scanner, text, stem);
        name->index = (uint32_t)strtoul(name->text + stem, NULL, 10);
    }
    return name;
}

static void push_name(Scanner *scanner, int kind, const char *start, const char *end) {
    vec_push(scanner->context, &scanner->tokens,
             (PtxToken){kind, scanner->line, .name = intern(scanner, start, (size_t)(end - start))});
}

static void scan_word(Scanner *scanner) {
    const char *start = scanner->at, *end = start + 1;
    bool directive = *start == '.';
    for (;; end++) {
        if (end[0] == ':' && end[1] == ':')
            end++;
        else if (!is_word_character(*end) && (directive || *end != '.'))
            break;
    }
    push_name(scanner, directive ? TOKEN_DIRECTIVE : TOKEN_WORD, start, end);
    scanner->at = end;
}

// Not strtod, which follows the process's locale.
static const char *scan_decimal(const char *at, uint64_t *bits) {
    char digits[96];
    int count = 0;
    long exponent = 0;
    for (bool fraction = false; is_digit(*at) || (*at == '.' && !fraction); at++) {
        if (*at == '.')
            fraction = true;
        else if (count < 64)
            digits[count++] = *at, exponent -= fraction;
        else
            exponent += !fraction;
    }
    if ((*at | 32) == 'e') exponent += strtol(at + 1, (char **)&at, 10) % 100000;
    snprintf(digits + count, sizeof digits - (size_t)count, "e%ld", exponent);
    *bits = double_bits(strtod(digits, NULL));
    return at;
}

static void scan_number(Scanner *scanner) {
    const char *start = scanner->at;
    PtxToken token = {TOKEN_INTEGER, scanner->line, .bits = 0};
    char prefix = (char)(start[0] == '0' ? start[1] | 32 : 0), *end;
    if (prefix == 'f' || prefix == 'd' || prefix == 'b') {
        token.kind = prefix == 'f' ? TOKEN_SINGLE : prefix == 'd' ? TOKEN_DOUBLE : TOKEN_INTEGER;
        token.bits = strtoull(start + 2, &end, prefix == 'b' ? 2 : 16);
    } else {
        token.bits = strtoull(start, &end, 0);
    }
    scanner->at = end + (*end == 'U');
    if (token.kind == TOKEN_INTEGER && (*end == '.' || (*end | 32) == 'e')) {
        token.kind = TOKEN_DOUBLE;
        scanner->at = scan_decimal(start, &token.bits);
    }
    vec_push(scanner->context, &scanner->tokens, token);
}

static void scan_line_comment(Scanner *scanner) {
    static const char LINE[] = "// tilecc.buffer ", NOTE[] = "// buffer ", PLACEHOLDER[] = "// placeholder",
                      INDEX[] = "// tilecc.index.";
    const char *start = scanner->at, *end = start + strcspn(start, "\r\n");
    const PtxToken *last = scanner->tokens.count ? &vec_last(scanner->tokens) : NULL;
    bool ends_instruction = last && last->kind == ';' && last->line == scanner->line;
    if (!strncmp(start, INDEX, sizeof INDEX - 1))
        end = start + strlen("//"); // the rest is read as an instruction
    else if (!strncmp(start, LINE, sizeof LINE - 1))
        push_name(scanner, TOKEN_BUFFER_LINE, start + sizeof LINE - 1, end);
    else if (!strncmp(start, NOTE, sizeof NOTE - 1) && ends_instruction)
        push_name(scanner, TOKEN_BUFFER_NOTE, start + sizeof NOTE - 1, end);
    else if (end - start == sizeof PLACEHOLDER - 1 && !memcmp(start, PLACEHOLDER, sizeof PLACEHOLDER - 1) &&
             ends_instruction)
        push_name(scanner, TOKEN_PLACEHOLDER, start, end);
    scanner->at = end;
}

static const char *find_close(Scanner *scanner, const char *from, const char *close) {
    const char *end = strstr(from, close);
    if (!end) fail(scanner->context, (Position){"ptx", scanner->line, 0}, "the closing %s is missing", close);
    for (; from < end; from++) scanner->line += *from == '\n';
    scanner->at = end + strlen(close);
    return end;
}

const PtxToken *sim_tokenize(Context *context, const char *text) {
    Scanner scanner = {context, text, 1, NEW_ARRAY(context, Name *, NAME_BUCKETS), {0}};
    while (*scanner.at) {
        const char *at = scanner.at;
        if (isspace((unsigned char)*at))
            scanner.line += *scanner.at++ == '\n';
        else if (is_digit(*at))
            scan_number(&scanner);
        else if (is_word_character(*at) || *at == '.')
            scan_word(&scanner);
        else if (at[0] == '/' && at[1] == '/')
            scan_line_comment(&scanner);
        else if (at[0] == '/' && at[1] == '*')
            find_close(&scanner, at + 2, "*/");
        else if (*at == '"')
            push_name(&scanner, TOKEN_STRING, at + 1, find_close(&scanner, at + 1, "\""));
        else
            vec_push(context, &scanner.tokens, (PtxToken){(unsigned char)*scanner.at++, scanner.line, .bits = 0});
    }
    vec_push(context, &scanner.tokens, (PtxToken){TOKEN_END, scanner.line, .bits = 0});
    return scanner.tokens.items;
}

void sim_syntax_error(const Cursor *cursor, const char *format, ...) {
    Text text = {.context = cursor->context};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    fail(cursor->context, (Position){"ptx", cursor->at->line, 0}, "%s", text_string(&text));
}

bool sim_accept(Cursor *cursor, int kind) {
    if (cursor->at->kind != kind) return false;
    cursor->at++;
    return true;
}

bool sim_accept_directive(Cursor *cursor, const char *directive) {
    return cursor->at->kind == TOKEN_DIRECTIVE && !strcmp(cursor->at->name->text, directive) &&
           sim_accept(cursor, TOKEN_DIRECTIVE);
}

const PtxToken *sim_expect(Cursor *cursor, int kind) {
    if (sim_accept(cursor, kind)) return cursor->at - 1;
    if (kind < TOKEN_END) sim_syntax_error(cursor, "expected '%c'", kind);
    sim_syntax_error(cursor, "expected %s",
                     kind == TOKEN_INTEGER  ? "an integer"
                     : kind == TOKEN_STRING ? "a string"
                                            : "a name");
}

uint32_t sim_expect_count(Cursor *cursor) {
    uint64_t count = sim_expect(cursor, TOKEN_INTEGER)->bits;
    if (count > INT32_MAX) sim_syntax_error(cursor, "%llu is too large", (unsigned long long)count);
    return (uint32_t)count;
}

void sim_skip_line(Cursor *cursor) {
    int line = cursor->at[-1].line;
    while (cursor->at->line == line && cursor->at->kind != TOKEN_END) cursor->at++;
}

void sim_skip_brackets(Cursor *cursor, int open, int close) {
    sim_expect(cursor, open);
    for (int depth = 1; depth > 0; cursor->at++) {
        if (cursor->at->kind == TOKEN_END) sim_expect(cursor, close);
        depth += (cursor->at->kind == open) - (cursor->at->kind == close);
    }
}
