// Python's lexical rules: indentation, names, numbers, strings and punctuation.
#include "parse/lexer.h"

#include "base/text.h"
#include "parse/source.h"

#include <stdlib.h>
#include <string.h>

// ---- Names ----

typedef struct Name {
    struct Name *next;
    char text[];
} Name;

const char *names_intern(Context *context, Names *names, const char *text, size_t length) {
    uintptr_t hash = 2166136261U;
    for (size_t i = 0; i < length; i++) hash = (hash ^ (unsigned char)text[i]) * 16777619U;
    const void *key = (const void *)(hash << 4 | 8);
    Name *first = map_get(&names->by_hash, key);
    for (Name *name = first; name; name = name->next)
        if (!strncmp(name->text, text, length) && !name->text[length]) return name->text;
    Name *name = allocate(context, sizeof *name + length + 1);
    name->next = first;
    memcpy(name->text, text, length);
    map_put(context, &names->by_hash, key, name);
    return name->text;
}

static uint32_t peek(const Lexer *lexer) {
    return (unsigned char)*lexer->next;
}

static uint32_t advance(Lexer *lexer) {
    char byte = *lexer->next++;
    lexer->at.line += byte == '\n';
    lexer->at.column = byte == '\n' ? 1 : lexer->at.column + !source_continues(byte);
    return (unsigned char)byte;
}

static bool is_digit(uint32_t character) {
    return character >= '0' && character <= '9';
}

// The characters beyond ASCII that cannot be part of a name. Most come from pasting out of a document.
typedef struct {
    const char *first, *last, *what;
} Stray;

static const Stray *stray_at(const char *text) {
    static const Stray STRAYS[] = {
        {"\u00A0", "\u00A0", "a non-breaking space; use a plain one"},
        {"\u00D7", "\u00D7", "a multiplication sign; use *"},
        {"\u00F7", "\u00F7", "a division sign; use / or //"},
        {"\u2000", "\u200F", "a typographic or invisible space; use a plain one"},
        {"\u2010", "\u2015", "a dash; use -"},
        {"\u2018", "\u201F", "a curly quote; use ' or \""},
        {"\u2212", "\u2212", "a minus sign; use -"},
        {"\u3000", "\u3000", "a full-width space; use a plain one"},
        {"\uFEFF", "\uFEFF", "a byte-order mark; delete it"},
        {"\uFF01", "\uFF20", "a full-width character; use its ASCII form"},
        {"\u00AB", "\u00B4", "a sign that Python lacks"},
        {"\u2016", "\u206F", "a sign that Python lacks"},
        {"\u2190", "\u2BFF", "a sign that Python lacks"},
    };
    for (const Stray *stray = STRAYS; stray < STRAYS + COUNT_OF(STRAYS); stray++)
        if (strncmp(text, stray->first, strlen(stray->first)) >= 0 &&
            strncmp(text, stray->last, strlen(stray->last)) <= 0)
            return stray;
    return NULL;
}

// Any other byte beyond ASCII counts as a letter, but for one that would continue a character where none has begun.
static bool sees_letter(const Lexer *lexer) {
    uint32_t byte = peek(lexer);
    if (byte < 0x80) return byte == '_' || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
    if (source_continues(*lexer->next)) return lexer->at.column > 1 && lexer->next[-1] & 0x80;
    return !stray_at(lexer->next);
}

static bool is_keyword(const char *name) {
    static const char *const KEYWORDS[] = {
        "False", "None",     "True",  "and",    "as",   "assert", "async", "await",  "break",
        "class", "continue", "def",   "del",    "elif", "else",   "for",   "except", "finally",
        "from",  "global",   "if",    "import", "in",   "is",     "not",   "lambda", "nonlocal",
        "or",    "pass",     "raise", "return", "try",  "while",  "with",  "yield",
    };
    for (int i = 0; i < COUNT_OF(KEYWORDS); i++)
        if (*name == *KEYWORDS[i] && !strcmp(name, KEYWORDS[i])) return true;
    return false;
}

// ---- Numbers ----

static int digit_value(char character) {
    int letter = character | 0x20;
    return is_digit((unsigned char)character) ? character - '0'
           : letter >= 'a' && letter <= 'f'   ? letter - 'a' + 10
                                              : 99;
}

