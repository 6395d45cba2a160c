// What the files of isa/ use to turn one PTX instruction into ours.
//
// A decoding function takes the modifiers that it understands and emits instructions. If it calls sim_reject, or
// leaves a modifier untaken, the instruction becomes one that fails when it is run, naming itself.
#ifndef TILECC_SIM_READ_DECODER_H
#define TILECC_SIM_READ_DECODER_H

#include "base/map.h"
#include "sim/program.h"
#include "sim/read/token.h"

typedef enum { SYMBOL_REGISTER, SYMBOL_VARIABLE, SYMBOL_LABEL, SYMBOL_FUNCTION } SymbolKind;

typedef struct Symbol {
    SymbolKind kind;
    Name *name;
    struct Symbol *hidden; // what the name meant before
    int serial;            // later declarations have greater ones

    PtxType type;    // of a register
    uint32_t count;  // of a family of registers; 0 for a single one
    uint32_t *slots; // one for each register, 0 until it is first used

    Space space; // of a variable
    PresetKind base;
    uint64_t offset, bytes;
    uint32_t alignment;
    const SimKernel *placed_in; // a shared variable gets its offset from each kernel that uses it

    int target;                                  // of a label
    const PtxToken *results, *parameters, *body; // of a function; each may be NULL. A label's body follows it.
} Symbol;

typedef enum { SYNTAX_REGISTER, SYNTAX_NUMBER, SYNTAX_SYMBOL, SYNTAX_SINK, SYNTAX_LIST, SYNTAX_ADDRESS } SyntaxKind;

// An operand as written.
typedef struct Syntax {
    SyntaxKind kind;
    Value value;   // a register
    PtxType type;  // a register's, or a number's: PTX_S64, PTX_F32 or PTX_F64
    uint64_t bits; // a number, or what is added to a register or symbol
    bool negated;
    Symbol *symbol;
    struct Syntax *items; // of a list or an address
    int count;
    struct Syntax *second; // what follows a |
} Syntax;

typedef struct {
    int instruction;
    const Symbol *label;
} Jump;

enum { MAX_MODIFIERS = 24 };

// A place in a library's code, and the line of the kernel's own file that it was inlined at.
typedef struct {
    uint32_t file, line, column;
    int own_line;
} Inlining;

typedef struct {
    Cursor cursor; // its context lasts only while the module is parsed
    tilecc_sim_module *module;
    SimKernel *kernel;
    Vec(Instruction) code;
    Vec(Symbol *) scope;
    Vec(Jump) jumps;
    Map constants[2];
    Vec(Inlining) inlinings;
    int serial, depth, file, line;
    int own_file;         // that of the last line that was not inlined
    Symbol *return_label; // NULL in the kernel's own body
    Value carry;

    // The instruction at hand.
    const char *name;
    const char *modifiers[MAX_MODIFIERS]; // NULL once taken
    int modifier_count;
    Syntax *operands;
    int operand_count, guard;
    bool guard_negated;
    const Provenance *from;
} Decoder;

typedef void (*Decode)(Decoder *decoder);

// NULL for an opcode that is not modelled.
Decode sim_find_decoder(const char *name);

_Noreturn void sim_reject(Decoder *decoder, const char *why);

bool sim_take(Decoder *decoder, const char *modifier);

// Takes one of the words of `choices`, which spaces separate. Returns its position, or -1.
int sim_take_any(Decoder *decoder, const char *choices);
int sim_take_one(Decoder *decoder, const char *choices); // rejects if there is none

// Takes the first modifier that starts with `prefix`. Returns the rest of it, or NULL.
const char *sim_take_prefixed(Decoder *decoder, const char *prefix);

PtxType sim_take_type(Decoder *decoder);       // the first that is left; rejects if there is none
PtxType sim_peek_type(const Decoder *decoder); // PTX_NONE if there is none
Space sim_take_space(Decoder *decoder);
int sim_take_vector(Decoder *decoder);
void sim_take_cache_hints(Decoder *decoder); // drops the cache policy operand too

// Takes the memory order and scope.
unsigned sim_take_order(Decoder *decoder, unsigned otherwise);

// The same for an access or a fence that may synchronise through a flag, and whose scope counts.
void sim_take_scoped_order(Decoder *decoder, Instruction *in, unsigned otherwise);

const Syntax *sim_operand(Decoder *decoder, int index);
const Syntax *sim_item(Decoder *decoder, const Syntax *list, int index); // a lone value is a list of one
void sim_expect_items(Decoder *decoder, const Syntax *list, int count);
int64_t sim_immediate(Decoder *decoder, int index);

Value sim_read(Decoder *decoder, const Syntax *syntax, PtxType type);
Value sim_write(Decoder *decoder, const Syntax *syntax, PtxType type); // has the register's bits, which may be more
Value sim_source(Decoder *decoder, int index, PtxType type);
Value sim_result(Decoder *decoder, int index, PtxType type);

// `space` may be NULL. If it is not, and the address names a variable, it becomes the variable's.
Value sim_address(Decoder *decoder, int index, Space *space);

Value sim_constant(Decoder *decoder, uint64_t value, int bits);
Value sim_preset(Decoder *decoder, PresetKind kind, uint64_t value, int bits);
Value sim_scratch(Decoder *decoder, int bits);

// One 32-bit part of a value.
static inline Value word_of(Value value, int index) {
    return (Value){value.slot + (uint32_t)index, value.bits < 32 ? value.bits : 32, 0};
}

// The result stays valid until the next instruction is emitted.
Instruction *sim_emit(Decoder *decoder, Execute execute, int result_count, int count, const Value *operands);

#define VALUES(...) COUNT_OF(((Value[]){__VA_ARGS__})), ((Value[]){__VA_ARGS__}) // evaluates them once

// Appends to an array of operands that is being gathered.
typedef Vec(Value) Values;
void sim_add(Decoder *decoder, Values *values, Value value);

// Within read/.
Symbol *sim_declare(Decoder *decoder, Name *name, SymbolKind kind, uint32_t count);
void sim_close_scope(Decoder *decoder, int outer_count);
Syntax sim_parse_operand(Decoder *decoder);
void sim_decode_block(Decoder *decoder);
void sim_emit_jump(Decoder *decoder, const Symbol *label);
uint64_t sim_find_written_parameters(Context *context, const SimKernel *kernel);

// What follows a state space in a declaration, up to any initialiser.
typedef struct {
    Name *name;
    PtxType type;
    uint64_t bytes; // 0 for []
    uint32_t alignment;
} VariableHead;

VariableHead sim_parse_variable(Cursor *cursor);
Symbol *sim_declare_variable(Decoder *decoder, VariableHead head, Space space, PresetKind base);
void sim_parse_module_variable(Decoder *decoder, bool constant);

#endif
