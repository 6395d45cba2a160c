// Prints statements: structured control flow as labels and branches, and instructions from their patterns.
#include "ptx/writer.h"

#include <string.h>

// Where the innermost loop's jumps go. A label is printed only if something goes to it.
typedef struct {
    int next, end;
    bool continues, breaks;
} Exits;

static void print_statements(Writer *writer, Block block, Exits *exits);

static void print_block(Writer *writer, Block block, Exits *exits) {
    Stretch *outer = open_stretch(writer);
    print_statements(writer, block, exits);
    close_stretch(writer, outer);
}

// The register of a condition, looking through a negation, which flips *wanted.
static Value condition_of(Writer *writer, const Expr *condition, bool *wanted) {
    if (condition->op != EXPR_INSTRUCTION || strcmp(condition->text, "not.pred") != 0)
        return register_of(writer, condition);
    *wanted = !*wanted;
    return register_of(writer, condition->args[0]);
}

static void branch_if(Writer *writer, const Expr *condition, bool wanted, int label) {
    Value predicate = condition_of(writer, condition, &wanted);
    put_branch(writer, &predicate, wanted, label);
}

// ---- Instructions ----

static const Expr *base_of(const Expr *address) {
    return address->op == EXPR_ADD ? address->args[0] : address;
}

// Asking again prints nothing more.
static Value operand_value(Writer *writer, const Operand *operand) {
    if (operand->role == OPERAND_VALUE) return value_of(writer, operand->expr);
    return register_of(writer, operand->role == OPERAND_MEMORY ? base_of(operand->expr) : operand->expr);
}

static void put_operand(Writer *writer, const Operand *operand) {
    if (operand->role == OPERAND_MEMORY) put(writer, "[");
    put_value(writer, operand_value(writer, operand));
    if (operand->role != OPERAND_MEMORY) return;
    if (operand->expr->op == EXPR_ADD) {
        put(writer, "+");
        put_number(writer, (int32_t)operand->expr->args[1]->value.integer);
    }
    put(writer, "]");
}

static void put_instruction(Writer *writer, const Instruction *instruction, bool is_single) {
    const char *rest = instruction->text, *comment = NULL;
    if (instruction->buffer) comment = format_string(writer->ir->context, " // buffer %d", instruction->buffer);
    int used = 0;
    for (const char *mark; (mark = strchr(rest, '$')); rest = mark + 1) {
        ENSURE(writer->ir->context, used < instruction->operands.count);
        put_pattern_piece(writer, rest, (size_t)(mark - rest), comment);
        put_operand(writer, &instruction->operands.items[used++]);
    }
    put_pattern_piece(writer, rest, strlen(rest), comment);
    if (is_single) put(writer, ";");
    if (comment) put(writer, comment);
    put(writer, "\n");
}

static void set_defaults(Writer *writer, const Instruction *instruction) {
    const Operand *result = instruction->operands.items;
    vec_each (operand, instruction->operands)
        if (operand->role == OPERAND_DEFAULT) compute_into(writer, register_of(writer, result++->expr), operand->expr);
}

static void print_instruction(Writer *writer, const Instruction *instruction) {
    vec_each (operand, instruction->operands) {
        if (operand->role == OPERAND_WRITTEN && operand->expr->op == EXPR_VAR)
            bind_variable(writer, operand->expr->var);
        else if (operand->role != OPERAND_DEFAULT)
            operand_value(writer, operand);
    }
    set_defaults(writer, instruction);
    if (!instruction->text[0]) return;
    bool is_single = !strchr(instruction->text, ';'), wanted = true;
    Value guard = instruction->guard ? condition_of(writer, instruction->guard, &wanted) : (Value){0};
    int skip = guard.bank && !is_single ? writer->labels++ : -1;
    if (skip >= 0) put_branch(writer, &guard, !wanted, skip);
    begin_line(writer);
    if (guard.bank && is_single) {
        put(writer, wanted ? "@" : "@!");
        put_value(writer, guard);
        put(writer, " ");
    }
    put_instruction(writer, instruction, is_single);
    if (skip >= 0) put_label(writer, skip);
}

// ---- Control flow ----

static int destination(Writer *writer, const Stmt *jump, Exits *exits) {
    ENSURE(writer->ir->context, exits);
    *(jump->kind == STMT_BREAK ? &exits->breaks : &exits->continues) = true;
    return jump->kind == STMT_BREAK ? exits->end : exits->next;
}

