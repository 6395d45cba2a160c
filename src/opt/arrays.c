// Local arrays as rows of registers.
#include "opt/arrays.h"

#include "base/integer.h"
#include "base/text.h"
#include "ir/linear.h"
#include "ir/walk.h"

enum {
    MAX_CHOICES = 16,  // elements that a run-time index may pick among by selects
    MAX_WORDS = 16384, // a longer array lives in local memory, as nearly all of it would spill
    FORWARDED_NODES = 24,
};

typedef struct {
    Buffer *root;
    DType accessed_as;          // by the first access
    bool mixed, wide, sub_byte; // accessed as several types; as a 64-bit one; as a 4-bit one
    bool updated;               // in place, by an instruction that may be asynchronous
    const char *why_in_memory;
    Position why_at;

    Expr *memory; // its address, if it is not in registers
    DType word_type;
    Word **words;
} Array;

struct Word {
    const char *name;
    Position at;
    DType type;
    Buffer *reg; // made when something first reads it
    Expr *load, *address;
    int last_store; // in Arrays.stores, from 1, until the register is read

    const Scope *scope; // the rest holds while this is open
    Expr *value;        // NULL if unknown; leaves out the pending fields
    Expr **fields;      // those that are pending or cheap to repeat
    int field_bits;
    unsigned pending;
    bool read_early, cleared;
};

// The elements that an index may name.
typedef struct {
    int64_t first, last, step;
} Choices;

static Choices choices_of(const Buffer *buffer, const Expr *index) {
    int64_t elements = buffer_elements(buffer);
    int64_t first = max64(index->min, 0), last = min64(index->max, elements - 1);
    if (first >= last) return (Choices){first, last, 1};
    bool offset = index->op == EXPR_ADD && expr_is_const(index->args[1]) && dtype_is_signed(index->type);
    int64_t step = (offset ? index->args[0] : index)->divisor;
    if (step < 1 || step > INT32_MAX) step = 1;
    int64_t residue = offset ? floor_mod(index->args[1]->value.integer, step) : 0;
    return (Choices){first + floor_mod(residue - first, step), last, step};
}

// Neighbouring elements get the same condition, so that a word's fields are chosen together.
static Expr *is_chosen(Ir *ir, Expr *index, int64_t element) {
    int64_t offset = 0;
    if (dtype_is_signed(index->type)) index = linear_split_constant(ir, index, &offset);
    return ix_is(ir, index, element - offset);
}

// ---- Choosing a home ----

static Array *array_of(Arrays *arrays, Buffer *buffer) {
    Buffer *root = buffer_root(buffer);
    Array *array = map_get(&arrays->arrays, root);
    if (array) return array;
    array = NEW(arrays->ir->context, Array);
    *array = (Array){.root = root, .accessed_as = buffer->type};
    map_put(arrays->ir->context, &arrays->arrays, root, array);
    return array;
}

static void send_to_memory(Arrays *arrays, Array *array, const char *why) {
    if (array->why_in_memory) return;
    array->why_in_memory = why;
    array->why_at = arrays->at;
}

static Array *survey_access(Arrays *arrays, const Expr *access) {
    Buffer *buffer = access->buffer;
    ENSURE(arrays->ir->context, buffer->rank == 1);
    Array *array = array_of(arrays, buffer);
    array->mixed |= buffer->type != array->accessed_as;
    array->wide |= dtype_bits(buffer->type) == 64;
    array->sub_byte |= dtype_bits(buffer->type) < 8;
    Choices choices = choices_of(buffer, access->args[0]);
    if (choices.last > choices.first && (choices.last - choices.first) / choices.step >= MAX_CHOICES) {
        send_to_memory(arrays, array, "its index is known only at run time");
        arrays->has_wide_index = true;
    }
    return array;
}

static void survey_value(Arrays *arrays, const Expr *expr) {
    if (!expr || !(expr->uses & USES_MEMORY)) return;
    bool *surveyed = NOTE_OF(arrays->ir->context, &arrays->surveyed, bool, expr);
    if (*surveyed) return;
    *surveyed = true;
    if (expr->op == EXPR_LOAD) survey_access(arrays, expr);
    if (expr->op == EXPR_ADDRESS) send_to_memory(arrays, survey_access(arrays, expr), "its address is taken");
    for (int i = 0; i < expr->count; i++) survey_value(arrays, expr->args[i]);
}

static Array *survey_target(Arrays *arrays, const Expr *target) {
    survey_value(arrays, target->args[0]);
    return survey_access(arrays, target);
}

