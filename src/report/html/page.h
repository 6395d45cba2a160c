// What the parts of the HTML report share. The page has no script and refers to nothing outside itself.
#ifndef TILECC_REPORT_HTML_PAGE_H
#define TILECC_REPORT_HTML_PAGE_H

#include "plan/planner.h"
#include "report/report.h"

typedef struct {
    const char *name;
    Vec(const char *) lines; // without their ends; none if the text is not to be had
} SourceFile;

typedef struct {
    Context *context;
    Text text;
    const Compilation *compilation;
    const PageRequest *request;
    Vec(SourceFile *) files;

    // The kernel being shown.
    const Kernel *kernel;
    int number;
} Page;

enum {
    COLOURS = 12,       // the style has a class for each, c0 and up
    MOST_PICTURES = 24, // of one kind for one kernel
};

// ---- Markup (markup.c) ----

// The format is markup, and every %s is text: no name can become a tag. Also takes %d, %lld and %g.
void markup(Page *page, const char *format, ...) PRINTF_LIKE(2);

void add_style(Page *page);
void open_picture(Page *page, int width, int height, const char *description);
void admit_omissions(Page *page, int omitted);

// ---- Sections ----

void add_timeline(Page *page);      // timeline.c
void add_prediction(Page *page);    // prediction.c
void add_source(Page *page);        // source.c
void add_fragments(Page *page);     // fragments.c
void add_shared_map(Page *page);    // memory.c
void add_tensor_memory(Page *page); // memory.c
void add_banks(Page *page);         // banks.c

// The planner's sentences put names between backquotes.
void add_sentence(Page *page, const char *sentence);

// The line's number and text, under a picture's title.
void quote_line(Page *page, Position at);

// "no bank conflicts", or how many.
void add_verdict(Page *page, int conflicts);

#endif
