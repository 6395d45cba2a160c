// The builder: makes one function of the tile language, a step at a time, as a front end walks or runs its source.
//
// The builder gives the language its meaning: it promotes types, folds constants and checks every operation. A front
// end keeps only the table from names to values. For `for i in T.serial(8): A[i] = i * 2` it calls
//
//     loop = tilecc_call(b, tilecc_lookup(b, "serial"), (tilecc_value *[]){tilecc_int(b, 8)}, NULL, 1);
//     i = tilecc_bind(b, "i", tilecc_begin_for(b, loop), NULL);
//     tilecc_store(b, A, i, tilecc_binary(b, TILECC_MULTIPLY, i, tilecc_int(b, 2)));
//     tilecc_end(b);
//
// Values belong to their builder and live as long as it does. Strings and arrays passed in are copied. A call that
// fails returns NULL or false, and tilecc_builder_last_error says why; given a NULL value, a call fails and leaves the
// error as it was, so calls nest. One thread at a time may use a builder, until it is finished.
//
// Values made outside any function, such as `T.dynamic("M")`, `T.ceildiv(M, 64)`, `T.Mesh(...)`, `T.Layout(...)` and
// `T.Tensor(...)`, are the front end's to keep, as the calls that made them, and to replay into each builder that
// uses them. Symbols of one name are one symbol, and meshes with the same axes are one mesh, so replaying twice does no
// harm. An empty builder is cheap: make such a call at once in a throwaway one to check it or fold it to a number.
#ifndef TILECC_BUILDER_H
#define TILECC_BUILDER_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct tilecc_builder tilecc_builder;
typedef struct tilecc_value tilecc_value;
typedef struct tilecc_local tilecc_local;

// ---- The builder ----

typedef struct {
    const char *file; // NULL, and line 0, if no position was set
    int line, column;
    const char *message;
    bool out_of_memory;
} tilecc_builder_message;

// NULL if there is no memory. It has one reference; each retain adds one, and the last free releases it.
tilecc_builder *tilecc_builder_new(const char *function_name);
void tilecc_builder_retain(tilecc_builder *builder);
void tilecc_builder_free(tilecc_builder *builder);

// The source position of the calls that follow. Lines and columns count from 1; a column of 0 is unknown. The first
// position set is the function's own.
void tilecc_builder_at(tilecc_builder *builder, const char *file, int line, int column);

// Valid until the next call that fails. The builder stays usable after an error.
tilecc_builder_message tilecc_builder_last_error(const tilecc_builder *builder);

// The warnings so far, counted from 0. False past the last.
bool tilecc_builder_warning(const tilecc_builder *builder, int index, tilecc_builder_message *warning);

// Checks the whole function. From here on it never changes, and any number of threads may compile it at once.
bool tilecc_builder_finish(tilecc_builder *builder);

// ---- The names under `T.` ----

typedef enum {
    TILECC_NAME_DTYPE,     // callable too: T.float32(x) casts
    TILECC_NAME_CONSTANT,  // looks up as a string, such as "GemmWarpPolicy.FullRow"
    TILECC_NAME_PURE,      // a call only makes a value, so it may be made anywhere, and replayed
    TILECC_NAME_STATEMENT, // a call adds to the function, or depends on where in it the call is made
} tilecc_name_kind;

// Counts from 0, and gives NULL past the last. Names that begin with "layout." are those of `tilelang.layout`.
// `prim_func`, `macro` and `const` stage a program rather than describe it, and are left to the front ends.
const char *tilecc_name(int index, tilecc_name_kind *kind);

// What the manual says of a name, in Markdown. The strings last for ever.
typedef struct {
    const char *section, *introduction;
    const char *signature; // such as "buffer out dim=-1 batch?", where `?` marks an optional parameter; or NULL
    const char *result;    // "none", "any", "int", "scalar", "buffer", "layout", "type", "loop" or "frame"
    const char *meaning;
    bool shares_meaning; // with the name before
} tilecc_name_help;

bool tilecc_describe_name(int index, tilecc_name_help *help); // false past the last

// What a parameter of that name takes: "any", "int", "flag", "text", "scalar", "dtype", "tile", "layout" or "function".
// NULL if there is none. Its meaning is NULL where the operation's own says enough.
const char *tilecc_describe_keyword(const char *keyword, const char **meaning);

// The value of `T.name`. Also takes what comes before a dot, "GemmWarpPolicy" or "layout", for tilecc_attribute.
tilecc_value *tilecc_lookup(tilecc_builder *builder, const char *name);

// ---- Making values ----

tilecc_value *tilecc_none(tilecc_builder *builder);
tilecc_value *tilecc_bool(tilecc_builder *builder, bool value);
tilecc_value *tilecc_int(tilecc_builder *builder, int64_t value);
tilecc_value *tilecc_unsigned(tilecc_builder *builder, uint64_t value); // a uint64 constant if it passes INT64_MAX
tilecc_value *tilecc_float(tilecc_builder *builder, double value);
tilecc_value *tilecc_string(tilecc_builder *builder, const char *value); // serves as a dtype wherever one is wanted
tilecc_value *tilecc_tuple(tilecc_builder *builder, tilecc_value *const *items, int count); // lists too
tilecc_value *tilecc_dict(tilecc_builder *builder, tilecc_value *const *keys, tilecc_value *const *values, int count);
tilecc_value *tilecc_slice(tilecc_builder *builder, tilecc_value *start, tilecc_value *stop, tilecc_value *step);

