// Writes HTML in which users' words stay text, and holds the page's style.
#include "report/html/page.h"

#include <math.h>
#include <string.h>

static void add_as_text(Text *text, const char *string) {
    while (*string) {
        int length = character_length(string);
        unsigned char byte = (unsigned char)*string;
        if (!length || (byte < ' ' && byte != '\t' && byte != '\n') || byte == 0x7F)
            text_add(text, "&#xFFFD;");
        else if (strchr("<>&\"'", byte))
            text_printf(text, "&#%d;", byte);
        else
            text_append(text, string, (size_t)length);
        string += length ? length : 1;
    }
}

// To two places, with a point whatever the locale.
static void add_length(Text *text, double value) {
    long long hundredths = llround(fabs(value) * 100);
    text_printf(text, "%s%lld", value < 0 ? "-" : "", hundredths / 100);
    if (hundredths % 100) text_printf(text, ".%02lld", hundredths % 100);
}

void markup(Page *page, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    for (const char *mark; (mark = strchr(format, '%')); format = mark + (mark[1] == 'l' ? 4 : 2)) {
        text_append(&page->text, format, (size_t)(mark - format));
        switch (mark[1]) {
        case 's': add_as_text(&page->text, va_arg(arguments, const char *)); break;
        case 'd': text_printf(&page->text, "%d", va_arg(arguments, int)); break;
        case 'l': text_printf(&page->text, "%lld", va_arg(arguments, long long)); break;
        case 'g': add_length(&page->text, va_arg(arguments, double)); break;
        default: text_add(&page->text, "%");
        }
    }
    text_add(&page->text, format);
    va_end(arguments);
}

static const char *const STYLE[] = {
    ":root{color-scheme:light dark;--paper:#fff;--ink:#1c2330;--faint:#5d6778;--rule:#dde1e8;--wash:#f5f7fa;",
    "--link:#1c58b8;--good:#17703c;--bad:#b3261e}",
    "@media(prefers-color-scheme:dark){:root{--paper:#15181e;--ink:#e3e7ee;--faint:#98a2b3;--rule:#323945;",
    "--wash:#1d222b;--link:#8ab4f8;--good:#6fcf97;--bad:#ff8a80}}",
    "body{margin:0 auto;padding:16px 24px 48px;max-width:1360px;background:var(--paper);color:var(--ink);",
    "font:14px/1.45 system-ui,sans-serif;overflow-wrap:anywhere}",
    "h1{font-size:24px;margin:8px 0}h2{font-size:19px;margin:28px 0 8px}h3{font-size:16px;margin:32px 0 2px}",
    "h1 small,.faint,.lead{color:var(--faint);font-weight:400}.lead{margin:0 0 10px;max-width:900px}",
    "a{color:var(--link);text-decoration:none}a:hover{text-decoration:underline}nav a{margin-right:20px}",
    "code{font:12.5px/1.6 ui-monospace,monospace;unicode-bidi:isolate}",
    ".good{color:var(--good)}.bad{color:var(--bad);font-weight:600}",
    ".facts{display:flex;flex-wrap:wrap;gap:8px;margin:0 0 12px}",
    ".facts div{background:var(--wash);border-radius:6px;padding:6px 14px}",
    ".facts dt{color:var(--faint);font-size:12px}.facts dd{margin:0;font-weight:600}",
    "table{border-collapse:collapse}td,th{vertical-align:top;text-align:left;padding:0 10px}",
    ".source{width:100%;table-layout:fixed;border:1px solid var(--rule);margin-bottom:12px}",
    ".source caption{text-align:left;color:var(--faint)}",
    ".source col:first-child{width:56px}.source col:last-child{width:45%}",
    ".source th{color:var(--faint);font:12.5px/20px ui-monospace,monospace;text-align:right;padding:0 8px 0 0}",
    ".source .text{white-space:pre-wrap;tab-size:4;font:12.5px/20px ui-monospace,monospace}",
    ".source .text{padding-left:calc(var(--hang)*1ch + 4px);text-indent:calc(var(--hang)*-1ch)}",
    ".source th,.source .text{background:var(--wash)}.source .decided{border-block:1px solid var(--rule)}",
    ".source p{margin:1px 0;font-size:13px}.source p.detail{margin-left:16px}",
    ".topic{color:var(--faint);font-size:11px;font-weight:600;letter-spacing:.04em;text-transform:uppercase}",
    ".list th{color:var(--faint);font-weight:400}.list td,.list th{border-bottom:1px solid var(--rule);padding:2px "
    "10px}",
    ".list .number{text-align:right;white-space:nowrap}.list{margin-top:10px}",
    ".measured{margin-bottom:14px}.measured p{margin:0}.measured .role{font-weight:600;white-space:nowrap}",
    ".swatch{display:inline-block;width:11px;height:11px;border-radius:2px;margin-right:6px;background:var(--c)}",
    "figure{margin:0 0 12px;padding:10px 14px;border:1px solid var(--rule);border-radius:6px;min-width:0}",
    "figcaption p,.view p{margin:0}figcaption{margin-bottom:8px}",
    ".views{display:flex;flex-wrap:wrap;gap:8px 28px}.view{max-width:100%}",
    ".gallery{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(620px,100%),1fr));gap:0 12px}",
    "svg{display:block;max-width:100%;height:auto;font:10px system-ui,sans-serif}",
    "svg rect,svg path{fill:var(--c)}svg text{fill:#1c2330;text-anchor:middle;dominant-baseline:central}",
    "svg g:hover>rect{stroke:var(--ink)}svg line{stroke:var(--rule)}svg .name{font-size:12px}",
    "svg .axis{fill:var(--faint)}svg "
    ".left{text-anchor:end}.free{--c:var(--wash)}.first{--c:#a9dcb9}.extra{--c:#f5a39b}",
    ".taken{--c:var(--rule)}",
    ".costs{margin:12px 0}.costs caption{text-align:left;font-weight:600}.costs th{font-weight:400;white-space:nowrap}",
    ".costs p,.costs div{margin:0}.costs .number{text-align:right;white-space:nowrap}li p{margin:2px 0}",
    ".bar{width:200px;min-width:80px}.bar div{height:10px;margin-top:6px;background:var(--rule)}",
    ".bar span{display:block;height:10px;background:var(--link)}",
    ".c0{--c:#9ec5f4}.c1{--c:#f8c390}.c2{--c:#a9dcb9}.c3{--c:#f3aeb9}.c4{--c:#c9b8ee}.c5{--c:#efe08e}",
    ".c6{--c:#92dbdc}.c7{--c:#d9bfa8}.c8{--c:#eab4e4}.c9{--c:#c6dc90}.c10{--c:#b3bfd4}.c11{--c:#f7a68f}",
};

void add_style(Page *page) {
    text_add(&page->text, "<style>\n");
    for (int i = 0; i < COUNT_OF(STYLE); i++) text_printf(&page->text, "%s\n", STYLE[i]);
    text_add(&page->text, "</style>\n");
}

void open_picture(Page *page, int width, int height, const char *description) {
    markup(page, "<svg width='%d' height='%d' viewBox='0 0 %d %d' role='img' aria-label='%s'>\n", width, height, width,
           height, description);
}

void admit_omissions(Page *page, int omitted) {
    if (omitted) markup(page, "<p class='faint'>Not drawn: %d more.</p>\n", omitted);
}