static void survey_stmt(Stmt *stmt, void *data) {
    Arrays *arrays = data;
    arrays->at = stmt->at;
    survey_value(arrays, stmt->value);
    if (stmt->kind == STMT_STORE) survey_target(arrays, stmt->store.target);
    if (stmt->kind != STMT_INSTRUCTION) return;
    survey_value(arrays, stmt->instruction.guard);
    vec_each (operand, stmt->instruction.operands) {
        if (!operand_is_written(operand))
            survey_value(arrays, operand->expr);
        else if (operand->expr->op == EXPR_ADDRESS)
            survey_target(arrays, operand->expr)->updated |= operand->role == OPERAND_UPDATED;
    }
}

void arrays_plan(Arrays *arrays) {
    block_visit(arrays->unit->entry->body, survey_stmt, arrays);
    if (!arrays->has_wide_index) return;
    bound_indices(arrays->ir, arrays->unit->entry->body);
    *arrays = (Arrays){.unit = arrays->unit, .ir = arrays->ir};
    block_visit(arrays->unit->entry->body, survey_stmt, arrays);
}

static DType word_type_of(const Array *array, int64_t bits) {
    DType type = array->accessed_as;
    bool one_to_a_word = type == TYPE_BOOL || dtype_bits(type) >= 32 || dtype_bits(type) == bits;
    if (!array->mixed && one_to_a_word) return type;
    return array->wide ? TYPE_U64 : bits <= 16 ? TYPE_U16 : TYPE_U32;
}

// The array with its home settled.
static Array *placed(Arrays *arrays, Buffer *buffer) {
    Context *context = arrays->ir->context;
    Array *array = array_of(arrays, buffer);
    if (array->words || array->memory) return array;
    int64_t bits = buffer_elements(array->root) * dtype_bits(array->root->type);
    array->word_type = word_type_of(array, bits);
    int64_t words = ceil_div(bits, dtype_bits(array->word_type));
    if (words > MAX_WORDS) send_to_memory(arrays, array, "it is far larger than the register file");
    if (!array->why_in_memory || (array->updated && words <= MAX_WORDS)) {
        array->words = NEW_ARRAY(context, Word *, words);
        return array;
    }
    array->memory = local_memory_reserve(arrays, array->root, array->sub_byte);
    unit_note(arrays->unit, array->why_at,
              format_string(context, "%s is kept in local memory (%lld bytes a thread), because %s", array->root->name,
                            (long long)ceil_div(bits, 8), array->why_in_memory));
    return array;
}

// ---- Words ----

static Word *word_at(Arrays *arrays, Array *array, int64_t bit) {
    Word **word = &array->words[bit / dtype_bits(array->word_type)];
    if (*word) return *word;
    *word = NEW(arrays->ir->context, Word);
    **word = (Word){.name = array->root->name, .at = array->root->at, .type = array->word_type};
    return *word;
}

static Expr *as_type(Ir *ir, DType type, Expr *value) {
    if (value->type == type) return value;
    if (type == TYPE_BOOL) return expr_cast(ir, type, as_type(ir, TYPE_U8, value));
    if (value->type == TYPE_BOOL) return as_type(ir, type, expr_cast(ir, TYPE_U8, value));
    return expr_reinterpret(ir, type, value);
}

static bool is_free(const Expr *value) {
    return value->op == EXPR_REINTERPRET ? is_free(value->args[0]) : !value->count;
}

Expr *arrays_bind(Arrays *arrays, const char *name, Expr *value) {
    return is_free(value) ? value : thin_let(arrays->ir, arrays->out, arrays->at, name, value);
}

static void know(Arrays *arrays, Word *word, Expr *value) {
    word->scope = arrays->scope;
    word->value = value;
    word->field_bits = 0;
    word->pending = 0;
}

bool word_is_known(const Word *word) {
    return word->scope && !word->scope->closed && (word->value || word->pending);
}

static void need_register(Arrays *arrays, Word *word) {
    word->last_store = 0;
    if (word->reg) return;
    Expr *zero = expr_int(arrays->ir, 0);
    word->reg = buffer_new(arrays->ir, word->name, word->at, SPACE_LOCAL, word->type, 1, (int64_t[]){1});
    word->load = expr_load(arrays->ir, word->reg, &zero);
    word->address = expr_address(arrays->ir, word->reg, &zero);
}

static Expr *read_register(Arrays *arrays, Word *word) {
    need_register(arrays, word);
    return thin_let(arrays->ir, arrays->out, arrays->at, word->name, word->load);
}