// A function of the front end's, such as a layout's formula. The builder calls it during the tilecc_call that it is
// passed to, never later, on symbolic indices. It may use the builder, and returns NULL to fail that call: with the
// builder's latest error if it caused one. `arity` is its number of parameters, or -1 if unknown.
typedef tilecc_value *tilecc_callback(void *user, tilecc_value *const *arguments, int count);
tilecc_value *tilecc_lambda(tilecc_builder *builder, tilecc_callback *callback, void *user, int arity);

// ---- Looking at values ----

typedef enum {
    // Plain values, known while building. They follow Python's rules.
    TILECC_NONE,
    TILECC_BOOL,
    TILECC_INT,
    TILECC_FLOAT,
    TILECC_STRING,
    TILECC_DTYPE,
    TILECC_TUPLE,
    TILECC_DICT,
    TILECC_SLICE,
    // The rest.
    TILECC_EXPRESSION, // a typed scalar; `A[i, j]` is one, and also names that element
    TILECC_VARIABLE,   // a scalar that can be assigned: from T.alloc_var or tilecc_reference
    TILECC_BUFFER,
    TILECC_REGION,
    TILECC_TENSOR_TYPE, // T.Tensor(...)
    TILECC_LAYOUT,
    TILECC_MESH,
    TILECC_MESH_AXIS, // also this worker's coordinate
    TILECC_LOOP,      // for tilecc_begin_for
    TILECC_FRAME,     // for tilecc_begin_with
    TILECC_OPERATION, // a name from the table, a method or a lambda
    TILECC_OBJECT,    // anything else that has attributes
} tilecc_kind;

tilecc_kind tilecc_kind_of(const tilecc_value *value);

// These two take plain numbers and bools and constant expressions. False, with no error, for anything else.
bool tilecc_as_int(const tilecc_value *value, int64_t *result);
bool tilecc_as_float(const tilecc_value *value, double *result);

// A string's text; the name of a dtype, a buffer, an operation, or an expression that is a lone symbol; else NULL.
const char *tilecc_as_string(const tilecc_value *value);

// A tuple's items, a dict's keys and values in turn, or a slice's three parts. The length of anything else is -1.
int tilecc_length(const tilecc_value *value);
tilecc_value *tilecc_item(const tilecc_value *value, int index);

// A buffer's or a scalar's place among the parameters that callers see, T.empty's included, or -1.
int tilecc_parameter_index(const tilecc_builder *builder, const tilecc_value *value);

// A few words for messages, such as "the shared buffer 'a' (float16, 64 x 32)".
const char *tilecc_describe(tilecc_builder *builder, const tilecc_value *value);

// What `if value:` would do: known for plain values, constants and buffers. Also RUN_TIME for NULL.
typedef enum { TILECC_FALSE, TILECC_TRUE, TILECC_RUN_TIME } tilecc_truth;
tilecc_truth tilecc_truth_of(const tilecc_value *value);

// ---- Expressions ----

typedef enum {
    TILECC_ADD,
    TILECC_SUBTRACT,
    TILECC_MULTIPLY,
    TILECC_DIVIDE,
    TILECC_FLOOR_DIVIDE,
    TILECC_MODULO,
    TILECC_POWER,
    TILECC_SHIFT_LEFT,
    TILECC_SHIFT_RIGHT,
    TILECC_BIT_AND,
    TILECC_BIT_OR,
    TILECC_BIT_XOR,
    TILECC_EQUAL,
    TILECC_NOT_EQUAL,
    TILECC_LESS,
    TILECC_LESS_EQUAL,
    TILECC_GREATER,
    TILECC_GREATER_EQUAL,
    TILECC_AND, // `and`, `or`: ask tilecc_truth_of the left side first, and evaluate the right only if it matters
    TILECC_OR,
    TILECC_IS, // always gives a plain bool
    TILECC_IN,
} tilecc_binary_operator;

typedef enum { TILECC_NEGATE, TILECC_PLUS, TILECC_INVERT, TILECC_NOT } tilecc_unary_operator;

// On plain values these give what Python gives, or an error where an integer would pass 64 bits.
tilecc_value *tilecc_binary(tilecc_builder *builder, tilecc_binary_operator op, tilecc_value *x, tilecc_value *y);
tilecc_value *tilecc_unary(tilecc_builder *builder, tilecc_unary_operator op, tilecc_value *x);
tilecc_value *tilecc_select(tilecc_builder *builder, tilecc_value *condition, tilecc_value *x, tilecc_value *y);

// Brackets an operand that a run-time `and`, `or` or conditional expression may skip. Statements are refused within.
void tilecc_skippable(tilecc_builder *builder, bool begins);
bool tilecc_builder_is_skippable(const tilecc_builder *builder); // also while a lambda is called

