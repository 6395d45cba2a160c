// The report as a web page: for each kernel its geometry, its source beside the decisions, and then the pictures.
#include "report/html/page.h"

#include "ir/print.h"
#include "plan/select/tmem.h"

static bool is_profiled(const KernelPlan *plan) {
    return plan->probes;
}

static bool has_prediction(const KernelPlan *plan) {
    return plan->prediction;
}

static bool has_fragments(const KernelPlan *plan) {
    return plan->fragments.count;
}

static bool has_shared_memory(const KernelPlan *plan) {
    return plan->shared.count;
}

static bool has_tensor_memory(const KernelPlan *plan) {
    return plan->tmem->buffers.count;
}

static bool has_bank_accesses(const KernelPlan *plan) {
    return plan->bank_accesses.count;
}

static const struct {
    const char *name, *title, *introduction;
    bool (*applies)(const KernelPlan *); // NULL for always
    void (*add)(Page *);
} SECTIONS[] = {
    {"profile", "Measured time",
     "Where the first warp of each warpgroup spent its time. A colour is a source line, and a thin bar is a wait. An "
     "asynchronous copy or MMA shows where it is issued, and again as the wait for it. Point at a bar for more.",
     is_profiled, add_timeline},
    {"time", "Where the time goes",
     "Predicted from the code, for the architecture's usual card with nothing in its caches.", has_prediction,
     add_prediction},
    {"source", "Source and decisions",
     "What the compiler chose for each line, and the faster ways that it passed over.", NULL, add_source},
    {"threads", "Who holds each element",
     "Fragments with the same layout share a picture. Point at an element for its thread and register.", has_fragments,
     add_fragments},
    {"shared", "Shared memory over time",
     "Time runs across, through the statements as they were scheduled. Buffers that are never alive together may take "
     "the same bytes.",
     has_shared_memory, add_shared_map},
    {"tmem", "Tensor memory",
     "The lanes and columns that each buffer takes. Allocations are drawn side by side; the hardware chooses where "
     "they lie.",
     has_tensor_memory, add_tensor_memory},
    {"banks", "Bank conflicts",
     "One instruction of the first warp, for each access to shared memory in a copy or a parallel loop, but for those "
     "under an inner branch or loop. A cell has the lane that reaches that bank. A row is one pass, and a red one is "
     "there only because of a "
     "conflict.",
     has_bank_accesses, add_banks},
};

static bool applies(const Page *page, int section) {
    return !SECTIONS[section].applies || SECTIONS[section].applies(page->kernel->plan);
}

static void add_fact(Page *page, const char *name, const char *value) {
    markup(page, "<div><dt>%s</dt><dd>%s</dd></div>\n", name, value);
}

static void add_facts(Page *page, const Entry *entry) {
    Ir *ir = page->compilation->ir;
    Context *context = page->context;
    markup(page, "<dl class='facts'>\n");
    add_fact(page, entry->persistent ? "tiles, for persistent blocks" : "blocks",
             format_string(context, "%s × %s × %s", expr_text(ir, entry->grid[0]), expr_text(ir, entry->grid[1]),
                           expr_text(ir, entry->grid[2])));
    if (kernel_cluster_size(page->kernel) > 1)
        add_fact(page, "blocks in a cluster", format_string(context, "%d", kernel_cluster_size(page->kernel)));
    add_fact(page, "threads in a block", format_string(context, "%d", entry->threads));
    add_fact(
        page, "bytes of shared memory",
        format_string(context, "%lld of %d", (long long)entry->shared_bytes, page->compilation->target->shared_limit));
    if (has_tensor_memory(page->kernel->plan))
        add_fact(page, "columns of tensor memory",
                 format_string(context, "%d of %d", page->kernel->plan->tmem->arena.total, TMEM_COLUMNS));
    if (page->request->usage) {
        const MachineUsage *usage = &page->request->usage[page->number];
        add_fact(page, "registers in a thread", format_string(context, "%d", usage->registers));
        add_fact(page, "bytes spilled", format_string(context, "%d", usage->local_bytes));
        add_fact(page, "blocks on an SM", format_string(context, "%d", usage->resident_blocks));
    }
    markup(page, "</dl>\n");
}

static void add_kernel(Page *page, const Entry *entry) {
    markup(page, "<article>\n<h2>%s</h2>\n", entry->name);
    add_facts(page, entry);
    markup(page, "<nav>");
    for (int i = 0; i < COUNT_OF(SECTIONS); i++)
        if (applies(page, i))
            markup(page, "<a href='#%s-%d'>%s</a> ", SECTIONS[i].name, page->number, SECTIONS[i].title);
    markup(page, "</nav>\n");
    for (int i = 0; i < COUNT_OF(SECTIONS); i++) {
        if (!applies(page, i)) continue;
        markup(page, "<section id='%s-%d'>\n<h3>%s</h3>\n<p class='lead'>%s</p>\n", SECTIONS[i].name, page->number,
               SECTIONS[i].title, SECTIONS[i].introduction);
        SECTIONS[i].add(page);
        markup(page, "</section>\n");
    }
    markup(page, "</article>\n");
}

const char *report_html(const Compilation *compilation, const Module *module, const PageRequest *request) {
    const Function *function = compilation->function;
    Context *context = compilation->ir->context;
    Page page = {context, {.context = context}, .compilation = compilation, .request = request};
    markup(&page,
           "<!DOCTYPE html>\n<html lang='en'>\n<head>\n<meta charset='utf-8'>\n"
           "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
           "<meta name='viewport' content='width=device-width'>\n<title>%s for %s</title>\n",
           function->name, compilation->target->name);
    add_style(&page);
    markup(&page, "</head>\n<body>\n<h1>%s <small>for %s</small></h1>\n", function->name, compilation->target->name);
    vec_each (note, module->notes) markup(&page, "<p class='bad'>%s</p>\n", *note);
    if (request->remarks && *request->remarks) markup(&page, "<p class='bad'>%s</p>\n", request->remarks);
    for (; page.number < module->entries.count; page.number++) {
        page.kernel = function->kernels.items[page.number];
        add_kernel(&page, module->entries.items[page.number]);
    }
    markup(&page, "</body>\n</html>\n");
    return text_string(&page.text);
}
