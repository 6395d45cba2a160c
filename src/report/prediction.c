// The predicted time as text: what a kernel's report opens with, and its table of lines.
#include "report/predict/predict.h"
#include "report/report.h"

#include <math.h>

const char *report_bound(Context *context, const Prediction *prediction) {
    int busiest = 0;
    for (int bound = 1; bound < BOUND_LATENCY; bound++)
        if (prediction->bounds_us[bound] > prediction->bounds_us[busiest]) busiest = bound;
    const char *load = format_string(context, "%s at %d%% of peak", bound_name(busiest),
                                     percent(prediction->bounds_us[busiest] / prediction->us));
    return prediction->bound == BOUND_LATENCY ? format_string(context, "latency, with %s", load) : load;
}

const char *report_assumptions(Context *context, const Prediction *prediction) {
    Text text = {.context = context};
    vec_each (size, prediction->assumed)
        text_printf(&text, "%s%s = %lld", text.length ? ", " : "", size->name, (long long)size->value);
    if (prediction->depends_on_data)
        text_printf(&text, "%sa likely length for loops that depend on data", text.length ? " and " : "");
    return text_string(&text);
}

const char *report_access(Context *context, const AccessCost *access) {
    Text text = {.context = context};
    text_printf(&text, "%s on `%s`, %d bytes each", access->instruction, access->buffer, access->bytes);
    if (bank_conflicts_of(access) == 1) text_add(&text, ", no bank conflicts");
    if (bank_conflicts_of(access) > 1) text_printf(&text, ", %d-way bank conflicts", bank_conflicts_of(access));
    if (access->fewest_sectors)
        text_add(&text, sector_waste_of(access) < 1.5 ? ", coalesced"
                                                      : format_string(context, ", %s times the fewest sectors",
                                                                      in_tenths(context, sector_waste_of(access))));
    return text_string(&text);
}

void report_findings(Text *text, const Prediction *prediction) {
    Context *context = text->context;
    const char *assumptions = report_assumptions(context, prediction);
    text_printf(text, "predicted time %s us, bound by %s\n", in_tenths(context, prediction->us),
                report_bound(context, prediction));
    if (*assumptions) text_printf(text, "  assuming %s\n", assumptions);
    vec_each (finding, prediction->findings)
        text_printf(text, "  line %d, %d%% of the time: %s\n      to change it: %s\n", finding->line->at.line,
                    percent(finding->share), finding->cause, finding->remedy);
}

void report_lines(Text *text, const Prediction *prediction) {
    text_add(text, "lines, the costliest first:\n");
    vec_each (line, prediction->lines) {
        text_printf(text, "  line %d: %d%%\n", (*line)->at.line, percent((*line)->share));
        vec_each (access, (*line)->accesses) text_printf(text, "      %s\n", report_access(text->context, *access));
    }
}