// Appends a run of digits without its underscores, and returns how many there were.
static int read_digits(Lexer *lexer, int base, Text *digits) {
    int count = 0;
    for (; digit_value(lexer->next[*lexer->next == '_']) < base; count++) {
        if (*lexer->next == '_') advance(lexer);
        text_append(digits, lexer->next, 1);
        advance(lexer);
    }
    return count;
}

static int64_t read_exponent(Lexer *lexer) {
    bool negative = lexer->next[1] == '-';
    advance(lexer);
    if (!is_digit(peek(lexer))) advance(lexer);
    Text digits = {.context = lexer->context};
    read_digits(lexer, 10, &digits);
    int64_t exponent = 0;
    for (const char *c = text_string(&digits); *c && exponent < INT32_MAX; c++) exponent = exponent * 10 + *c - '0';
    return negative ? -exponent : exponent;
}

static bool starts_exponent(const char *text) {
    return (*text | 0x20) == 'e' && is_digit((unsigned char)text[1 + (text[1] == '+' || text[1] == '-')]);
}

// strtod is given no decimal point, whose spelling depends on the host program's locale.
static void finish_float(Lexer *lexer, Token *token, Text *digits) {
    int64_t exponent = 0;
    if (*lexer->next == '.') {
        advance(lexer);
        if (is_digit(peek(lexer))) exponent = -read_digits(lexer, 10, digits);
    }
    if (starts_exponent(lexer->next)) exponent += read_exponent(lexer);
    text_printf(digits, "e%lld", (long long)exponent);
    token->kind = TOKEN_FLOAT;
    token->real = strtod(digits->data, NULL);
}

static void finish_integer(Lexer *lexer, Token *token, const char *digits, int base) {
    token->kind = TOKEN_INT;
    if (!*digits) fail(lexer->context, token->at, "this number has no digits");
    for (const char *c = digits; *c; c++)
        if (__builtin_mul_overflow(token->integer, (uint64_t)base, &token->integer) ||
            __builtin_add_overflow(token->integer, (uint64_t)digit_value(*c), &token->integer))
            fail(lexer->context, token->at, "this integer does not fit in 64 bits");
    if (base == 10 && *digits == '0' && token->integer)
        fail(lexer->context, token->at, "a decimal integer cannot start with 0; write 0o for octal");
}

static void read_number(Lexer *lexer, Token *token) {
    int letter = *lexer->next == '0' ? lexer->next[1] | 0x20 : 0;
    int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    for (int i = 0; i < 2 && base != 10; i++) advance(lexer);
    Text digits = {.context = lexer->context};
    read_digits(lexer, base, &digits);
    if (base == 10 && (*lexer->next == '.' || starts_exponent(lexer->next)))
        finish_float(lexer, token, &digits);
    else
        finish_integer(lexer, token, text_string(&digits), base);
    if (sees_letter(lexer) || is_digit(peek(lexer))) fail(lexer->context, token->at, "this is not a valid number");
}

// ---- Strings ----

