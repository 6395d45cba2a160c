// Names lines, threads and elements, and words the reports of faults and deadlocks.
#include "sim/machine/report.h"

#include <stdio.h>

const char *tilecc_sim_status_name(tilecc_sim_status status) {
    static const char *const NAMES[] = {"ok",      "race",        "bounds", "misaligned", "uninitialized",
                                        "async",   "deadlock",    "tmem",   "assert",     "unsupported",
                                        "invalid", "interrupted", "memory"};
    return (unsigned)status < (unsigned)COUNT_OF(NAMES) ? NAMES[status] : "unknown";
}

const char *sim_name_line(Cluster *cluster, const Instruction *in) {
    vec_each (file, cluster->launch->module->files)
        if (file->index == in->from->file && in->from->line > 0)
            return format_string(&cluster->context, "%s:%d", file->name, in->from->line);
    return format_string(&cluster->context, "ptx:%d", in->from->ptx_line);
}

const char *sim_name_instruction(Cluster *cluster, const Instruction *in) {
    const char *opcode = in->from->opcode, *end = opcode + strcspn(opcode, ".");
    for (int words = strncmp(opcode, "cp.", 3) == 0 ? 2 : 1; *end && words > 0; words--)
        end += 1 + strcspn(end + 1, ".");
    return format_string(&cluster->context, "%.*s at %s", (int)(end - opcode), opcode, sim_name_line(cluster, in));
}

static const char *name_block(const Block *block) {
    return format_string(&block->cluster->context, "block (%u, %u, %u)", block->id[0], block->id[1], block->id[2]);
}

const char *sim_name_thread(const Warp *warp, int lane) {
    Context *context = &warp->cluster->context;
    if (lane == NO_LANE) return format_string(context, "warp %d of %s", warp->index, name_block(warp->block));
    return format_string(context, "thread %d of %s", warp->index * WARP_LANES + lane, name_block(warp->block));
}

static const char *name_in_buffer(Cluster *cluster, const SharedBuffer *buffer, uint32_t offset) {
    if (!buffer) return NULL;
    const tilecc_sim_launch *request = cluster->launch->request;
    offset -= buffer->offset + (buffer->id >= 0 ? cluster->launch->dynamic_start : 0);
    if (offset >= buffer->bytes) return NULL;
    char name[256];
    if (buffer->id >= 0 && request->name_element &&
        request->name_element(request->user, buffer->id, offset, name, sizeof name))
        return copy_string(&cluster->context, name);
    return format_string(&cluster->context, "byte %u of %s", offset, buffer->name);
}

const char *sim_name_shared(Cluster *cluster, const Instruction *in, uint32_t offset) {
    const Launch *launch = cluster->launch;
    const char *name = NULL;
    for (int i = 0; in && !name && i < COUNT_OF(in->from->buffers); i++)
        name = name_in_buffer(cluster, in->from->buffers[i], offset);
    vec_each (buffer, launch->kernel->buffers) name = name ? name : name_in_buffer(cluster, buffer, offset);
    vec_each (variable, launch->kernel->variables) name = name ? name : name_in_buffer(cluster, variable, offset);
    if (name) return name;
    return format_string(&cluster->context, "byte %lld of dynamic shared memory",
                         (long long)offset - launch->dynamic_start);
}

static uintptr_t distance(const Range *range, uintptr_t address) {
    return address < range->start ? range->start - address : address >= range->end ? address - range->end + 1 : 0;
}

const char *sim_name_global(Cluster *cluster, uintptr_t address) {
    const Launch *launch = cluster->launch;
    const Range *nearest = NULL;
    for (const Range *range = launch->ranges; range < launch->ranges + launch->range_count; range++)
        if (!nearest || distance(range, address) < distance(nearest, address)) nearest = range;
    if (!nearest || distance(nearest, address) > (nearest->end - nearest->start) * 4 + 65536)
        return format_string(&cluster->context, "address 0x%llx", (unsigned long long)address);
    long long bytes = (long long)(address - nearest->start), size = (long long)(nearest->end - nearest->start);
    int bits = nearest->element_bits ? nearest->element_bits : 8;
    long long index = (bytes * 8 - (bytes < 0 ? bits - 1 : 0)) / bits;
    const char *name = format_string(&cluster->context, "%s %lld of %s", nearest->element_bits ? "element" : "byte",
                                     index, nearest->name);
    return distance(nearest, address) ? format_string(&cluster->context, "%s, which has %lld", name, size * 8 / bits)
                                      : name;
}

static _Noreturn void end_launch(Cluster *cluster, tilecc_sim_status status, const Text *text) {
    cluster->error.status = status;
    snprintf(cluster->error.message, sizeof cluster->error.message, "%s", text_string(text));
    fail_again(&cluster->context);
}

void sim_fault(const Warp *warp, int lane, tilecc_sim_status status, const char *format, ...) {
    Text text = {.context = &warp->cluster->context};
    text_printf(&text, "%s: ", sim_name_line(warp->cluster, warp->at));
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    text_printf(&text, "\n  in %s, at line %d of the PTX: %s", sim_name_thread(warp, lane), warp->at->from->ptx_line,
                warp->at->from->opcode);
    end_launch(warp->cluster, status, &text);
}

static const char *explain_wait(const Warp *warp) {
    if (!warp->alive || !warp->wait.at) return "";
    Text text = {.context = &warp->cluster->context};
    text_printf(&text, "%s: ", sim_name_instruction(warp->cluster, warp->wait.at));
    warp->wait.explain(warp, &text);
    return text_string(&text);
}

// One line for each run of warps that wait for the same thing.
static void list_waits(const Block *block, Text *text) {
    int count = block->cluster->launch->block_warps;
    for (int first = 0, end = 1; first < count; first = end++) {
        const char *why = explain_wait(&block->warps[first]);
        while (end < count && !strcmp(why, explain_wait(&block->warps[end]))) end++;
        text_printf(text, "\n  threads %d to %d of %s ", first * WARP_LANES, end * WARP_LANES - 1, name_block(block));
        if (*why)
            text_printf(text, "wait in %s", why);
        else
            text_add(text, block->warps[first].alive ? "go round a loop" : "have exited");
    }
}

void sim_report_deadlock(Cluster *cluster, const char *hint) {
    const Instruction *first = NULL;
    for (const Warp *warp = cluster->warps; warp < cluster->warps + cluster->warp_count && !first; warp++)
        if (warp->alive) first = warp->wait.at;
    Text text = {.context = &cluster->context};
    if (first) text_printf(&text, "%s: ", sim_name_line(cluster, first));
    text_printf(&text, "deadlock: no thread can go on%s", hint);
    for (int rank = 0; rank < cluster->launch->cluster_blocks; rank++) list_waits(&cluster->blocks[rank], &text);
    end_launch(cluster, TILECC_SIM_DEADLOCK, &text);
}