// Leaves a gap for the store, which is made only if the register proves to be needed.
static void write_word(Arrays *arrays, Word *word, Expr *value) {
    Context *context = arrays->ir->context;
    know(arrays, word, arrays_bind(arrays, word->name, value));
    if (word->last_store > arrays->first_open_store) arrays->stores.items[word->last_store - 1].value = NULL;
    vec_push(context, &arrays->stores, (PendingStore){word, word->value, arrays->out, arrays->out->count, arrays->at});
    vec_push(context, arrays->out, NULL);
    word->last_store = arrays->stores.count;
}

// What the word held before its pending fields came.
static Expr *old_contents(Arrays *arrays, Word *word) {
    if (word->value) return word->value;
    word->value = read_register(arrays, word);
    if (!word->cleared)
        thin_store(arrays->ir, &arrays->prologue, word->at, word->address, expr_const(arrays->ir, word->type, 0));
    word->cleared = true;
    return word->value;
}

static Expr *field_of(Ir *ir, Expr *whole, DType type, int field) {
    whole = as_type(ir, dtype_unsigned(dtype_bits(whole->type)), whole);
    return as_type(ir, type, expr_extract(ir, type == TYPE_BOOL ? TYPE_U8 : type, whole, field));
}

static Expr *pack_fields(Arrays *arrays, Word *word, int first, int count) {
    Ir *ir = arrays->ir;
    bool untouched = !(word->pending >> first & ((1U << count) - 1));
    if (untouched && !(count == 1 && word->fields[first]))
        return field_of(ir, old_contents(arrays, word), dtype_unsigned(count * word->field_bits), first / count);
    if (count == 1) {
        Expr *field = word->fields[first];
        return field->type == TYPE_BOOL ? as_type(ir, TYPE_U8, field) : field;
    }
    Expr *low = pack_fields(arrays, word, first, count / 2);
    Expr *high = pack_fields(arrays, word, first + count / 2, count / 2);
    return expr_pack(ir, low, as_type(ir, low->type, high));
}

static bool is_cheap_field(const Expr *value) {
    return is_free(value->op == EXPR_EXTRACT ? value->args[0] : value);
}

// Once one field was read before the word was whole, the others are read as expressions too, so that the readers
// stay alike and can be paired.
static void pack_word(Arrays *arrays, Word *word) {
    if (!word->pending) return;
    int bits = word->field_bits, count = dtype_bits(word->type) / bits;
    write_word(arrays, word, pack_fields(arrays, word, 0, count));
    word->field_bits = bits;
    for (int i = 0; i < count && !word->read_early; i++)
        if (word->fields[i] && !is_cheap_field(word->fields[i])) word->fields[i] = NULL;
    word->read_early = false;
}

Expr *word_read(Arrays *arrays, Word *word, DType type) {
    if (!word_is_known(word)) know(arrays, word, read_register(arrays, word));
    pack_word(arrays, word);
    return as_type(arrays->ir, type, word->value);
}

static Expr *read_field(Arrays *arrays, Word *word, DType type, int field) {
    bool has_fields = word_is_known(word) && word->field_bits == dtype_bits(type);
    if (has_fields && word->fields[field]) {
        Expr **value = &word->fields[field];
        bool pending = word->pending >> field & 1;
        word->read_early |= pending || !is_cheap_field(*value);
        if (pending && !expr_is_within(*value, FORWARDED_NODES)) *value = arrays_bind(arrays, word->name, *value);
        if (expr_is_within(*value, FORWARDED_NODES)) return as_type(arrays->ir, type, *value);
    }
    Expr *whole = has_fields ? old_contents(arrays, word) : word_read(arrays, word, word->type);
    return field_of(arrays->ir, whole, type, field);
}

static void write_field(Arrays *arrays, Word *word, int field, Expr *value) {
    int bits = dtype_bits(value->type), count = dtype_bits(word->type) / bits;
    if (!word_is_known(word)) know(arrays, word, NULL);
    if (word->field_bits != bits) {
        pack_word(arrays, word);
        if (!word->fields) word->fields = NEW_ARRAY(arrays->ir->context, Expr *, dtype_bits(word->type) / 4);
        for (int i = 0; i < count; i++) word->fields[i] = NULL;
        word->field_bits = bits;
    }
    if (!word->pending) vec_push(arrays->ir->context, &arrays->partly_stored, word);
    word->scope = arrays->scope;
    word->fields[field] = value;
    word->pending |= 1U << field;
    if (word->pending == (1U << count) - 1) pack_word(arrays, word);
}

Word *word_new(Arrays *arrays, Expr *value) {
    Word *word = NEW(arrays->ir->context, Word);
    *word = (Word){.name = "operand", .at = arrays->at, .type = value->type};
    write_word(arrays, word, value);
    return word;
}

