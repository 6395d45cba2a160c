// The maps of shared memory, by byte and statement, and of tensor memory, by lane and column.
#include "report/html/page.h"

#include "plan/select/tmem.h"

#include <math.h>

enum { LEFT = 56, TOP = 22, WIDTH = 1160, HEIGHT = 280, LETTER_WIDTH = 7 };

// Writes the name in the middle of a box, if it fits there.
static void label_box(Page *page, const char *name, double x, double y, double width, double height) {
    double letters = 0;
    for (const char *byte = name; *byte; byte++) letters += (*byte & 0xC0) != 0x80;
    if (height >= 12 && width >= letters * LETTER_WIDTH)
        markup(page, "<text class='name' x='%g' y='%g'>%s</text>", x + width / 2, y + height / 2, name);
}

// ---- Shared memory ----

// Time runs in steps: a step is a run of statements on one line.
typedef struct {
    Page *page;
    int *step; // by statement, from 1
    Vec(int) lines;
    double across, down; // pixels for a step, and for a byte
} Chart;

static Chart chart_of(Page *page) {
    const KernelPlan *plan = page->kernel->plan;
    Chart chart = {page, NEW_ARRAY(page->context, int, plan->statement_lines.count + 1), .down = 0};
    for (int i = 0; i < plan->statement_lines.count; i++) {
        int line = plan->statement_lines.items[i];
        if (!i || (line && line != vec_last(chart.lines))) vec_push(page->context, &chart.lines, line);
        chart.step[i + 1] = chart.lines.count - 1;
    }
    chart.across = 1.0 * WIDTH / chart.lines.count;
    chart.down = 1.0 * HEIGHT / (double)plan->shared_bytes;
    return chart;
}

static int step_at(const Chart *chart, int statement) {
    return chart->step[min64(statement, chart->page->kernel->plan->statement_lines.count)];
}

static void add_axes(const Chart *chart) {
    Page *page = chart->page;
    markup(page, "<rect class='free' x='%d' y='%d' width='%d' height='%d'/>", LEFT, TOP, WIDTH, HEIGHT);
    markup(page, "<text class='axis left' x='%d' y='8'>line</text>", LEFT - 6);
    for (int step = 0; step < chart->lines.count; step += (int)ceil(30 / chart->across)) {
        double x = LEFT + step * chart->across;
        markup(page, "<line x1='%g' x2='%g' y1='%d' y2='%d'/>", x, x, TOP - 6, TOP + HEIGHT);
        if (chart->lines.items[step])
            markup(page, "<text class='axis' x='%g' y='8'>%d</text>\n", x + chart->across / 2,
                   chart->lines.items[step]);
    }
    int64_t total = page->kernel->plan->shared_bytes, pitch = 4;
    while (pitch * 8 < total) pitch *= 2;
    for (int64_t byte = 0; byte <= total; byte += pitch)
        markup(page, "<text class='axis left' x='%d' y='%g'>%lld %s</text>\n", LEFT - 6,
               TOP + (double)byte * chart->down, (long long)(pitch < 1024 ? byte : byte / 1024),
               pitch < 1024 ? "B" : "KiB");
}

// One box, or one for each stage of a ring.
static void add_lifetime(const Chart *chart, Buffer *buffer, int colour) {
    Page *page = chart->page;
    const BufferPlan *plan = buffer->plan;
    const Buffer *governor = buffer_governor(buffer);
    int first = step_at(chart, plan->first_use), last = step_at(chart, plan->last_use);
    int stages = plan->is_ring && !buffer->arrivals ? (int)governor->shape[0]->max : 1;
    double x = LEFT + first * chart->across, width = (last - first + 1) * chart->across;
    double height = (double)plan->bytes * chart->down / stages;
    markup(page, "<g><title>%s: bytes %lld to %lld</title>", governor->name, (long long)plan->offset,
           (long long)(plan->offset + plan->bytes));
    for (int stage = 0; stage < stages; stage++) {
        double y = TOP + (double)plan->offset * chart->down + stage * height;
        markup(page, "<rect class='c%d' x='%g' y='%g' width='%g' height='%g'/>", colour, x, y, fmax(width - 1, 1),
               fmax(height - 1, 1));
        label_box(page,
                  stages > 1 ? format_string(page->context, "%s, stage %d", governor->name, stage) : governor->name, x,
                  y, width, height);
    }
    markup(page, "</g>\n");
}

static void add_shared_row(const Chart *chart, Buffer *buffer, int colour) {
    Page *page = chart->page;
    const BufferPlan *plan = buffer->plan;
    const Buffer *governor = buffer_governor(buffer);
    markup(page,
           "<tr><td><span class='swatch c%d'></span><code>%s</code></td><td><code>%s</code></td>"
           "<td class='number'>%lld</td><td class='number'>%lld</td><td>",
           colour, governor->name, report_buffer_type(page->context, governor), (long long)plan->offset,
           (long long)plan->bytes);
    if (buffer->arrivals)
        markup(page, "<span class='faint'>barriers</span></td></tr>\n");
    else
        markup(page, "<code>%s</code> <span class='faint'>(%s)</span></td></tr>\n",
               layout_text(page->context, governor->layout), plan->reason);
}

void add_shared_map(Page *page) {
    Buffers shared = page->kernel->plan->shared;
    Chart chart = chart_of(page);
    open_picture(page, LEFT + WIDTH, TOP + HEIGHT + 8, "the bytes that each shared buffer takes, and when");
    add_axes(&chart);
    for (int i = 0; i < shared.count; i++) add_lifetime(&chart, shared.items[i], i % COLOURS);
    markup(page, "</svg>\n<table class='list'><tr><th>buffer</th><th>type</th><th class='number'>offset</th>"
                 "<th class='number'>bytes</th><th>layout</th></tr>\n");
    for (int barriers = 0; barriers < 2; barriers++)
        for (int i = 0; i < shared.count; i++)
            if (!!shared.items[i]->arrivals == barriers) add_shared_row(&chart, shared.items[i], i % COLOURS);
    markup(page, "</table>\n");
}

