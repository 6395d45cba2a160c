// Pictures of shared-memory accesses: the 32 banks across, and the passes that serve one instruction down.
#include "report/html/page.h"

#include "plan/select/vectors.h"

#include <string.h>

enum { LEFT = 22, TOP = 14, CELL_WIDTH = 18, CELL_HEIGHT = 14, BANKS = 32 };

void add_verdict(Page *page, int conflicts) {
    if (conflicts == 1) markup(page, ", <span class='good'>no bank conflicts</span>");
    if (conflicts > 1) markup(page, ", <span class='bad'>%d-way bank conflicts</span>", conflicts);
}

// Draws the lanes that are served together, from pass `top` on. Returns how many passes they take.
static int add_group(Page *page, const BankAccess *access, int first, int end, int top) {
    const int64_t *addresses = access->addresses;
    int depth[BANKS] = {0}, deepest = 0, words = (int)max64(access->bytes / 4, 1);
    for (int lane = first; lane < end; lane++) {
        int sharers = 0, earlier = first;
        while (addresses[earlier] >> 2 != addresses[lane] >> 2) earlier++;
        if (addresses[lane] < 0 || earlier < lane) continue;
        for (int later = lane + 1; later < end; later++) sharers += addresses[later] >> 2 == addresses[lane] >> 2;
        int bank = (int)(addresses[lane] >> 2) % BANKS, pass = depth[bank]++;
        int x = LEFT + bank * CELL_WIDTH, y = TOP + (top + pass) * CELL_HEIGHT;
        markup(page, "<g><title>lane %d: byte %lld, bank %d", lane, (long long)addresses[lane], bank);
        if (sharers) markup(page, "; %d more in the same word", sharers);
        markup(page,
               "</title><rect class='%s' x='%d' y='%d' width='%d' height='%d'/><text x='%d' y='%d'>%d</text></g>\n",
               pass ? "extra" : "first", x, y, words * CELL_WIDTH - 1, CELL_HEIGHT - 1, x + words * CELL_WIDTH / 2,
               y + CELL_HEIGHT / 2, lane);
        deepest = (int)max64(deepest, pass + 1);
    }
    return deepest;
}

static void add_figure(Page *page, const BankAccess *access) {
    int passes = bank_wavefronts(access->addresses, access->count, access->bytes);
    markup(page, "<figure><figcaption><p><code><b>%s</b></code> by <code>%s</code>", access->buffer->name,
           access->instruction);
    add_verdict(page, access->conflicts);
    markup(page, "</p>");
    quote_line(page, access->at);
    markup(page, "</figcaption>\n");
    open_picture(page, LEFT + BANKS * CELL_WIDTH, TOP + passes * CELL_HEIGHT, "the bank that each lane reaches");
    markup(page, "<rect class='free' x='%d' y='%d' width='%d' height='%d'/>", LEFT, TOP, BANKS * CELL_WIDTH - 1,
           passes * CELL_HEIGHT);
    for (int bank = 0; bank < BANKS; bank += 4)
        markup(page, "<text class='axis' x='%d' y='6'>%d</text>", LEFT + bank * CELL_WIDTH + CELL_WIDTH / 2, bank);
    for (int pass = 0; pass < passes; pass++)
        markup(page, "<text class='axis left' x='%d' y='%d'>%d</text>", LEFT - 5,
               TOP + pass * CELL_HEIGHT + CELL_HEIGHT / 2, pass + 1);
    int together = lanes_served_together(access->bytes);
    for (int first = 0, top = 0; first < access->count; first += together)
        top += add_group(page, access, first, (int)min64(first + together, access->count), top);
    markup(page, "</svg></figure>\n");
}

static bool look_alike(const BankAccess *a, const BankAccess *b) {
    return a->buffer == b->buffer && a->at.line == b->at.line && a->conflicts == b->conflicts &&
           !strcmp(a->instruction, b->instruction);
}

// Those with conflicts come first.
void add_banks(Page *page) {
    const BankAccess *drawn[MOST_PICTURES];
    int count = 0, omitted = 0;
    markup(page, "<div class='gallery'>\n");
    for (int clean = 0; clean < 2; clean++)
        vec_each (access, page->kernel->plan->bank_accesses) {
            int same = 0;
            while (same < count && !look_alike(drawn[same], access)) same++;
            if (same < count || (access->conflicts == 1) != clean) continue;
            if (count == MOST_PICTURES)
                omitted++;
            else
                add_figure(page, drawn[count++] = access);
        }
    markup(page, "</div>\n");
    admit_omissions(page, omitted);
}
