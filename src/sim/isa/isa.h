// The instruction set. Each file of this folder decodes and runs one family; table.c lists the opcodes.
#ifndef TILECC_SIM_ISA_ISA_H
#define TILECC_SIM_ISA_ISA_H

#include "sim/machine/machine.h"
#include "sim/read/decoder.h"

// Of Instruction.flags: it writes to the address in its first source. The lower bits are each family's own.
enum { FLAG_STORES = 1 << 30 };

// A Compute from an expression of the sources a, b and c.
#define LANEWISE(name, Source, Result, ...)                                                                            \
    VECTORIZED static void name(const Instruction *in, uint32_t *restrict result, const uint32_t *const *sources) {    \
        (void)in;                                                                                                      \
        for (int lane = 0; lane < WARP_LANES; lane++) {                                                                \
            __attribute__((unused)) Source a = SOURCE_IN(Source, 0), b = SOURCE_IN(Source, 1),                         \
                                           c = SOURCE_IN(Source, 2);                                                   \
            Result value = (Result)(__VA_ARGS__);                                                                      \
            result[lane] = (uint32_t)value;                                                                            \
            if (sizeof value == 8) result[WARP_LANES + lane] = (uint32_t)((uint64_t)value >> 32);                      \
        }                                                                                                              \
    }
#define SOURCE_IN(Source, index)                                                                                       \
    (Source)(sources[index][lane] | (sizeof(Source) == 8 ? (uint64_t)sources[index][WARP_LANES + lane] << 32 : 0))

// compute.c: the first value is the result.
Step sim_compute(Warp *warp, const Instruction *in, uint32_t lanes);
Instruction *sim_emit_compute(Decoder *decoder, Compute compute, Spread spread, int count, const Value *values);
Instruction *sim_emit_scalar(Decoder *decoder, Scalar scalar, Spread spread, int count, const Value *values);
void sim_emit_move(Decoder *decoder, Value to, Value from);
Value sim_emit_not(Decoder *decoder, Value predicate);
void sim_emit_select(Decoder *decoder, Value result, Value if_true, Value if_false, Value predicate);
void sim_decode_move(Decoder *decoder);
void sim_decode_select(Decoder *decoder);

// integer.c, bits.c, float.c, compare.c, convert.c
void sim_decode_arithmetic(Decoder *decoder);
void sim_decode_integer(Decoder *decoder);
void sim_decode_with_carry(Decoder *decoder);
void sim_decode_bits(Decoder *decoder);
void sim_emit_logic(Decoder *decoder, int and_or_xor, Value result, Value a, Value b);
void sim_decode_float(Decoder *decoder);
double sim_float_extreme(double a, double b, bool greatest, bool keep_nan);
double sim_odd_sum(double a, double b);
void sim_decode_set(Decoder *decoder);
void sim_decode_setp(Decoder *decoder);
void sim_decode_slct(Decoder *decoder);
void sim_decode_testp(Decoder *decoder);
void sim_decode_convert(Decoder *decoder);
void sim_emit_extend(Decoder *decoder, Value result, Value value, PtxType type);

// approximate.c. Returns false if the special-function unit has no such form.
bool sim_decode_approximate(Decoder *decoder, PtxType type, bool full_range, bool flushes);

// control.c, and read/body.c for calls
Step sim_jump(Warp *warp, const Instruction *in, uint32_t lanes);
Step sim_exit(Warp *warp, const Instruction *in, uint32_t lanes);
Step sim_trap(Warp *warp, const Instruction *in, uint32_t lanes);
Step sim_unsupported(Warp *warp, const Instruction *in, uint32_t lanes);
Value sim_emit_clock(Decoder *decoder);
void sim_decode_branch(Decoder *decoder);
void sim_decode_indexed_branch(Decoder *decoder);
void sim_decode_call(Decoder *decoder);
void sim_decode_return(Decoder *decoder);
void sim_decode_trap(Decoder *decoder);
void sim_decode_sleep(Decoder *decoder);
void sim_decode_grid_dependency(Decoder *decoder);
void sim_decode_hint(Decoder *decoder);
void sim_decode_setmaxnreg(Decoder *decoder);

// access.c, address.c, atomic.c
Step sim_load_parameter(Warp *warp, const Instruction *in, uint32_t lanes);
void sim_decode_load(Decoder *decoder);
void sim_decode_store(Decoder *decoder);
void sim_decode_cvta(Decoder *decoder);
Value sim_generic_address(Decoder *decoder, int index);
void sim_decode_isspacep(Decoder *decoder);
void sim_decode_index_note(Decoder *decoder);
void sim_decode_mapa(Decoder *decoder);
void sim_decode_atomic(Decoder *decoder);

// Adds a vector of `count` values as pieces of at most 32 bits, in the order that memory has them.
void sim_add_pieces(Decoder *decoder, Values *values, const Syntax *list, int count, PtxType type);

// Packs one lane of such pieces, and their undefined bits. Returns whether there are any.
bool sim_pack_pieces(const Warp *warp, const Value *pieces, int count, int piece_bytes, uint32_t lane, uint8_t *data,
                     uint8_t *undefined);

// clang-format off
typedef enum { ATOMIC_ADD, ATOMIC_MIN, ATOMIC_MAX, ATOMIC_INC, ATOMIC_DEC, ATOMIC_AND, ATOMIC_OR, ATOMIC_XOR, ATOMIC_EXCH, ATOMIC_CAS } AtomicOperation;
// clang-format on
#define REDUCTION_NAMES "add min max inc dec and or xor"

// Combines `bytes` of elements into memory, each atomically.
void sim_reduce_into(uint8_t *memory, const uint8_t *values, size_t bytes, AtomicOperation operation, PtxType type);

// collective.c, barrier.c, mbarrier.c
void sim_decode_shuffle(Decoder *decoder);
void sim_decode_vote(Decoder *decoder);
void sim_decode_match(Decoder *decoder);
void sim_decode_redux(Decoder *decoder);
void sim_decode_elect(Decoder *decoder);
void sim_decode_activemask(Decoder *decoder);
void sim_decode_barrier(Decoder *decoder);
void sim_decode_fence(Decoder *decoder);
void sim_decode_mbarrier(Decoder *decoder);

// Takes exited lanes out of their warp and out of every barrier that waits for them.
void sim_retire(Warp *warp, uint32_t lanes);

// copy.c, tensor_copy.c, tensor_map.c
void sim_decode_copy(Decoder *decoder);
void sim_decode_async_store(Decoder *decoder, bool reduces);
void sim_decode_tensor_copy(Decoder *decoder, int reduction);
void sim_decode_tensormap(Decoder *decoder);

// mma.c, matrix_move.c, wgmma.c
void sim_decode_mma(Decoder *decoder);
void sim_decode_matrix_move(Decoder *decoder);
void sim_decode_wgmma(Decoder *decoder);

// Fails if the instruction uses a register that an unfinished wgmma owns.
void sim_check_wgmma_registers(const Warp *warp, const Instruction *in);

// tmem.c
void sim_decode_tcgen05(Decoder *decoder);

// For the last warp of a block to exit.
void sim_check_tensor_memory_freed(const Warp *warp);

#endif
