// Pictures of fragments: the whole tile coloured by warp, and its first corner with each element's thread.
//
// A tile is drawn as a matrix whose columns are its last dimension. A replicated element shows its first holder.
#include "report/html/page.h"

#include <string.h>

enum {
    MARGIN = 34, // for the numbers of rows
    TOP = 16,    // and of columns
    CORNER_ROWS = 16,
    CORNER_COLUMNS = 32,
    CELL_WIDTH = 23,
    CELL_HEIGHT = 16,
    WHOLE_WIDTH = 400,
    MOST_ELEMENTS = 1 << 16, // of the whole tile's picture
    MOST_PATCHES = 4096,
};

typedef struct {
    Page *page;
    const Layout *layout;
    int64_t rows, columns;
} Tile;

static void locate_cell(const Tile *tile, int64_t row, int64_t column, int64_t *index, int64_t *coordinates) {
    const Layout *layout = tile->layout;
    int64_t rest = row * tile->columns + column;
    for (int dim = layout->rank - 1; dim >= 0; rest /= layout->shape[dim--]) index[dim] = rest % layout->shape[dim];
    layout_locate(layout, index, 0, coordinates);
}

// ---- The corner ----

static void add_cell(const Tile *tile, int row, int column) {
    Page *page = tile->page;
    int64_t index[MAX_RANK], at[AXIS_COUNT];
    locate_cell(tile, row, column, index, at);
    int thread = (int)at[AXIS_THREAD], x = MARGIN + column * CELL_WIDTH, y = TOP + row * CELL_HEIGHT;
    markup(page, "<g><title>[");
    for (int dim = 0; dim < tile->layout->rank; dim++) markup(page, "%s%lld", dim ? ", " : "", (long long)index[dim]);
    markup(page, "]: thread %d, register %lld", thread, (long long)at[AXIS_REG]);
    if (at[AXIS_CLUSTER]) markup(page, ", block %lld of the cluster", (long long)at[AXIS_CLUSTER]);
    if (at[AXIS_CTA]) markup(page, ", cluster %lld", (long long)at[AXIS_CTA]);
    markup(page, "</title><rect class='c%d' x='%d' y='%d' width='%d' height='%d'/><text x='%d' y='%d'>%d</text></g>\n",
           thread % COLOURS, x, y, CELL_WIDTH - 1, CELL_HEIGHT - 1, x + CELL_WIDTH / 2, y + CELL_HEIGHT / 2, thread);
}

static void add_corner(const Tile *tile) {
    Page *page = tile->page;
    int rows = (int)min64(tile->rows, CORNER_ROWS), columns = (int)min64(tile->columns, CORNER_COLUMNS);
    markup(page, "<div class='view corner'><p class='faint'>By thread");
    if (rows < tile->rows || columns < tile->columns) markup(page, ": the first %d × %d", rows, columns);
    markup(page, "</p>");
    open_picture(page, MARGIN + columns * CELL_WIDTH, TOP + rows * CELL_HEIGHT, "the thread that holds each element");
    for (int column = 0; column < columns; column += 4)
        markup(page, "<text class='axis' x='%d' y='7'>%d</text>", MARGIN + column * CELL_WIDTH + CELL_WIDTH / 2,
               column);
    for (int row = 0; row < rows; row++) {
        if (row % 4 == 0 && tile->layout->rank > 1)
            markup(page, "<text class='axis left' x='%d' y='%d'>%d</text>", MARGIN - 5,
                   TOP + row * CELL_HEIGHT + CELL_HEIGHT / 2, row);
        for (int column = 0; column < columns; column++) add_cell(tile, row, column);
    }
    markup(page, "</svg></div>\n");
}

// ---- The whole tile ----

typedef struct {
    int row, column, rows, columns, warp;
} Patch;

typedef Vec(Patch) Patches;

// Cuts the tile into rectangles of one warp each, and returns how many rows it covered.
static int find_patches(const Tile *tile, int columns, Patches *patches) {
    Context *context = tile->page->context;
    int *warps = NEW_ARRAY(context, int, columns), *above = NEW_ARRAY(context, int, columns), row = 0, band = 0;
    for (; row < tile->rows && row < MOST_ELEMENTS / columns && patches->count < MOST_PATCHES; row++) {
        for (int column = 0; column < columns; column++) {
            int64_t index[MAX_RANK], at[AXIS_COUNT];
            locate_cell(tile, row, column, index, at);
            warps[column] = at[AXIS_CLUSTER] || at[AXIS_CTA] ? -1 : (int)at[AXIS_THREAD] / WARP;
        }
        if (!row || memcmp(warps, above, (size_t)columns * sizeof *warps) != 0) {
            band = patches->count;
            for (int column = 0; column < columns; vec_last(*patches).columns++, column++)
                if (!column || warps[column] != warps[column - 1])
                    vec_push(context, patches, (Patch){row, column, .warp = warps[column]});
        }
        for (int i = band; i < patches->count; i++) patches->items[i].rows++;
        memcpy(above, warps, (size_t)columns * sizeof *warps);
    }
    return row;
}

