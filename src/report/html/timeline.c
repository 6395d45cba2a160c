// A profile on the page: the costliest lines, one block from start to end, and a few iterations of each busy loop over
// the timeline that the scheduler predicted for it. A colour stands for a source line, and a wait is a thin bar.
#include "report/html/page.h"
#include "report/measured.h"

#include <math.h>
#include <stdlib.h>

enum { LABELS = 190, WIDTH = 1080, ROW = 26, AXIS = 20, MOST_LOOPS = 3, MOST_ROWS = 14, SHOWN_ITERATIONS = 2 };
enum { MOST_BARS = 400, COLUMN = 9 }; // more intervals than that are drawn as shares, in columns of this many pixels

typedef struct {
    Page *page;
    const MeasuredKernel *kernel;
    const char *unit;
    Vec(int) lines;       // by colour
    double first, cycles; // the time at the left edge, and from there to the right
    int y;
} Chart;

static int colour_of(Chart *chart, Position at) {
    for (int i = 0; i < chart->lines.count; i++)
        if (chart->lines.items[i] == at.line) return i % COLOURS;
    vec_push(chart->page->context, &chart->lines, at.line);
    return (chart->lines.count - 1) % COLOURS;
}

// ---- The table ----

static void add_role_rows(Chart *chart, const MeasuredRole *role) {
    Page *page = chart->page;
    for (int i = 0; i < role->lines.count && i < MOST_ROWS; i++) {
        const MeasuredLine *line = &role->lines.items[i];
        double share = 100 * line->cycles / fmax(chart->kernel->block_cycles, 1);
        if (i && share < 1) break;
        markup(page, "<tr><td class='role'>%s</td><td class='number'>%lld.%lld%%</td><td class='number'>%lld</td>",
               i ? "" : role->name, llround(10 * share) / 10, llround(10 * share) % 10, llround(line->cycles));
        markup(page, "<td class='number'>%lld</td><td><span class='swatch c%d'></span>", llround(line->count),
               colour_of(chart, line->probe->at));
        add_sentence(page, line->probe->what);
        markup(page, "</td><td class='quoted'>");
        quote_line(page, line->probe->at);
        markup(page, "</td></tr>\n");
    }
}

static void add_table(Chart *chart) {
    markup(chart->page,
           "<table class='list measured'>\n<tr><th>Role</th><th class='number'>Share</th><th class='number'>%s</th>"
           "<th class='number'>Times</th><th>Doing</th><th>Source</th></tr>\n",
           chart->page->request->measured->is_simulated ? "Instructions" : "Cycles");
    vec_each (role, chart->kernel->roles) add_role_rows(chart, role);
    markup(chart->page, "</table>\n");
}

// ---- Parts of a picture ----

static double x_of(const Chart *chart, double time) {
    return fmin(fmax((time - chart->first) / chart->cycles, 0), 1) * WIDTH;
}

static void open_chart(Chart *chart, int rows, double first, double cycles, const char *description) {
    chart->first = first;
    chart->cycles = fmax(cycles, 1);
    chart->y = AXIS - ROW;
    open_picture(chart->page, LABELS + WIDTH + 30, AXIS + rows * ROW, description);
    double step = pow(10, floor(log10(chart->cycles)));
    step = fmax(step / (chart->cycles / step < 2 ? 5 : chart->cycles / step < 5 ? 2 : 1), 1);
    markup(chart->page, "<text class='axis left' x='%d' y='8'>%s</text>\n", LABELS - 14, chart->unit);
    for (int tick = 0; tick * step <= chart->cycles; tick++) {
        double x = LABELS + x_of(chart, first + tick * step);
        markup(chart->page, "<line x1='%g' x2='%g' y1='%d' y2='%d'/><text class='axis' x='%g' y='8'>%lld</text>\n", x,
               x, AXIS - 4, AXIS + rows * ROW, x, llround(tick * step));
    }
}

static void next_row(Chart *chart, const char *label) {
    chart->y += ROW;
    markup(chart->page, "<text class='axis left name' x='%d' y='%d'>%s</text>\n", LABELS - 8, chart->y + ROW / 2,
           label);
}

static void track_row(Chart *chart, const MeasuredTrack *track) {
    next_row(chart,
             format_string(chart->page->context, "%s, warp %d", track->track->role, track->track->thread / WARP));
}

