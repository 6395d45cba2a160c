// Errors and warnings, and the words that they use for values.
#include "ir/print.h"
#include "language/builder.h"

#include <ctype.h>
#include <inttypes.h>

enum { MAX_WARNINGS = 100, MAX_WORD = 63 };

static const char *compose(Builder *b, const char *format, va_list arguments) {
    Text text = {.context = &b->context};
    if (b->row) text_printf(&text, "%s%s: ", b->row->name[0] == '.' ? "" : "T.", b->row->name);
    text_vprintf(&text, format, arguments);
    return text_string(&text);
}

void builder_refuse(Builder *b, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *message = compose(b, format, arguments);
    va_end(arguments);
    fail(&b->context, b->at, "%s", message);
}

void builder_warn(Builder *b, const char *format, ...) {
    if (b->warnings.count == MAX_WARNINGS) return;
    vec_each (warning, b->warnings)
        if (warning->at.file == b->at.file && warning->at.line == b->at.line) return;
    va_list arguments;
    va_start(arguments, format);
    const char *message = compose(b, format, arguments);
    va_end(arguments);
    vec_push(&b->context, &b->warnings, (Warning){b->at, message});
}

const char *describe_extents(Builder *b, int rank, Expr *const *extents) {
    Text text = {.context = &b->context};
    for (int d = 0; d < rank; d++) {
        if (d) text_add(&text, " x ");
        text_add(&text, expr_text(&b->ir, extents[d]));
    }
    return text_string(&text);
}

const char *describe_buffer(Builder *b, const Buffer *buffer) {
    static const char *const NOUNS[] = {[SPACE_GLOBAL] = "tensor",
                                        [SPACE_SHARED] = "shared buffer",
                                        [SPACE_FRAGMENT] = "fragment",
                                        [SPACE_LOCAL] = "local buffer",
                                        [SPACE_TMEM] = "tensor-memory buffer"};
    if (buffer->arrivals) return format_string(&b->context, "the barrier '%s'", buffer->name);
    return format_string(&b->context, "the %s '%s' (%s, %s)", buffer->partial ? "reducer" : NOUNS[buffer->space],
                         buffer->name, dtype_name(buffer->type), describe_extents(b, buffer->rank, buffer->shape));
}

static const char *describe_scalar(Builder *b, const Value *value) {
    if (value->kind == TILECC_VARIABLE || value->assignable)
        return format_string(&b->context, "the variable '%s'", value->place->buffer->name);
    const char *type = dtype_name(value->expr->type), *when = expr_is_const(value->expr) ? "constant" : "run-time";
    const char *name = value->name ? value->name : tilecc_as_string(value);
    if (name) return format_string(&b->context, "the %s %s value '%s'", when, type, name);
    if (value->place) return format_string(&b->context, "an element of %s", describe_buffer(b, value->place->buffer));
    return format_string(&b->context, "a %s %s value", when, type);
}

const char *describe_value(Builder *b, const Value *value) {
    Context *context = &b->context;
    switch (value->kind) {
    case TILECC_NONE: return "None";
    case TILECC_BOOL: return value->integer ? "True" : "False";
    case TILECC_INT: return format_string(context, "the integer %" PRId64, value->integer);
    case TILECC_FLOAT: return format_string(context, "the float %g", value->real);
    case TILECC_STRING: return format_string(context, "the string \"%.80s\"", value->text);
    case TILECC_DTYPE: return format_string(context, "the dtype %s", tilecc_as_string(value));
    case TILECC_TUPLE: return format_string(context, "a tuple of %d", value->count);
    case TILECC_DICT: return "a dict";
    case TILECC_SLICE: return "a slice";
    case TILECC_EXPRESSION:
    case TILECC_VARIABLE: return describe_scalar(b, value);
    case TILECC_BUFFER: return describe_buffer(b, value->buffer);
    case TILECC_REGION:
        return format_string(context, "a slice of %s", describe_buffer(b, value->window->region.buffer));
    case TILECC_TENSOR_TYPE: return "a tensor type";
    case TILECC_LAYOUT: return "a layout";
    case TILECC_MESH: return "a mesh";
    case TILECC_MESH_AXIS: return format_string(context, "the mesh axis '%s'", value->axis->name);
    case TILECC_LOOP: return format_string(context, "the loop T.%s(...)", value->deferred->row->name);
    case TILECC_FRAME: return "the head of a `with` block";
    case TILECC_OPERATION:
        if (!value->row) return "a function";
        return format_string(context, "%s%s", value->self ? "the method " : "the operation T.", value->row->name);
    case TILECC_OBJECT: break;
    }
    return value->scheduler ? "a tile scheduler" : "an object";
}

// Insertions, deletions and changes, whatever the case of the letters.
static int edit_distance(const char *x, int x_length, const char *y, int y_length) {
    int row[MAX_WORD + 1];
    for (int j = 0; j <= y_length; j++) row[j] = j;
    for (int i = 1; i <= x_length; i++) {
        int diagonal = row[0];
        row[0] = i;
        for (int j = 1; j <= y_length; j++) {
            int changed = diagonal + (tolower((unsigned char)x[i - 1]) != tolower((unsigned char)y[j - 1]));
            diagonal = row[j];
            row[j] = (int)min64(changed, min64(row[j], row[j - 1]) + 1);
        }
    }
    return row[y_length];
}

void speller_offer(Speller *speller, const char *candidate, size_t length) {
    size_t typed = strlen(speller->word);
    if (typed > MAX_WORD || length > MAX_WORD) return;
    int distance = edit_distance(speller->word, (int)typed, candidate, (int)length);
    if (distance > (typed < 4 ? 1 : typed < 12 ? 2 : 3) || (speller->best && distance >= speller->distance)) return;
    *speller = (Speller){speller->word, candidate, (int)length, distance};
}

const char *speller_advice(Builder *b, const Speller *speller) {
    return speller->best ? format_string(&b->context, "; did you mean '%.*s'?", speller->length, speller->best) : "";
}
