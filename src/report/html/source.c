// The kernel's source, with each decision beside its line. Only the lines of the kernel and its macros are shown.
#include "report/html/page.h"

#include "plan/select/tmem.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_GAP = 8, LONGEST_LINE = 400 };

static const SourceFile *source_file(Page *page, const char *name) {
    vec_each (file, page->files)
        if (!strcmp((*file)->name, name)) return *file;
    SourceFile *file = NEW(page->context, SourceFile);
    file->name = name;
    vec_push(page->context, &page->files, file);
    const char *text = *name ? page->request->read(page->context, name, page->request->data) : NULL;
    for (const char *end; text && (end = strchr(text, '\n')); text = end + 1) {
        int length = (int)min64(end - text, LONGEST_LINE);
        while (length && (text[length] & 0xC0) == 0x80) length--;
        vec_push(page->context, &file->lines,
                 format_string(page->context, "%.*s%s", length, text, text + length < end ? " …" : ""));
    }
    return file;
}

static const char *line_of(const SourceFile *file, int line) {
    return line >= 1 && line <= file->lines.count ? file->lines.items[line - 1] : "";
}

static size_t indent_of(const char *line) {
    return strspn(line, " \t");
}

void quote_line(Page *page, Position at) {
    if (!at.line || !at.file) return;
    const char *line = line_of(source_file(page, at.file), at.line);
    markup(page, "<p class='faint'>line %d &ensp;<code>%s</code></p>\n", at.line, line + indent_of(line));
}

// ---- What stands beside a line ----

// With nothing else set, it only asks for its line to be shown.
typedef struct {
    Position at;
    int order;
    const Note *note;
    const CopyPlan *copy;
    Buffer *buffer;
    const BankAccess *access;
} Remark;

typedef struct {
    Page *page;
    Vec(Remark) all;
} Remarks;

static void add_remark(Remarks *remarks, Remark remark) {
    if (!remark.at.line) remark.at = remarks->page->kernel->at;
    if (!remark.at.file) remark.at.file = "";
    remark.order = remarks->all.count;
    vec_push(remarks->page->context, &remarks->all, remark);
}

static void show_statement(Stmt *stmt, void *remarks) {
    add_remark(remarks, (Remark){.at = stmt->at});
}

static bool says_something(const Remark *remark) {
    return remark->note || remark->copy || remark->buffer || remark->access;
}

static int by_place(const void *left, const void *right) {
    const Remark *a = left, *b = right;
    int files = strcmp(a->at.file, b->at.file);
    return files ? files : a->at.line != b->at.line ? a->at.line - b->at.line : a->order - b->order;
}

static Remarks gather_remarks(Page *page) {
    const KernelPlan *plan = page->kernel->plan;
    Remarks remarks = {.page = page};
    vec_each (note, plan->notes) add_remark(&remarks, (Remark){note->at, .note = note});
    vec_each (buffer, plan->shared)
        if (!(*buffer)->arrivals) add_remark(&remarks, (Remark){(*buffer)->at, .buffer = *buffer});
    vec_each (buffer, plan->fragments) add_remark(&remarks, (Remark){(*buffer)->at, .buffer = *buffer});
    vec_each (buffer, plan->tmem->buffers) add_remark(&remarks, (Remark){(*buffer)->at, .buffer = *buffer});
    vec_each (copy, plan->copies) add_remark(&remarks, (Remark){(*copy)->at, .copy = *copy});
    vec_each (access, plan->bank_accesses)
        if (!access->in_copy) add_remark(&remarks, (Remark){access->at, .access = access});
    add_remark(&remarks, (Remark){.at = page->compilation->function->at});
    add_remark(&remarks, (Remark){.at = page->kernel->at});
    block_visit(page->kernel->body, show_statement, &remarks);
    qsort(remarks.all.items, (size_t)remarks.all.count, sizeof(Remark), by_place);
    return remarks;
}

void add_sentence(Page *page, const char *sentence) {
    for (const char *open, *close; (open = strchr(sentence, '`')) && (close = strchr(open + 1, '`'));
         sentence = close + 1)
        markup(page, "%s<code>%s</code>", format_string(page->context, "%.*s", (int)(open - sentence), sentence),
               format_string(page->context, "%.*s", (int)(close - open - 1), open + 1));
    markup(page, "%s", sentence);
}

// A long one may wrap before any of its dots.
static void add_opcode(Page *page, const char *opcode) {
    markup(page, "<code>");
    for (int length; *opcode; opcode += length) {
        length = 1 + (int)strcspn(opcode + 1, ".");
        markup(page, "%s<wbr>", format_string(page->context, "%.*s", length, opcode));
    }
    markup(page, "</code>");
}