// `tip` is shown on pointing.
static void add_bar(Chart *chart, double left, double right, Position at, bool is_wait, const char *tip) {
    if (right - left < 0.2) return;
    Page *page = chart->page;
    markup(page, "<g class='c%d'><rect x='%g' y='%d' width='%g' height='%d'/>", colour_of(chart, at), LABELS + left,
           chart->y + (is_wait ? ROW / 2 - 3 : 2), right - left, is_wait ? 6 : ROW - 4);
    if (!is_wait && right - left >= 22)
        markup(page, "<text x='%g' y='%d'>%d</text>", LABELS + (left + right) / 2, chart->y + ROW / 2, at.line);
    markup(page, "<title>line %d: %s</title></g>\n", at.line, tip);
}

// ---- A whole block ----

static void add_intervals(Chart *chart, const MeasuredTrack *track) {
    vec_each (interval, track->intervals) {
        double left = x_of(chart, (double)interval->start), right = x_of(chart, (double)interval->end);
        if (right > left)
            add_bar(chart, left, right, interval->probe->at, interval->probe->is_wait,
                    format_string(chart->page->context, "%s, %lld %s", interval->probe->what,
                                  (long long)(interval->end - interval->start), chart->unit));
    }
}

// Intervals too thin to draw would alias. Each column stacks the shares of the colours that work in it, and what is
// left empty is waiting.
static void add_shares(Chart *chart, const MeasuredTrack *track) {
    double(*shares)[COLOURS] = allocate(chart->page->context, (WIDTH / COLUMN + 1) * sizeof *shares);
    vec_each (interval, track->intervals) {
        double left = x_of(chart, (double)interval->start) / COLUMN,
               right = x_of(chart, (double)interval->end) / COLUMN;
        for (int column = (int)left; column < right && !interval->probe->is_wait; column++)
            shares[column][colour_of(chart, interval->probe->at)] += fmin(right, column + 1) - fmax(left, column);
    }
    for (int column = 0; column < WIDTH / COLUMN; column++) {
        double top = chart->y + ROW - 2;
        for (int colour = 0; colour < COLOURS; colour++) {
            double height = shares[column][colour] * (ROW - 4);
            top -= height;
            if (height >= 0.3)
                markup(chart->page, "<rect class='c%d' x='%d' y='%g' width='%d' height='%g'/>\n", colour,
                       LABELS + column * COLUMN, top, COLUMN, height);
        }
    }
}

static void add_block(Chart *chart, const MeasuredBlock *block) {
    bool is_dense = false;
    vec_each (track, block->tracks) is_dense |= track->intervals.count > MOST_BARS;
    markup(chart->page, "<figure><figcaption><p><b>Block %lld, from start to end</b>%s</p></figcaption>\n",
           (long long)block->number, is_dense ? ": the share of each line's work, with the waits left empty" : "");
    open_chart(chart, block->tracks.count, 0, (double)block->cycles, "The measured timeline of one block");
    vec_each (track, block->tracks) {
        track_row(chart, track);
        (is_dense ? add_shares : add_intervals)(chart, track);
    }
    markup(chart->page, "</svg></figure>\n");
}

// ---- A few iterations ----

typedef struct {
    const Probe *opener;
    int64_t start, cycles; // of its median iteration
    int64_t total;         // that its own statements take
} Iteration;

static int shortest_first(const void *left, const void *right) {
    const Iteration *a = left, *b = right;
    return a->cycles != b->cycles ? (a->cycles > b->cycles) - (a->cycles < b->cycles)
                                  : (a->start > b->start) - (a->start < b->start);
}

static int busiest_first(const void *left, const void *right) {
    const Iteration *a = left, *b = right;
    return a->total != b->total ? (a->total < b->total) - (a->total > b->total) : a->opener->number - b->opener->number;
}

// Without an opener, if the track never went round the loop.
static Iteration median_iteration(Context *context, const MeasuredTrack *track, const Probe *opener) {
    Vec(Iteration) all = {0};
    int64_t start = -1, total = 0;
    vec_each (interval, track->intervals) {
        if (interval->probe->loop == opener->loop) total += interval->end - interval->start;
        if (interval->probe != opener) continue;
        if (start >= 0) vec_push(context, &all, (Iteration){opener, start, interval->start - start, 0});
        start = interval->start;
    }
    if (!all.count) return (Iteration){0};
    qsort(all.items, (size_t)all.count, sizeof *all.items, shortest_first);
    all.items[all.count / 2].total = total;
    return all.items[all.count / 2];
}

