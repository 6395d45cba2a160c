// The values of expressions, and the elements of buffers.
#include "eval/machine.h"

#include "base/text.h"

#include <math.h>

void *machine_scratch(Machine *machine, int which, int64_t count, size_t item_bytes) {
    Scratch *room = &machine->scratch[which];
    size_t bytes;
    if (__builtin_mul_overflow((size_t)count, item_bytes, &bytes)) bytes = SIZE_MAX;
    if (bytes > room->bytes || !room->data) {
        room->bytes = bytes > 2 * room->bytes ? bytes : 2 * room->bytes;
        room->data = allocate(machine->context, room->bytes);
    }
    return room->data;
}

Scalar scalar_merge(Combine combine, DType type, Scalar a, Scalar b) {
    if (combine == COMBINE_NONE) return b;
    if (dtype_is_float(type))
        return (Scalar){.real = combine == COMBINE_SUM ? a.real + b.real
                                                       : (combine == COMBINE_MAX ? fmax : fmin)(a.real, b.real)};
    uint64_t x = (uint64_t)a.integer, y = (uint64_t)b.integer;
    bool less = type == TYPE_U64 ? x < y : a.integer < b.integer;
    if (combine == COMBINE_MAX || combine == COMBINE_MIN) return less == (combine == COMBINE_MIN) ? a : b;
    uint64_t bits = combine == COMBINE_SUM   ? x + y
                    : combine == COMBINE_AND ? x & y
                    : combine == COMBINE_OR  ? x | y
                                             : x ^ y;
    return (Scalar){.integer = dtype_wrap(type, (int64_t)bits)};
}

// ---- Elements ----

static Scalar evaluate(Machine *machine, const Expr *expr);

Memory *machine_memory(Machine *machine, const Buffer *buffer) {
    Memory *memory = map_get(&machine->memories, buffer);
    if (memory->is_moving) memory_settle(machine, memory);
    return memory;
}

static void follow_pointer(Machine *machine, Memory *memory, uintptr_t address) {
    const Evaluation *evaluation = machine->evaluation;
    memory->argument = NULL;
    for (int i = 0; i < evaluation->function->parameters.count; i++) {
        const EvalArgument *argument = &evaluation->arguments[i];
        if (address - (uintptr_t)argument->data >= argument->bytes) continue;
        memory->argument = argument;
        memory->data = argument->data + (address - (uintptr_t)argument->data);
    }
}

static void settle(Machine *machine, Memory *memory) {
    const Buffer *buffer = memory->buffer, *root = buffer_root(memory->buffer);
    uint64_t stride = 1;
    for (int d = buffer->rank - 1; d >= 0; d--) {
        memory->shape[d] = evaluate(machine, buffer->shape[d]).integer;
        memory->strides[d] = buffer->strides[d] ? evaluate(machine, buffer->strides[d]).integer : (int64_t)stride;
        stride *= (uint64_t)memory->shape[d];
    }
    if (root->pointer) follow_pointer(machine, memory, (uintptr_t)evaluate(machine, root->pointer).integer);
}

void memory_settle(Machine *machine, Memory *memory) {
    machine->stamp++;
    settle(machine, memory);
}

static const char *list_text(Context *context, const int64_t *items, int count, const char *between) {
    Text text = {.context = context};
    for (int d = 0; d < count; d++) text_printf(&text, "%s%lld", d ? between : "", (long long)items[d]);
    return text_string(&text);
}

static _Noreturn void fail_outside(Machine *machine, const Memory *memory, const int64_t *index) {
    Context *context = machine->context;
    const Buffer *buffer = memory->buffer;
    const char *element = format_string(context, "%s[%s]", buffer->name, list_text(context, index, buffer->rank, ", "));
    if (buffer->space == SPACE_GLOBAL)
        fail_as(context, FAULT_KERNEL, machine->at, "%s lies outside the memory that was passed", element);
    fail_as(context, FAULT_KERNEL, machine->at, "%s is out of range: the %s buffer is %s", element,
            space_name(buffer->space), list_text(context, memory->shape, buffer->rank, " x "));
}