static uint32_t read_code(Lexer *lexer, Position at, int base, int least, int most) {
    uint32_t code = 0;
    int count = 0;
    for (; count < most && digit_value(*lexer->next) < base; count++)
        code = code * (uint32_t)base + (uint32_t)digit_value((char)advance(lexer));
    if (count < least || !code || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
        fail(lexer->context, at, "this escape names no character that a string may hold");
    return code;
}

static void append_utf8(Text *text, uint32_t code) {
    char bytes[4];
    int count = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (int i = count - 1; i > 0; i--, code >>= 6) bytes[i] = (char)(0x80 | (code & 0x3F));
    bytes[0] = (char)(count == 1 ? code : 0xF00U >> count | code);
    text_append(text, bytes, (size_t)count);
}

// The code point that a backslash and what follows it stand for. 0 for nothing.
static uint32_t read_escape(Lexer *lexer, Position at) {
    static const char LETTERS[] = "\n\\'\"abfnrtv", MEANINGS[] = "\0\\'\"\a\b\f\n\r\t\v";
    char letter = *lexer->next;
    if (digit_value(letter) < 8) return read_code(lexer, at, 8, 1, 3);
    const char *known = strchr(LETTERS, letter);
    int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (!known && !digits) return '\\';
    advance(lexer);
    return known ? (uint32_t)MEANINGS[known - LETTERS] : read_code(lexer, at, 16, digits, digits);
}

static void read_string(Lexer *lexer, Token *token, const char *prefix) {
    const char *quotes = lexer->next;
    size_t quote_count = quotes[1] == quotes[0] && quotes[2] == quotes[0] ? 3 : 1;
    for (size_t i = 0; i < quote_count; i++) advance(lexer);
    Text text = {.context = lexer->context};
    while (strncmp(lexer->next, quotes, quote_count) != 0) {
        if (!*lexer->next || (*lexer->next == '\n' && quote_count == 1))
            fail(lexer->context, token->at, "this string is never closed");
        Position at = lexer->at;
        const char *start = lexer->next;
        bool escapes = advance(lexer) == '\\', is_raw = strpbrk(prefix, "rR");
        if (escapes && is_raw) advance(lexer);
        if (!escapes || is_raw) text_append(&text, start, (size_t)(lexer->next - start));
        uint32_t code = escapes && !is_raw ? read_escape(lexer, at) : 0;
        if (code) append_utf8(&text, code);
    }
    for (size_t i = 0; i < quote_count; i++) advance(lexer);
    token->kind = strpbrk(prefix, "fF") ? TOKEN_FORMAT_STRING : TOKEN_STRING;
    token->text = text_string(&text);
}

static bool is_quote(char character) {
    return character == '"' || character == '\'';
}

static void read_word(Lexer *lexer, Token *token) {
    const char *start = lexer->next;
    while (sees_letter(lexer) || is_digit(peek(lexer))) advance(lexer);
    size_t length = (size_t)(lexer->next - start);
    token->text = names_intern(lexer->context, lexer->names, start, length);
    token->kind = is_keyword(token->text) ? TOKEN_SYMBOL : TOKEN_NAME;
    if (is_quote(*lexer->next) && length <= 2 && strspn(token->text, "rRuUbBfF") == length)
        read_string(lexer, token, token->text);
}

// ---- Punctuation ----

static _Noreturn void refuse_character(Lexer *lexer) {
    uint32_t byte = peek(lexer);
    const Stray *stray = stray_at(lexer->next);
    if (stray) fail(lexer->context, lexer->at, "'%.*s' is %s", (int)strlen(stray->first), lexer->next, stray->what);
    if (byte == '\\') fail(lexer->context, lexer->at, "nothing may follow the \\ that continues a line");
    if (byte > ' ' && byte < 0x7F) fail(lexer->context, lexer->at, "unexpected character '%c'", (int)byte);
    fail(lexer->context, lexer->at, "the byte 0x%02X is %s", byte,
         byte < 0x80 ? "a control character" : "neither ASCII nor UTF-8; it may be a curly quote, a dash or a space");
}

static void match_brackets(Lexer *lexer, const Token *token) {
    static const char OPENING[] = "([{", CLOSING[] = ")]}";
    const char *closing = strchr(CLOSING, *token->text);
    if (strchr(OPENING, *token->text)) {
        if (lexer->bracket_count == NESTING_LIMIT)
            fail(lexer->context, token->at, "brackets are nested deeper than the limit of %d", NESTING_LIMIT);
        lexer->brackets[lexer->bracket_count++] = *token;
    } else if (closing) {
        if (!lexer->bracket_count) fail(lexer->context, token->at, "this '%s' closes nothing", token->text);
        const Token *open = &lexer->brackets[--lexer->bracket_count];
        if (*open->text != OPENING[closing - CLOSING])
            fail(lexer->context, token->at, "this '%s' does not match the '%s' on line %d", token->text, open->text,
                 open->at.line);
    }
}

static void read_punctuation(Lexer *lexer, Token *token) {
    static const char LONGEST_FIRST[][4] = {
        "**=", "//=", ">>=", "<<=", "...", "**", "//", ">>", "<<", "<=", ">=", "==", "!=", "->", ":=", "+=",
        "-=",  "*=",  "/=",  "%=",  "&=",  "|=", "^=", "(",  ")",  "[",  "]",  "{",  "}",  ",",  ":",  ".",
        ";",   "=",   "+",   "-",   "*",   "/",  "%",  "&",  "|",  "^",  "~",  "<",  ">",  "@",
    };
    for (int i = 0; i < COUNT_OF(LONGEST_FIRST); i++) {
        const char *text = LONGEST_FIRST[i];
        if (*text != *lexer->next || strncmp(lexer->next, text, strlen(text)) != 0) continue;
        for (const char *c = text; *c; c++) advance(lexer);
        token->kind = TOKEN_SYMBOL;
        token->text = text;
        match_brackets(lexer, token);
        return;
    }
    refuse_character(lexer);
}

// ---- Lines ----

static void skip_comment(Lexer *lexer) {
    if (*lexer->next != '#') return;
    while (*lexer->next != '\n') advance(lexer);
}

// Moves to the first token of the next line that has one.
static Indent measure_indent(Lexer *lexer) {
    for (;;) {
        Indent indent = {0};
        while (*lexer->next == ' ' || *lexer->next == '\t' || *lexer->next == '\f') {
            uint32_t blank = advance(lexer);
            indent = blank == '\f'
                         ? (Indent){0}
                         : (Indent){blank == '\t' ? (indent.wide | 7) + 1 : indent.wide + 1, indent.narrow + 1};
        }
        skip_comment(lexer);
        if (*lexer->next != '\n') return indent;
        advance(lexer);
    }
}

// Returns whether the line opens a block, and counts those that it closes.
static bool start_line(Lexer *lexer) {
    Indent indent = measure_indent(lexer), *open = &lexer->indents[lexer->indent_count];
    bool deeper = indent.wide > open->wide;
    for (; indent.wide < open->wide; open--, lexer->indent_count--) lexer->dedents++;
    if (deeper ? indent.narrow <= open->narrow : indent.wide == open->wide && indent.narrow != open->narrow)
        fail(lexer->context, lexer->at, "the indentation mixes tabs and spaces, so its depth is unclear");
    if (!deeper && indent.wide != open->wide)
        fail(lexer->context, lexer->at, "this line's indentation matches no enclosing block%s",
             indent.wide - indent.narrow != open[1].wide - open[1].narrow ? "; are tabs and spaces mixed?" : "");
    if (deeper && lexer->indent_count == NESTING_LIMIT)
        fail(lexer->context, lexer->at, "blocks are nested deeper than the limit of %d", NESTING_LIMIT);
    if (deeper) lexer->indents[++lexer->indent_count] = indent;
    lexer->within_line = *lexer->next != '\0';
    return deeper;
}

static void skip_blanks(Lexer *lexer) {
    for (;;) {
        skip_comment(lexer);
        char next = *lexer->next;
        if (next == '\\' && lexer->next[1 + strspn(lexer->next + 1, " \t")] == '\n') {
            while (advance(lexer) != '\n') continue;
        } else if (next == ' ' || next == '\t' || next == '\f' || (next == '\n' && lexer->bracket_count)) {
            advance(lexer);
        } else {
            return;
        }
    }
}

static void read_line_end(Lexer *lexer, Token *token) {
    if (lexer->bracket_count) {
        const Token *open = &lexer->brackets[lexer->bracket_count - 1];
        fail(lexer->context, open->at, "this '%s' is never closed", open->text);
    }
    token->kind = lexer->within_line ? TOKEN_NEWLINE : TOKEN_END;
    lexer->within_line = false;
    if (*lexer->next) advance(lexer);
}

Token lexer_next(Lexer *lexer) {
    if (!lexer->within_line && !lexer->dedents && start_line(lexer))
        return (Token){.kind = TOKEN_INDENT, .at = lexer->at};
    if (lexer->dedents) {
        lexer->dedents--;
        return (Token){.kind = TOKEN_DEDENT, .at = lexer->at};
    }
    skip_blanks(lexer);
    Token token = {.at = lexer->at};
    uint32_t first = peek(lexer);
    if (!first || first == '\n')
        read_line_end(lexer, &token);
    else if (is_digit(first) || (first == '.' && is_digit((unsigned char)lexer->next[1])))
        read_number(lexer, &token);
    else if (sees_letter(lexer))
        read_word(lexer, &token);
    else if (is_quote(*lexer->next))
        read_string(lexer, &token, "");
    else
        read_punctuation(lexer, &token);
    return token;
}