// ---- Tensor memory ----

enum { LANE_HEIGHT = 2 };

static double column_x(int column) {
    return LEFT + 1.0 * column * WIDTH / TMEM_COLUMNS;
}

// Where an allocation is drawn. The hardware chooses where it lies.
static int allocation_start(const Arena *arena, int allocation) {
    int start = 0;
    for (int i = 0; i < allocation; i++) start += arena->widths.items[i];
    return start;
}

static void mark_lanes(const Layout *layout, int digit, int64_t lane, bool *used) {
    while (digit < layout->count && layout->digits[digit].axis != AXIS_LANE) digit++;
    if (digit == layout->count && lane < TMEM_LANES) used[lane] = true;
    for (int64_t i = 0; digit < layout->count && i < layout->digits[digit].extent; i++)
        mark_lanes(layout, digit + 1, lane + i * layout->digits[digit].stride, used);
}

static void find_lanes(const Layout *layout, bool *used) {
    const int32_t *lanes = layout->table ? layout->table->coordinates[AXIS_LANE] : NULL;
    int64_t points = lanes ? layout_elements(layout) * layout->table->replicas : 1;
    for (int64_t i = 0; i < points; i++)
        mark_lanes(layout, 0, layout->origin[AXIS_LANE] + (lanes ? lanes[i] : 0), used);
}

// A box for each run of lanes that the buffer uses.
static void add_tenant(Page *page, Buffer *buffer, int colour) {
    const Buffer *governor = buffer_governor(buffer);
    const BufferPlan *plan = buffer->plan;
    int start = allocation_start(&page->kernel->plan->tmem->arena, plan->allocation) + plan->column;
    double x = column_x(start), width = column_x(start + tmem_width(buffer)) - x;
    bool used[TMEM_LANES + 1] = {0};
    find_lanes(governor->layout, used);
    markup(page, "<g><title>%s: columns %d to %d of allocation %d</title>", governor->name, plan->column,
           plan->column + tmem_width(buffer), plan->allocation);
    for (int lane = 0, end = 0; lane < TMEM_LANES; lane = ++end) {
        while (used[end]) end++;
        if (end == lane) continue;
        int y = 2 * TOP + lane * LANE_HEIGHT, height = (end - lane) * LANE_HEIGHT;
        markup(page, "<rect class='c%d' x='%g' y='%d' width='%g' height='%d'/>", colour, x, y, width - 1, height);
        label_box(page, governor->name, x, y, width, height);
    }
    markup(page, "</g>\n");
}

static void add_allocation(Page *page, int start, int columns, const char *name) {
    double x = column_x(start), width = column_x(start + columns) - x;
    markup(page, "<rect class='%s' x='%g' y='%d' width='%g' height='%d'/>", name ? "taken" : "free", x, TOP, width - 1,
           TOP + TMEM_LANES * LANE_HEIGHT);
    markup(page, "<text class='axis' x='%g' y='%d'>%s</text>\n", x + width / 2, TOP + TOP / 2,
           name ? name : "not taken");
}

static void add_tenant_row(Page *page, Buffer *buffer, int colour) {
    const Buffer *governor = buffer_governor(buffer);
    const BufferPlan *plan = buffer->plan;
    markup(page,
           "<tr><td><span class='swatch c%d'></span><code>%s</code></td><td><code>%s</code></td>"
           "<td class='number'>%d</td><td class='number'>%d to %d</td>"
           "<td><code>%s</code> <span class='faint'>(%s%s)</span></td></tr>\n",
           colour, governor->name, report_buffer_type(page->context, governor), plan->allocation, plan->column,
           plan->column + tmem_width(buffer), layout_text(page->context, governor->layout), plan->reason,
           plan->freed_by_hand ? "; freed by hand" : "");
}

void add_tensor_memory(Page *page) {
    const TmemPlan *plan = page->kernel->plan->tmem;
    const Arena *arena = &plan->arena;
    open_picture(page, LEFT + WIDTH, 2 * TOP + TMEM_LANES * LANE_HEIGHT,
                 "the lanes and columns that each buffer takes");
    markup(page, "<text class='axis left' x='%d' y='8'>column</text>", LEFT - 10);
    for (int column = 0; column < TMEM_COLUMNS; column += 32)
        markup(page, "<text class='axis' x='%g' y='8'>%d</text>", column_x(column), column);
    for (int lane = 0; lane < TMEM_LANES; lane += WARP)
        markup(page, "<text class='axis left' x='%d' y='%d'>lane %d</text>", LEFT - 6, 2 * TOP + lane * LANE_HEIGHT,
               lane);
    for (int i = 0; i < arena->widths.count; i++)
        add_allocation(page, allocation_start(arena, i), arena->widths.items[i],
                       format_string(page->context, "allocation %d", i));
    if (arena->total < TMEM_COLUMNS) add_allocation(page, arena->total, TMEM_COLUMNS - arena->total, NULL);
    for (int i = 0; i < plan->buffers.count; i++) add_tenant(page, plan->buffers.items[i], i % COLOURS);
    markup(page, "</svg>\n<table class='list'><tr><th>buffer</th><th>type</th><th class='number'>allocation</th>"
                 "<th class='number'>columns</th><th>layout</th></tr>\n");
    for (int i = 0; i < plan->buffers.count; i++) add_tenant_row(page, plan->buffers.items[i], i % COLOURS);
    markup(page, "</table>\n");
}
