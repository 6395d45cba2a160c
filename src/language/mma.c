// One warp's matrix instruction, on local buffers that the user has filled as the hardware wants them.
#include "target/mma.h"
#include "language/operations.h"

enum { A_BITS = 128, B_BITS = 64, SUMS = 4 };

Expr *want_registers(Builder *b, Expr *place, const char *what, int bits) {
    const Buffer *buffer = place->buffer;
    if (buffer->space != SPACE_LOCAL || buffer->rank != 1 || buffer->layout)
        builder_refuse(b, "%s must be in a plain local buffer of one dimension, but is in %s", what,
                       describe_buffer(b, buffer));
    const Expr *first = place->args[0];
    int size = dtype_bits(buffer->type);
    if (first->divisor * size % 32 || buffer_elements(buffer) * size % 32 ||
        first->min + bits / size > buffer->shape[0]->max)
        builder_refuse(b, "%s must be %d bits of %s, in whole 32-bit words", what, bits, describe_buffer(b, buffer));
    return capture_place(b, place);
}

static void add_step(Builder *b, Expr *left, Expr *right, Expr *sums) {
    DType a = left->buffer->type, other = right->buffer->type, c = sums->buffer->type;
    if (mma_accumulator(a, other, c) != c)
        builder_refuse(b, "no instruction adds the product of %s and %s to %s", dtype_name(a), dtype_name(other),
                       dtype_name(c));
    Expr *operands[] = {want_registers(b, left, "A", A_BITS), want_registers(b, right, "B", B_BITS),
                        want_registers(b, sums, "C", SUMS * dtype_bits(c))};
    scope_call(b, CALL_MMA, COUNT_OF(operands), operands);
}

Value *build_mma(Builder *b, const Args *args) {
    add_step(b, want_place(b, arg(args, "A"), "A"), want_place(b, arg(args, "B"), "B"),
             want_place(b, arg(args, "C"), "C"));
    return NULL;
}

// An operand of T.ptx_mma, whose type is named again, as "fp16" or "float16".
static Expr *read_operand(Builder *b, const Args *args, const char *buffer, const char *index, const char *type) {
    static const char *const SHORT[TYPE_COUNT] = {
        [TYPE_F16] = "fp16", [TYPE_F32] = "fp32|tf32", [TYPE_TF32] = "fp32|tf32"};
    Expr *place = want_place(b, arg(args, buffer), buffer);
    const Value *named = arg(args, type);
    const char *spelled = SHORT[place->buffer->type];
    bool is_short = spelled && named->kind == TILECC_STRING && strlen(named->text) == 4 && strstr(spelled, named->text);
    if (!is_short && want_dtype(b, named, type) != place->buffer->type)
        builder_refuse(b, "%s must be the type of %s", type, describe_buffer(b, place->buffer));
    return place_offset(b, place, arg_index(b, args, index, 0));
}

Value *build_spelled_mma(Builder *b, const Args *args) {
    Expr *left = read_operand(b, args, "multiplicand_a", "a_index", "A_dtype");
    Expr *right = read_operand(b, args, "multiplicand_b", "b_index", "B_dtype");
    Expr *sums = read_operand(b, args, "accumulator", "c_index", "C_dtype");
    arg_choice(b, args, "shape", format_string(&b->context, "m16n8k%d", MMA_K_BITS / dtype_bits(left->buffer->type)),
               0);
    arg_choice(b, args, "A_layout", "row", 0);
    arg_choice(b, args, "B_layout", "col", 0);
    if (arg_flag(b, args, "saturate", false)) builder_refuse(b, "saturate=True is not supported");
    add_step(b, left, right, sums);
    return NULL;
}