Expr *word_operand(Arrays *arrays, Word *word, bool written) {
    pack_word(arrays, word);
    need_register(arrays, word);
    if (written) know(arrays, word, NULL);
    return written ? word->address : word->load;
}

// ---- Elements ----

static Expr *read_element(Arrays *arrays, Array *array, DType type, int64_t element) {
    int bits = dtype_bits(type), fields = dtype_bits(array->word_type) / bits;
    Word *word = word_at(arrays, array, element * bits);
    return fields == 1 ? word_read(arrays, word, type) : read_field(arrays, word, type, (int)(element % fields));
}

static void write_element(Arrays *arrays, Array *array, int64_t element, Expr *value) {
    int bits = dtype_bits(value->type), fields = dtype_bits(array->word_type) / bits;
    Word *word = word_at(arrays, array, element * bits);
    if (fields == 1)
        write_word(arrays, word, value);
    else
        write_field(arrays, word, (int)(element % fields), value);
}

Expr *array_load(Arrays *arrays, Buffer *buffer, Expr *index) {
    Ir *ir = arrays->ir;
    Array *array = placed(arrays, buffer);
    if (array->memory) return local_memory_load(arrays, array->memory, buffer, index);
    Choices choices = choices_of(buffer, index);
    Expr *value = NULL;
    for (int64_t i = choices.first; i <= choices.last; i += choices.step) {
        Expr *element = read_element(arrays, array, buffer->type, i);
        if (value && (i - choices.first) / choices.step % MAX_CHOICES == 0)
            value = arrays_bind(arrays, buffer->name, value);
        value = value ? expr_select(ir, is_chosen(ir, index, i), element, value) : element;
    }
    return value ? value : expr_const(ir, buffer->type, 0);
}

void array_store(Arrays *arrays, Buffer *buffer, Expr *index, Expr *value) {
    Ir *ir = arrays->ir;
    Array *array = placed(arrays, buffer);
    ENSURE(ir->context, dtype_bits(value->type) == dtype_bits(buffer->type));
    if (array->memory) {
        local_memory_store(arrays, array->memory, buffer, index, value);
        return;
    }
    Choices choices = choices_of(buffer, index);
    for (int64_t i = choices.first; i <= choices.last; i += choices.step) {
        Expr *stored = value;
        if (!expr_is_const(index))
            stored = expr_select(ir, is_chosen(ir, index, i), value, read_element(arrays, array, value->type, i));
        write_element(arrays, array, i, stored);
    }
}

Expr *array_address(Arrays *arrays, Buffer *buffer, Expr *index) {
    Array *array = placed(arrays, buffer);
    if (!array->memory)
        fail(arrays->ir->context, arrays->at, "%s must stay in registers, so it has no address", array->root->name);
    return local_memory_address(arrays, array->memory, buffer, index);
}

Word *array_word(Arrays *arrays, Buffer *buffer, Expr *index) {
    Array *array = placed(arrays, buffer);
    int bits = dtype_bits(buffer->type);
    if (array->memory || !expr_is_const(index) || bits != dtype_bits(array->word_type)) return NULL;
    if (index->min < 0 || index->min >= buffer_elements(buffer)) return NULL;
    return word_at(arrays, array, index->min * bits);
}

void array_forget(Arrays *arrays, Buffer *buffer, Expr *index) {
    Array *array = placed(arrays, buffer);
    if (array->memory) return;
    Choices choices = choices_of(buffer, index);
    for (int64_t i = choices.first; i <= choices.last; i += choices.step)
        know(arrays, word_at(arrays, array, i * dtype_bits(buffer->type)), NULL);
}

// ---- Control flow ----

void arrays_settle(Arrays *arrays) {
    vec_each (word, arrays->partly_stored) pack_word(arrays, *word);
    arrays->partly_stored.count = 0;
    arrays->first_open_store = arrays->stores.count;
}

static void close_gaps(Block *block) {
    int kept = 0;
    vec_each (stmt, *block) {
        if (!*stmt) continue;
        close_gaps(&(*stmt)->body);
        close_gaps(&(*stmt)->otherwise);
        block->items[kept++] = *stmt;
    }
    block->count = kept;
}

void arrays_finish(Arrays *arrays, Block *body) {
    Ir *ir = arrays->ir;
    Block made = {0};
    vec_each (store, arrays->stores) {
        const Word *word = store->word;
        if (!store->value || !word->reg) continue;
        store->block->items[store->index] =
            thin_store(ir, &made, store->at, word->address, as_type(ir, word->type, store->value));
        made.count = 0;
    }
    close_gaps(body);
    block_append(ir, &arrays->prologue, *body);
    *body = arrays->prologue;
}