static void print_if(Writer *writer, const Stmt *stmt, Exits *exits) {
    if (stmt->body.count == 1 && leaves_a_trip(stmt->body.items[0])) {
        branch_if(writer, stmt->value, true, destination(writer, stmt->body.items[0], exits));
        print_block(writer, stmt->otherwise, exits);
        return;
    }
    int otherwise = writer->labels++, end = stmt->otherwise.count ? writer->labels++ : otherwise;
    branch_if(writer, stmt->value, false, otherwise);
    print_block(writer, stmt->body, exits);
    if (stmt->otherwise.count) {
        put_branch(writer, NULL, true, end);
        put_label(writer, otherwise);
        print_block(writer, stmt->otherwise, exits);
    }
    put_label(writer, end);
}

static void begin_loop(Writer *writer, const Stmt *loop, int top) {
    put_label(writer, top);
    if (loop_stays_rolled(loop)) put(writer, "\t.pragma \"nounroll\";\n");
}

static void put_counting(Writer *writer, const char *opcode, DType type, Value result, Value a, Value b) {
    begin_line(writer);
    text_printf(&writer->code, "%s.%c%d ", opcode, dtype_is_signed(type) ? 's' : 'u',
                dtype_bits(type) < 16 ? 16 : dtype_bits(type));
    const Value operands[] = {result, a, b};
    for (int i = 0; i < COUNT_OF(operands); i++) {
        put_value(writer, operands[i]);
        put(writer, i + 1 < COUNT_OF(operands) ? ", " : ";\n");
    }
}

static void print_for(Writer *writer, const Stmt *loop) {
    DType type = loop->var->expr->type;
    int top = writer->labels++;
    Exits exits = {.next = writer->labels++};
    exits.end = writer->labels++;
    Value trips = value_of(writer, loop->value), counter = bind_variable(writer, loop->var);
    Value more = new_register(writer, TYPE_BOOL);
    put_move(writer, counter, (Value){.constant = expr_const(writer->ir, type, 0)});
    if (loop->value->min <= 0) {
        put_counting(writer, "setp.lt", type, more, counter, trips);
        put_branch(writer, &more, false, exits.end);
        exits.breaks = true;
    }
    begin_loop(writer, loop, top);
    print_block(writer, loop->body, &exits);
    if (exits.continues) put_label(writer, exits.next);
    writer->at = loop->at;
    put_counting(writer, "add", type, counter, counter, (Value){.constant = expr_const(writer->ir, type, 1)});
    put_counting(writer, "setp.lt", type, more, counter, trips);
    put_branch(writer, &more, true, top);
    if (exits.breaks) put_label(writer, exits.end);
}

static void print_forever(Writer *writer, const Stmt *loop) {
    Exits exits = {.next = writer->labels++};
    exits.end = writer->labels++;
    Block body = loop->body;
    bool ends_in_break = body.count && vec_last(body)->kind == STMT_BREAK;
    body.count -= ends_in_break;
    begin_loop(writer, loop, exits.next);
    print_block(writer, body, &exits);
    if (!ends_in_break) put_branch(writer, NULL, true, exits.next);
    if (exits.breaks) put_label(writer, exits.end);
}

static void print_statements(Writer *writer, Block block, Exits *exits) {
    vec_each (item, block) {
        const Stmt *stmt = *item;
        if (stmt->at.line) writer->at = stmt->at;
        switch (stmt->kind) {
        case STMT_LET: print_let(writer, stmt->var, stmt->value); break;
        case STMT_STORE: compute_into(writer, register_of(writer, stmt->store.target), stmt->value); break;
        case STMT_INSTRUCTION: print_instruction(writer, &stmt->instruction); break;
        case STMT_IF: print_if(writer, stmt, exits); break;
        case STMT_FOR: print_for(writer, stmt); break;
        case STMT_FOREVER: print_forever(writer, stmt); break;
        case STMT_BREAK:
        case STMT_CONTINUE: put_branch(writer, NULL, true, destination(writer, stmt, exits)); break;
        default:
            ENSURE(writer->ir->context, stmt->kind == STMT_RETURN);
            begin_line(writer);
            put(writer, "ret;\n");
        }
    }
}

void print_body(Writer *writer) {
    open_stretch(writer);
    writer->outermost = writer->stretch;
    print_statements(writer, writer->entry->body, NULL);
    put(writer, "\tret;\n");
}
