// Runs a syntax tree, driving the builder.
//
// Every value is the builder's. What only this front end knows (functions, modules, sets, iterators) is an Object,
// and travels as a lambda of the builder's, so that it can sit in tuples and be passed as a layout's formula.
#ifndef TILECC_PARSE_STAGE_H
#define TILECC_PARSE_STAGE_H

#include "parse/parse.h"
#include "parse/syntax.h"

enum {
    STEP_LIMIT = 4000000,     // expressions and statements run, counting each trip of a loop that is unrolled here
    RECURSION_LIMIT = 1200,   // of those, within one another
    SEQUENCE_LIMIT = 1 << 20, // items in one tuple
};

typedef tilecc_value Value;
typedef Vec(Value *) Values;

typedef struct Scope {
    struct Scope *outer;
    int depth;    // the builder's, where its function began
    Map values;   // by interned name: the latest that was assigned
    Map locals;   // likewise: the builder's, which knows what the name stands for under run-time control
    Map borrowed; // the names that were read from a scope around it
    bool is_comprehension;
} Scope;

typedef struct {
    enum { IN_NO_LOOP, IN_UNROLLED_LOOP, IN_KERNEL_LOOP } kind;
    int control; // the builder's, where an unrolled loop began
} LoopState;

// One running function, or the module.
typedef struct {
    Scope *scope;
    bool is_staged; // its `range` and `while` are loops of the kernel
    bool is_entry;  // it declares the kernel's parameters
    int control;    // the builder's, at the call
    LoopState loop; // the innermost
    Map declared;   // the entry: the names of its parameters that the kernel takes
    Value *result;
} Frame;

typedef struct Stager Stager;
typedef struct Iterator Iterator;

typedef struct {
    Position at;
    Values values;
    Vec(const char *) keywords; // one for each value: interned, or NULL
} Arguments;

typedef Value *Builtin(Stager *stager, const Arguments *arguments);

typedef enum {
    OBJECT_FUNCTION,
    OBJECT_BUILTIN,
    OBJECT_MODULE,  // `name` is its path: "T", "tilecc", "math", or one that means nothing here
    OBJECT_MISSING, // a parameter of the entry that has no value yet
    OBJECT_SET,     // which has no order, so it is good only for `in`
    OBJECT_ITERATOR,
} ObjectKind;

typedef struct {
    ObjectKind kind;
    Stager *stager;
    const char *name;
    Builtin *builtin;
    const Node *node; // a NODE_DEF or NODE_LAMBDA
    Scope *scope;     // where it was defined
    Value **defaults; // by parameter
    Value *members;   // of a set, as a tuple
    Iterator *iterator;
} Object;

// The builder's tuples never change, so `+=` on a list makes another, and all its earlier ones then stand for that.
typedef struct {
    Value *latest;
    int control; // the builder's, where it was made
} List;

// A definition, as the file comes to use it.
typedef struct {
    const Definition *definition;
    Value *value;
    bool is_used, is_assigned;
} Override;

struct Stager {
    Context *context;
    tilecc_builder *builder;
    Names *names;
    Map objects;   // Value -> Object
    Map lists;     // Value -> List, for the tuples that are lists
    Map large;     // Value -> uint64_t, for the plain integers from 2^63 up
    Map overrides; // interned name -> Override
    Map builtins;  // interned name -> Value, once used
    Frame *frame;
    Scope *module;
    Position at; // the builder's
    int steps, depth;
    bool fault_passed; // a callback left its fault in the context
};

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE, FLOW_RETURN } Flow;

// ---- Values and names (stage.c) ----

// The builder, with its position set.
tilecc_builder *stage_builder(Stager *stager, Position at);

// These pass on the builder's error if its call failed.
Value *stage_checked(Stager *stager, Value *value);
void stage_check(Stager *stager, bool succeeded);

// Counts work against STEP_LIMIT.
void stage_spend(Stager *stager, Position at, int steps);

// Count against RECURSION_LIMIT, until the caller lowers `depth` again. To enter is also a step.
void stage_descend(Stager *stager, Position at);
void stage_enter(Stager *stager, Position at);