// `value[index]`, where several indices come as a tuple: an element or a region of a buffer, an item of a tuple (of
// buffers, under a run-time index, too) or of a dict, a slice of a mesh axis, or `T.Tensor[...]`.
tilecc_value *tilecc_index(tilecc_builder *builder, tilecc_value *value, tilecc_value *index);

// `value.name`. A method comes back bound, ready for tilecc_call.
tilecc_value *tilecc_attribute(tilecc_builder *builder, tilecc_value *value, const char *name);

// keywords[i] names arguments[i], or is NULL for a positional one; `keywords` may be NULL. Statements return none.
tilecc_value *tilecc_call(tilecc_builder *builder, tilecc_value *callee, tilecc_value *const *arguments,
                          const char *const *keywords, int count);

// ---- Names ----

// Adds a parameter, and returns its value. The annotation is a tensor type, a dtype, or `T.ptr`.
tilecc_value *tilecc_parameter(tilecc_builder *builder, const char *name, tilecc_value *annotation);

// Moves the input of that name to an earlier place, for a front end that declares its inputs out of order.
bool tilecc_move_parameter(tilecc_builder *builder, const char *name, int place);

// Makes a tensor parameter an output, as `out_idx` does. Call it once they are all declared: a negative index counts
// from the end.
bool tilecc_list_output(tilecc_builder *builder, int index);

// `name = value`: returns what the name stands for from now on. Call it for every target of an assignment, a loop or a
// `with`, and for a macro's parameters. It names buffers and variables, and captures what an expression reads.
// `previous` is what an assigned name stood for, else NULL: if it is a variable and value a scalar, this is a store.
// Using the result after the enclosing loop or branch has ended is an error, which the builder detects.
tilecc_value *tilecc_bind(tilecc_builder *builder, const char *name, tilecc_value *value, tilecc_value *previous);

// A front end that keeps its names in locals gets Python's meaning for them in branches and loops: a number is carried,
// and anything else that depends on the path taken is refused when it is read. Make a local for each name of each
// running function, with the builder's depth at the start of that function. Assign it what tilecc_bind returned.
tilecc_local *tilecc_local_new(tilecc_builder *builder, const char *name, int depth);
bool tilecc_assign(tilecc_builder *builder, tilecc_local *local, tilecc_value *value);
tilecc_value *tilecc_read(tilecc_builder *builder, tilecc_local *local); // a variable is read there and then
tilecc_value *tilecc_variable_of(const tilecc_local *local);             // for tilecc_bind's `previous`; or NULL

// Fills `items` for `a, b = value`, capturing every item first so that swaps work. Then bind or store each.
bool tilecc_unpack(tilecc_builder *builder, tilecc_value *value, tilecc_value **items, int count);

// For a macro's `T.Ref` parameter, in place of tilecc_bind: an alias of a variable, an element or a region.
tilecc_value *tilecc_reference(tilecc_builder *builder, tilecc_value *value);

// ---- Statements ----

// `target[index] = value`, for a buffer or a tuple of variables. For `target[index] += value`, use tilecc_index,
// tilecc_binary and this.
bool tilecc_store(tilecc_builder *builder, tilecc_value *target, tilecc_value *index, tilecc_value *value);

// Each begin is closed by one tilecc_end. A begin that fails opens nothing.
tilecc_value *tilecc_begin_for(tilecc_builder *builder, tilecc_value *loop);   // the variable, or a tuple of several
tilecc_value *tilecc_begin_with(tilecc_builder *builder, tilecc_value *frame); // what `as` receives
bool tilecc_begin_if(tilecc_builder *builder, tilecc_value *condition);        // for a TILECC_RUN_TIME condition
bool tilecc_else(tilecc_builder *builder);                                     // between the arms; no end of its own
bool tilecc_begin_while(tilecc_builder *builder);                              // before evaluating the condition
bool tilecc_while_condition(tilecc_builder *builder, tilecc_value *condition); // after it, before the body
bool tilecc_end(tilecc_builder *builder);

// Ends a loop, unless its body turns out to carry a local. Then the loop is taken back and *again is set: begin it once
// more, with the same value, and run its body again. tilecc_end refuses such a loop.
bool tilecc_end_loop(tilecc_builder *builder, bool *again);

// After any failure in the body of a loop that began at that depth, whose text assigns those locals. True if carrying
// them may mend it: the loop and all that was open within it are then taken back, as above.
bool tilecc_retry_loop(tilecc_builder *builder, int depth, tilecc_local *const *assigned, int count);

// The number of begins still open, and how many of those are run-time branches and loops.
int tilecc_builder_depth(const tilecc_builder *builder);
int tilecc_builder_control(const tilecc_builder *builder);

bool tilecc_break(tilecc_builder *builder);
bool tilecc_continue(tilecc_builder *builder);

// Fails now if the condition is known to be false. The message is a string or none.
bool tilecc_assert(tilecc_builder *builder, tilecc_value *condition, tilecc_value *message);

// The function's `return value`: checks that it is all the T.empty tensors and nothing else. Call it with none for a
// function that ends without one.
bool tilecc_return(tilecc_builder *builder, tilecc_value *value);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