static const LoopSchedule *prediction_for(const Chart *chart, const Probe *opener) {
    vec_each (loop, chart->kernel->plan->loops)
        if ((*loop)->at.line == opener->loop->at.line && (*loop)->timeline.count) return *loop;
    return NULL;
}

static void add_predicted_row(Chart *chart, const LoopSchedule *loop, bool on_tensor_cores) {
    next_row(chart, on_tensor_cores ? "predicted: tensor cores" : "predicted: threads");
    double pass = loop->cycles * loop->timeline_iterations;
    for (int round = -1; round * pass < chart->cycles && round < 64; round++)
        vec_each (span, loop->timeline)
            if (span->on_tensor_cores == on_tensor_cores)
                add_bar(chart, x_of(chart, chart->first + round * pass + span->start),
                        x_of(chart, chart->first + round * pass + span->end), span->at, span->is_wait,
                        format_string(chart->page->context, "%s%.0f cycles predicted", span->is_wait ? "a wait, " : "",
                                      span->end - span->start));
}

static void add_iterations(Chart *chart, const MeasuredBlock *block, Iteration iteration) {
    Page *page = chart->page;
    const LoopSchedule *loop = page->request->measured->is_simulated ? NULL : prediction_for(chart, iteration.opener);
    markup(page, "<figure><figcaption><p><b>A typical iteration takes %lld %s</b>", (long long)iteration.cycles,
           chart->unit);
    if (loop) markup(page, ", and %lld were predicted", llround(loop->cycles * loop->timeline_iterations));
    markup(page, "</p>");
    quote_line(page, iteration.opener->loop->at);
    markup(page, "</figcaption>\n");
    open_chart(chart, block->tracks.count + (loop ? 2 : 0), (double)iteration.start,
               (double)(SHOWN_ITERATIONS * iteration.cycles), "Two iterations of a loop");
    vec_each (track, block->tracks) {
        track_row(chart, track);
        add_intervals(chart, track);
    }
    for (int row = 0; loop && row < 2; row++) add_predicted_row(chart, loop, row == 1);
    markup(page, "</svg></figure>\n");
}

// Those in which the first warp spends a tenth of its time or more.
static void add_loops(Chart *chart, const MeasuredBlock *block) {
    Context *context = chart->page->context;
    Vec(Iteration) loops = {0};
    vec_each (probe, chart->kernel->plan->probes->all) {
        if (!(*probe)->opens_iteration) continue;
        Iteration iteration = median_iteration(context, &block->tracks.items[0], *probe);
        if (iteration.opener && 10 * iteration.total >= block->cycles) vec_push(context, &loops, iteration);
    }
    if (loops.count) qsort(loops.items, (size_t)loops.count, sizeof *loops.items, busiest_first);
    for (int i = 0; i < loops.count && i < MOST_LOOPS; i++) add_iterations(chart, block, loops.items[i]);
}

void add_timeline(Page *page) {
    const Measured *measured = page->request->measured;
    Chart chart = {page, &measured->kernels.items[page->number], .unit = measured_unit(measured)};
    if (!chart.kernel->blocks.count) {
        markup(page, "<p>No block ran.</p>\n");
        return;
    }
    markup(page, "<p>A block takes <b>%lld %s</b>", llround(chart.kernel->block_cycles), chart.unit);
    if (measured->is_simulated)
        markup(page, " in the simulator, which counts each warp's instructions and says nothing of time.</p>\n");
    else
        markup(page, ", or %g µs at %g GHz.</p>\n", chart.kernel->block_cycles / measured->ghz / 1000, measured->ghz);
    if (chart.kernel->cut_at) markup(page, "<p class='bad'>The trace filled up before the block ended.</p>\n");
    add_table(&chart);
    const MeasuredBlock *block = &chart.kernel->blocks.items[chart.kernel->blocks.count / 2];
    add_block(&chart, block);
    add_loops(&chart, block);
}