static void add_patch(Page *page, const Patch *patch, double across, double down) {
    double x = MARGIN + patch->column * across, y = TOP + patch->row * down;
    double width = patch->columns * across, height = patch->rows * down;
    if (patch->warp < 0)
        markup(page, "<g><title>other blocks</title><rect class='free'");
    else
        markup(page, "<g><title>warp %d</title><rect class='c%d'", patch->warp, patch->warp % COLOURS);
    markup(page, " x='%g' y='%g' width='%g' height='%g'/>", x, y, width, height);
    if (patch->warp >= 0 && width >= 12 && height >= 10)
        markup(page, "<text x='%g' y='%g'>%s%d</text>", x + width / 2, y + height / 2, width >= 48 ? "warp " : "",
               patch->warp);
    markup(page, "</g>\n");
}

static void add_whole(const Tile *tile) {
    Page *page = tile->page;
    Patches patches = {0};
    int columns = (int)min64(tile->columns, MOST_ELEMENTS / 2), rows = find_patches(tile, columns, &patches);
    int width = (int)min64(WHOLE_WIDTH, INT64_C(1) * columns * CELL_WIDTH);
    int height = (int)min64(rows, CORNER_ROWS) * CELL_HEIGHT;
    markup(page, "<div class='view whole'><p class='faint'>By warp");
    if (rows < tile->rows || columns < tile->columns) markup(page, ": the first %d × %d", rows, columns);
    markup(page, "</p>");
    open_picture(page, MARGIN + width, TOP + height, "the warp that holds each element");
    vec_each (patch, patches) add_patch(page, patch, 1.0 * width / columns, 1.0 * height / rows);
    markup(page, "<text class='axis' x='%d' y='7'>0</text>", MARGIN + 3);
    if (columns > 1) markup(page, "<text class='axis left' x='%d' y='7'>%d</text>", MARGIN + width, columns - 1);
    if (rows > 1)
        markup(page, "<text class='axis left' x='%d' y='%d'>0</text><text class='axis left' x='%d' y='%d'>%d</text>",
               MARGIN - 5, TOP + 6, MARGIN - 5, TOP + height - 6, rows - 1);
    markup(page, "</svg></div>\n");
}

// ---- Figures ----

static void add_caption(Page *page, Buffers alike) {
    const Buffer *first = alike.items[0];
    markup(page, "<figcaption><p>");
    vec_each (buffer, alike)
        markup(page, "%s<code><b>%s</b>: %s</code>", buffer > alike.items ? ", " : "", (*buffer)->name,
               report_buffer_type(page->context, *buffer));
    markup(page, "</p><p><code>%s</code> &ensp;%lld in each thread", layout_text(page->context, first->layout),
           (long long)layout_span(first->layout, AXIS_REG));
    if (layout_replicas(first->layout) > 1)
        markup(page, "; each element has %lld holders, and the first is shown",
               (long long)layout_replicas(first->layout));
    markup(page, "</p>");
    if (alike.count == 1) quote_line(page, first->at);
    markup(page, "</figcaption>\n");
}

static void add_figure(Page *page, Buffers alike) {
    const Layout *layout = alike.items[0]->layout;
    int64_t columns = layout->shape[layout->rank - 1];
    Tile tile = {page, layout, layout_elements(layout) / columns, columns};
    markup(page, "<figure>");
    add_caption(page, alike);
    markup(page, "<div class='views'>");
    add_whole(&tile);
    add_corner(&tile);
    markup(page, "</div></figure>\n");
}

void add_fragments(Page *page) {
    Buffers groups[MOST_PICTURES] = {0};
    int count = 0, omitted = 0;
    vec_each (each, page->kernel->plan->fragments) {
        Buffer *fragment = buffer_governor(*each);
        int group = 0;
        while (group < count && !layout_equal(groups[group].items[0]->layout, fragment->layout)) group++;
        if (group == MOST_PICTURES) {
            omitted++;
            continue;
        }
        count += group == count;
        vec_push(page->context, &groups[group], fragment);
    }
    for (int group = 0; group < count; group++) add_figure(page, groups[group]);
    admit_omissions(page, omitted);
}