int64_t memory_locate(Machine *machine, const Memory *memory, const int64_t *index) {
    const Buffer *buffer = memory->buffer;
    uint64_t offset = 0;
    for (int d = 0; d < buffer->rank; d++) {
        if (index[d] < 0 || index[d] >= memory->shape[d]) {
            if (buffer->space == SPACE_GLOBAL) return OUTSIDE;
            fail_outside(machine, memory, index);
        }
        offset += (uint64_t)index[d] * (uint64_t)memory->strides[d];
    }
    offset *= (uint64_t)memory->bits;
    if (buffer->space == SPACE_LOCAL) offset += 8 * (uint64_t)(memory->bytes * machine->worker);
    if (buffer->space != SPACE_GLOBAL) return (int64_t)offset;
    const EvalArgument *argument = memory->argument;
    if (argument && argument->data) offset += 8 * (uint64_t)(memory->data - argument->data);
    if (!argument || offset >= 8 * argument->bytes || offset + (uint64_t)memory->bits > 8 * argument->bytes)
        fail_outside(machine, memory, index);
    return (int64_t)offset;
}

static uint8_t *first_byte(const Memory *memory) {
    return memory->argument ? memory->argument->data : memory->data;
}

uint64_t memory_read(Machine *machine, const Memory *memory, int64_t place) {
    if (place == OUTSIDE) {
        const Expr *safe = memory->buffer->safe_value;
        DType type = memory->buffer->type;
        return safe ? encode(type, scalar_cast(type, safe->type, evaluate(machine, safe))) : 0;
    }
    return bits_read(first_byte(memory), place, memory->bits);
}

void memory_write(Machine *machine, const Memory *memory, int64_t place, uint64_t bits) {
    machine->work++;
    if (place == OUTSIDE) return;
    if (memory->argument && memory->argument->is_read_only)
        fail_as(machine->context, FAULT_VALUE, machine->at, "%s is read-only, but the kernel writes it",
                memory->buffer->name);
    bits_write(first_byte(memory), place, memory->bits, bits);
    uint8_t *written = memory->argument ? memory->argument->written : NULL;
    for (int64_t bit = place / 8 * 8; written && bit < place + memory->bits; bit += 8)
        written[bit / 64] |= 1 << bit / 8 % 8;
}

// ---- Expressions ----

static int64_t locate_access(Machine *machine, const Expr *access) {
    Memory *memory = machine->slots[access->id].memory;
    int64_t index[MAX_RANK];
    for (int d = 0; d < access->count; d++) index[d] = evaluate(machine, access->args[d]).integer;
    if (memory->is_moving) settle(machine, memory);
    return memory_locate(machine, memory, index);
}

static Scalar address_of(Machine *machine, const Expr *access) {
    if (access->buffer->space != SPACE_GLOBAL)
        machine_refuse(machine, "it takes the address of '%s'", access->buffer->name);
    Memory *memory = machine->slots[access->id].memory;
    if (memory->is_moving) settle(machine, memory);
    uint64_t offset = 0;
    for (int d = 0; d < access->count; d++)
        offset += (uint64_t)evaluate(machine, access->args[d]).integer * (uint64_t)memory->strides[d];
    return (Scalar){.integer = (int64_t)((uintptr_t)memory->data + offset * (uint64_t)memory->bits / 8)};
}

static Scalar evaluate_node(Machine *machine, const Expr *expr) {
    if (expr->op == EXPR_ADDRESS) return address_of(machine, expr);
    if (expr->op == EXPR_LOAD) {
        int64_t place = locate_access(machine, expr);
        return decode(expr->type, memory_read(machine, machine->slots[expr->id].memory, place));
    }
    Scalar args[3] = {evaluate(machine, expr->args[0])};
    if (expr->op == EXPR_SELECT) return evaluate(machine, expr->args[args[0].integer ? 1 : 2]);
    if (expr->type == TYPE_BOOL && expr->op == (args[0].integer ? EXPR_OR : EXPR_AND)) return args[0];
    for (int i = 1; i < expr->count; i++) args[i] = evaluate(machine, expr->args[i]);
    return expr_apply(expr, args);
}

// A node that is shared is worked out once for each stamp.
static Scalar evaluate(Machine *machine, const Expr *expr) {
    if (expr->op == EXPR_CONST) return expr->value;
    Slot *slot = &machine->slots[expr->id];
    if (expr->op == EXPR_VAR) return slot->by_worker ? slot->by_worker[machine->worker] : slot->value;
    if (slot->stamp != machine->stamp) {
        slot->value = evaluate_node(machine, expr);
        slot->stamp = machine->stamp;
    }
    return slot->value;
}

Scalar machine_value(Machine *machine, const Expr *expr) {
    machine->stamp++;
    return evaluate(machine, expr);
}

int64_t machine_integer(Machine *machine, const Expr *expr) {
    return machine_value(machine, expr).integer;
}

int64_t machine_place(Machine *machine, const Expr *access) {
    machine->stamp++;
    return locate_access(machine, access);
}
