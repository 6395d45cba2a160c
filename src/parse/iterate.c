// Iterators, which give their items one at a time and only once, as Python's do.
//
// That order shows when a loop stores to what later items read. In
//     for k, x in enumerate(A[j] for j in range(3)): A[k + 1] += x
// each x must see the store before it, so a generator, `zip` and `enumerate` work out an item only when it is asked
// for.
#include "parse/stage.h"

struct Iterator {
    Value *(*next)(Stager *stager, Position at, Iterator *iterator);
    int control; // the builder's, where it was made
    int given;   // items so far
    bool is_done;

    Value *sequence; // a tuple or a dict
    bool is_backwards;

    Iterator **parts; // the columns of a `zip`, or a generator's loops by clause
    int count;
    bool is_numbered;

    const Node *node; // a NODE_COMPREHENSION
    Scope *scope;
};

static Iterator *iterator_new(Stager *stager, Iterator iterator) {
    iterator.control = tilecc_builder_control(stager->builder);
    return duplicate(stager->context, &iterator, sizeof iterator);
}

static Value *as_object(Stager *stager, const char *name, Iterator *iterator) {
    return stage_object(stager, (Object){.kind = OBJECT_ITERATOR, .name = name, .iterator = iterator});
}

static Iterator *iterator_of(const Stager *stager, const Value *value) {
    const Object *object = stage_object_of(stager, value);
    return object ? object->iterator : NULL;
}

Value *stage_next(Stager *stager, Position at, Iterator *iterator) {
    if (iterator->control < tilecc_builder_control(stager->builder))
        fail(stager->context, at,
             "this iterator is older than the run-time branch or loop, and would be used up just once, while "
             "compiling; make it a list");
    if (iterator->is_done) return NULL;
    stage_descend(stager, at);
    Value *item = iterator->next(stager, at, iterator);
    stager->depth--;
    iterator->given++;
    iterator->is_done = !item;
    return item;
}

// ---- Tuples and dicts ----

// An item that is a variable is read, unless it is new.
static Value *next_item(Stager *stager, Position at, Iterator *iterator) {
    if (!iterator->is_backwards) iterator->sequence = stage_latest(stager, iterator->sequence);
    int step = tilecc_kind_of(iterator->sequence) == TILECC_DICT ? 2 : 1;
    int count = tilecc_length(iterator->sequence) / step, given = iterator->given;
    if (given >= count) return NULL;
    stage_spend(stager, at, 1);
    Value *item = tilecc_item(iterator->sequence, step * (iterator->is_backwards ? count - 1 - given : given));
    if (tilecc_kind_of(item) == TILECC_VARIABLE) {
        Value *alone = stage_tuple(stager, at, (Values){&item, 1, 1});
        stage_check(stager, tilecc_unpack(stager->builder, alone, &item, 1));
    }
    return stage_latest(stager, item);
}

bool stage_is_iterable(const Stager *stager, const Value *value) {
    return tilecc_kind_of(value) == TILECC_TUPLE || tilecc_kind_of(value) == TILECC_DICT || iterator_of(stager, value);
}

Iterator *stage_iterate(Stager *stager, Position at, Value *value) {
    if (!stage_is_iterable(stager, value))
        fail(stager->context, at, "expected a tuple, a list or a range of constants, not %s",
             stage_describe(stager, value));
    Iterator *known = iterator_of(stager, value);
    return known ? known : iterator_new(stager, (Iterator){next_item, .sequence = value});
}

Values stage_items(Stager *stager, Position at, Value *value) {
    Values items = {0};
    Iterator *iterator = stage_iterate(stager, at, value);
    for (Value *item; (item = stage_next(stager, at, iterator));) vec_push(stager->context, &items, item);
    return items;
}

Value *stage_drained(Stager *stager, Position at, Value *value) {
    return iterator_of(stager, value) ? stage_tuple(stager, at, stage_items(stager, at, value)) : value;
}

Value *stage_reversed(Stager *stager, Position at, Value *value) {
    Iterator *iterator = stage_iterate(stager, at, stage_drained(stager, at, value));
    iterator->is_backwards = true;
    return as_object(stager, "reversed", iterator);
}

// ---- zip and enumerate ----

static Value *next_row(Stager *stager, Position at, Iterator *iterator) {
    Values row = {0};
    stage_spend(stager, at, 1);
    if (iterator->is_numbered)
        vec_push(stager->context, &row, stage_checked(stager, tilecc_int(stager->builder, iterator->given)));
    for (int i = 0; i < iterator->count; i++) {
        Value *item = stage_next(stager, at, iterator->parts[i]);
        if (!item) return NULL;
        vec_push(stager->context, &row, item);
    }
    return stage_tuple(stager, at, row);
}

Value *stage_rows(Stager *stager, Position at, Values columns, bool is_numbered) {
    Iterator **parts = NEW_ARRAY(stager->context, Iterator *, columns.count);
    for (int i = 0; i < columns.count; i++) parts[i] = stage_iterate(stager, at, columns.items[i]);
    Iterator rows = {next_row, .parts = parts, .count = columns.count, .is_numbered = is_numbered};
    return as_object(stager, is_numbered ? "enumerate" : "zip", iterator_new(stager, rows));
}

// ---- Generators ----

// Whether the clause lets another item through. It is `entered` from the clause before, or else resumed.
static bool passes(Stager *stager, Iterator *generator, int index, bool entered) {
    const Node *clause = generator->node->items.items[index];
    if (clause->kind == NODE_IF)
        return entered && stage_truth(stager, clause->a->at, stage_evaluate(stager, clause->a));
    if (entered && index)
        generator->parts[index] = stage_iterate(stager, clause->b->at, stage_evaluate(stager, clause->b));
    Value *item = stage_next(stager, clause->b->at, generator->parts[index]);
    if (item) stage_assign(stager, clause->a, item);
    return item;
}

// That of a dict is a pair.
static Value *next_element(Stager *stager, Position at, Iterator *generator) {
    const Node *node = generator->node;
    Scope *caller = stager->frame->scope;
    stager->frame->scope = generator->scope;
    int index = generator->given ? generator->count - 1 : 0;
    for (bool forwards = !generator->given; index >= 0 && index < generator->count; index += forwards ? 1 : -1)
        forwards = passes(stager, generator, index, forwards);
    Value *element = index < 0 ? NULL : stage_evaluate(stager, node->a);
    if (element && node->b)
        element = stage_tuple(stager, at, (Values){(Value *[]){element, stage_evaluate(stager, node->b)}, 2, 2});
    stager->frame->scope = caller;
    return element;
}

Value *stage_generator(Stager *stager, const Node *node) {
    const Node *first = node->items.items[0]->b;
    stage_spend(stager, node->at, node->items.count);
    Iterator **parts = NEW_ARRAY(stager->context, Iterator *, node->items.count);
    parts[0] = stage_iterate(stager, first->at, stage_evaluate(stager, first));
    Scope *scope = stage_scope(stager, stager->frame->scope);
    scope->is_comprehension = true;
    Iterator generator = {next_element, .parts = parts, .count = node->items.count, .node = node, .scope = scope};
    return as_object(stager, "generator", iterator_new(stager, generator));
}