static void add_copy_remark(Page *page, const CopyPlan *copy) {
    markup(page, "<p><span class='topic'>copy</span> <code>%s</code> → <code>%s</code></p>", copy->source,
           copy->target);
    vec_each (traffic, copy->traffic) {
        markup(page, "<p class='detail'>%lld × ", (long long)traffic->count);
        add_opcode(page, traffic->instruction);
        markup(page, ", %d bytes each", traffic->bytes);
        add_verdict(page, traffic->conflicts);
        markup(page, "</p>");
    }
    if (!copy->traffic.count) markup(page, "<p class='detail'>%s</p>", report_copy_summary(copy));
    vec_each (passed, copy->passed_over) {
        markup(page, "<p class='detail faint'>not %s: ", passed->path);
        add_sentence(page, passed->reason);
        markup(page, "</p>");
    }
}

static void add_buffer_remark(Page *page, Buffer *buffer) {
    static const char *const SECTIONS[] = {
        [SPACE_SHARED] = "shared", [SPACE_FRAGMENT] = "threads", [SPACE_TMEM] = "tmem"};
    const Buffer *governor = buffer_governor(buffer);
    const BufferPlan *plan = buffer_root(buffer)->plan;
    markup(page, "<p><span class='topic'>%s</span> <a href='#%s-%d'><code>%s</code></a>: ", space_name(buffer->space),
           SECTIONS[buffer->space], page->number, governor->name);
    if (plan->is_ring && governor->shape[0]->max > 1) markup(page, "%lld stages, ", (long long)governor->shape[0]->max);
    if (buffer->space == SPACE_SHARED)
        markup(page, "%lld bytes", (long long)plan->bytes);
    else if (buffer->space == SPACE_TMEM)
        markup(page, "%d columns", tmem_width(buffer));
    else
        markup(page, "%lld in each thread", (long long)layout_span(governor->layout, AXIS_REG));
    markup(page, " <span class='faint'>(%s)</span></p>", plan->reason);
}

static void add_remark_markup(Page *page, const Remark *remark) {
    if (remark->note) {
        markup(page, "<p><span class='topic'>%s</span> ", remark->note->topic);
        add_sentence(page, remark->note->text);
        markup(page, "</p>");
    }
    if (remark->access) {
        markup(page, "<p><span class='topic'>access</span> <a href='#banks-%d'><code>%s</code></a> by <code>%s</code>",
               page->number, remark->access->buffer->name, remark->access->instruction);
        add_verdict(page, remark->access->conflicts);
        markup(page, "</p>");
    }
    if (remark->copy) add_copy_remark(page, remark->copy);
    if (remark->buffer) add_buffer_remark(page, remark->buffer);
}

// ---- The listing ----

static void add_row(Page *page, const SourceFile *file, int line, const Remark *first, const Remark *end) {
    bool is_decided = first < end && says_something(first);
    if (!is_decided && line > file->lines.count) return;
    const char *text = line_of(file, line);
    markup(page, is_decided ? "<tr class='decided'>" : "<tr>");
    markup(page, "<th>%d</th><td class='text' style='--hang:%d'>%s</td><td>", line,
           (int)min64((int64_t)indent_of(text) + 4, 32), text);
    for (; first < end; first++) add_remark_markup(page, first);
    markup(page, "</td></tr>\n");
}

// Whether a line carries on the statement that starts on another.
static bool continues(const char *start, const char *line) {
    size_t indent = indent_of(line);
    return line[indent] && (indent > indent_of(start) || strchr(")]}", line[indent]));
}

// What lies between two lines that are shown; `next` is INT32_MAX after the last.
static void add_gap(Page *page, const SourceFile *file, int shown, int next) {
    int line = shown + 1;
    for (; line < next && line <= shown + LONGEST_GAP; line++) {
        if (next - shown > LONGEST_GAP && !continues(line_of(file, shown), line_of(file, line))) break;
        add_row(page, file, line, NULL, NULL);
    }
    if (line < next && next <= file->lines.count) markup(page, "<tr><th>⋮</th><td class='text'></td><td></td></tr>\n");
}

// Lists the file of the first remark, and returns the first remark on another.
static const Remark *add_file(Page *page, const Remark *remark, const Remark *end) {
    const SourceFile *file = source_file(page, remark->at.file);
    markup(page, "<table class='source'><caption><code>%s</code>%s</caption><colgroup><col><col><col></colgroup>\n",
           file->name, file->lines.count ? "" : " (its text is not at hand)");
    const Remark *last = remark;
    while (last < end && !strcmp(last->at.file, file->name)) last++;
    while (remark < last) {
        const Remark *first = remark;
        while (remark < last && remark->at.line == first->at.line) remark++;
        add_row(page, file, first->at.line, first, remark);
        add_gap(page, file, first->at.line, remark < last ? remark->at.line : INT32_MAX);
    }
    markup(page, "</table>\n");
    return last;
}

void add_source(Page *page) {
    Remarks remarks = gather_remarks(page);
    const Remark *end = remarks.all.items + remarks.all.count;
    for (const Remark *remark = remarks.all.items; remark < end;) remark = add_file(page, remark, end);
}
