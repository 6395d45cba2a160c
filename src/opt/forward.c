// Store-to-load forwarding in shared memory. Kernels often pass a tile through it from one loop to the next, where
// each thread turns out to read only what it wrote:
//
//     st.shared [p], x
//     y = ld.shared [p]     =>     y = x
//
// No other thread's store can come between them unless something synchronises there. If that was the buffer's only
// reader, its stores go too.
#include "ir/walk.h"
#include "opt/obstacles.h"

enum { REMEMBERED = 16 }; // stores, each of which keeps its registers until the load

typedef struct {
    Ir *ir;
    bool *forwarded, *read; // by slot
    bool has_forwarded;
} Forwarder;

typedef struct {
    const Instruction *at[REMEMBERED];
    int count;
} Stores;

static bool is_shared_transfer(const Stmt *stmt) {
    const Instruction *instruction = &stmt->instruction;
    return stmt->kind == STMT_INSTRUCTION && instruction->transfer && instruction->transfer->space == SPACE_SHARED;
}

static bool orders_no_memory(const Stmt *stmt) {
    if (stmt->kind != STMT_INSTRUCTION) return stmt->kind == STMT_LET || stmt->kind == STMT_STORE;
    return stmt->instruction.transfer || is_note(stmt) || is_instruction(stmt, "shfl.");
}

static void note_store(Stores *stores, const Instruction *store) {
    int kept = 0;
    for (int i = stores->count == REMEMBERED; i < stores->count; i++)
        if (stores->at[i]->buffer != store->buffer || !may_overlap(stores->at[i], store))
            stores->at[kept++] = stores->at[i];
    stores->count = kept;
    if (!store->guard) stores->at[stores->count++] = store;
}

// A store's operands are its address and its words; an unguarded load's are its words and its address.
static bool gives_same_words(const Instruction *store, const Instruction *load) {
    if (store->buffer != load->buffer || transfer_address(store) != transfer_address(load) ||
        store->transfer->bytes != load->transfer->bytes || store->operands.count != load->operands.count)
        return false;
    for (int i = 1; i < store->operands.count; i++) {
        const Expr *word = store->operands.items[i].expr, *result = load->operands.items[i - 1].expr;
        if (word->uses & USES_MEMORY || result->op != EXPR_VAR || word->type != result->type) return false;
    }
    return true;
}

static bool forward(Forwarder *forwarder, const Stores *stores, const Stmt *stmt, Block *out) {
    const Instruction *load = &stmt->instruction;
    for (int i = 0; i < stores->count && !load->guard; i++) {
        if (!gives_same_words(stores->at[i], load)) continue;
        for (int word = 1; word < load->operands.count; word++) {
            Stmt *let = thin_add(forwarder->ir, out, STMT_LET, stmt->at);
            let->var = load->operands.items[word - 1].expr->var;
            let->value = stores->at[i]->operands.items[word].expr;
        }
        return forwarder->has_forwarded = forwarder->forwarded[load->buffer] = true;
    }
    return false;
}

static void forward_in(Forwarder *forwarder, Block *block) {
    Stores stores = {.count = 0};
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        forward_in(forwarder, &stmt->body);
        forward_in(forwarder, &stmt->otherwise);
        bool is_shared = is_shared_transfer(stmt), is_store = is_shared && stmt->instruction.transfer->is_store;
        if (!orders_no_memory(stmt)) stores.count = 0;
        if (is_store) note_store(&stores, &stmt->instruction);
        if (is_shared && !is_store && forward(forwarder, &stores, stmt, &out)) continue;
        if (stmt->kind == STMT_INSTRUCTION && !is_store && !is_note(stmt))
            forwarder->read[stmt->instruction.buffer] = true;
        vec_push(forwarder->ir->context, &out, stmt);
    }
    *block = out;
}

static void drop_stores(const bool *unread, Block *block) {
    int kept = 0;
    vec_each (stmt, *block) {
        drop_stores(unread, &(*stmt)->body);
        drop_stores(unread, &(*stmt)->otherwise);
        if (!is_shared_transfer(*stmt) || !unread[(*stmt)->instruction.buffer]) block->items[kept++] = *stmt;
    }
    block->count = kept;
}

void forward_stores(const Unit *unit) {
    Entry *entry = unit->entry;
    Context *context = unit->ir->context;
    int slots = entry->shared.count + 1;
    if (slots == 1) return;
    Forwarder forwarder = {unit->ir, NEW_ARRAY(context, bool, slots), NEW_ARRAY(context, bool, slots), false};
    forward_in(&forwarder, &entry->body);
    if (!forwarder.has_forwarded) return;
    bool *unread = NEW_ARRAY(context, bool, slots);
    vec_each (slot, entry->shared)
        unread[slot->id] = slot->is_plain && forwarder.forwarded[slot->id] && !forwarder.read[slot->id];
    drop_stores(unread, &entry->body);
}