const char *stage_name(Stager *stager, const char *text);
const char *stage_describe(Stager *stager, Value *value);
Value *stage_object(Stager *stager, Object object);
Object *stage_object_of(const Stager *stager, const Value *value);
Value *stage_tuple(Stager *stager, Position at, Values values);
Value *stage_list(Stager *stager, Value *tuple);
Value *stage_latest(const Stager *stager, Value *value); // what a list holds now; anything else as it is

// Refuses an object whose value Python would know and a .tile file does not, such as a name from another module.
Value *stage_known(Stager *stager, Position at, Value *value);
tilecc_truth stage_truth_of(Stager *stager, Position at, Value *value);
bool stage_truth(Stager *stager, Position at, Value *value); // fails unless that is known now

Scope *stage_scope(Stager *stager, Scope *outer);
void stage_set(Stager *stager, const char *name, Value *value);
Value *stage_variable(Stager *stager, const char *name); // that an assignment to the name stores to, or NULL
Value *stage_get(Stager *stager, Position at, const char *name);

// What the definitions give that name, or NULL.
Value *stage_defined(Stager *stager, const char *name);

// The same, or else the value that the file has there, which may be NULL. A word such as `off` cannot replace a bool.
Value *stage_replaced(Stager *stager, const char *name, Value *written);

// The same, or else the module's constant of that name.
Value *stage_configured(Stager *stager, const char *name);

// ---- Iterators (iterate.c) ----

// Whether `for` over it is unrolled here. The next two fail for anything else.
bool stage_is_iterable(const Stager *stager, const Value *value);
Iterator *stage_iterate(Stager *stager, Position at, Value *value);
Values stage_items(Stager *stager, Position at, Value *value);
Value *stage_next(Stager *stager, Position at, Iterator *iterator); // NULL after the last

// The rest of an iterator, as a tuple. Anything else stays as it is.
Value *stage_drained(Stager *stager, Position at, Value *value);

Value *stage_reversed(Stager *stager, Position at, Value *value);
Value *stage_rows(Stager *stager, Position at, Values columns, bool is_numbered); // `zip`, or `enumerate`
Value *stage_generator(Stager *stager, const Node *node);

// ---- Operators (stage_operators.c) ----

bool stage_is_list(const Stager *stager, const Value *value);
Value *stage_integer(Stager *stager, uint64_t number);
Value *stage_unary(Stager *stager, Position at, tilecc_unary_operator op, Value *value);
Value *stage_binary(Stager *stager, Position at, tilecc_binary_operator op, Value *a, Value *b);

// Evaluates an operand. What `+` or `*` makes of an older list has its own copies of that list's variables.
Value *stage_operand(Stager *stager, const Node *node, tilecc_binary_operator op);

// ---- Expressions and statements (stage_expr.c, stage_stmt.c) ----

Value *stage_evaluate(Stager *stager, const Node *node);
Value *stage_index(Stager *stager, Position at, Value *whole, Value *index);
Value *stage_attribute(Stager *stager, Position at, Value *value, const char *name);
Flow stage_execute(Stager *stager, const Node *node);
void stage_assign(Stager *stager, const Node *target, Value *value);
Value *stage_bind(Stager *stager, Position at, const char *name, Value *value, Value *previous);

// ---- Calls (stage_call.c) ----

Value *stage_function(Stager *stager, const Node *node);
Arguments stage_arguments(Stager *stager, const Node *call);
Value *stage_call(Stager *stager, Value *callee, const Arguments *arguments);
Value *stage_call_language(Stager *stager, const char *name, const Arguments *arguments);
Value *stage_callback(void *object, Value *const *values, int count);

Value *stage_parameter(Stager *stager, Position at, const char *name, Value *type);

// Runs the function that describes the kernel, or makes it.
void stage_entry(Stager *stager, const Object *function);

// Sets the options that the arguments of the function's decorator give. Returns its `out_idx`, or NULL, which applies
// once the parameters are known. (stage_options.c)
Value *stage_options(Stager *stager, const Object *function);
void stage_outputs(Stager *stager, Position at, Value *given);

// ---- Python's own names (builtins.c) ----

// NULL if there is none. A module's names come with their path: "math.sqrt".
Value *builtin_named(Stager *stager, const char *name);
Value *builtin_module(Stager *stager, const char *path);
Value *builtin_attribute(Stager *stager, Position at, const char *path, const char *name);
Value *builtin_range(Stager *stager, const Arguments *arguments);

#endif
