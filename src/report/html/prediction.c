// The predicted time on the page: the findings, the load on each unit, and each line's share with its accesses.
#include "report/html/page.h"
#include "report/predict/predict.h"

static void add_bar(Page *page, double share) {
    markup(page, "<td class='number'>%d%%</td><td class='bar'><div><span style='width:%g%%'></span></div></td>",
           percent(share), 100 * share);
}

static void add_findings(Page *page, const Prediction *prediction) {
    markup(page, "<ol>\n");
    vec_each (finding, prediction->findings) {
        markup(page, "<li>");
        quote_line(page, finding->line->at);
        markup(page, "<p><b>%d%% of the time:</b> ", percent(finding->share));
        add_sentence(page, finding->cause);
        markup(page, ". <span class='faint'>To change it: %s.</span></p></li>\n", finding->remedy);
    }
    markup(page, "</ol>\n");
}

static void add_lines(Page *page, const Prediction *prediction) {
    markup(page, "<p>Each line's share of the time, and its accesses:</p><table class='costs'>\n");
    vec_each (line, prediction->lines) {
        markup(page, "<tr>");
        add_bar(page, (*line)->share);
        markup(page, "<td>");
        quote_line(page, (*line)->at);
        vec_each (access, (*line)->accesses) {
            markup(page, "<div>");
            add_sentence(page, report_access(page->context, *access));
            markup(page, "</div>");
        }
        markup(page, "</td></tr>\n");
    }
    markup(page, "</table>\n");
}

void add_prediction(Page *page) {
    const Prediction *prediction = page->kernel->plan->prediction;
    const char *assumptions = report_assumptions(page->context, prediction);
    markup(page, "<p><b>%s µs</b>, bound by %s%s%s.</p>\n", in_tenths(page->context, prediction->us),
           report_bound(page->context, prediction), *assumptions ? ", assuming " : "", assumptions);
    add_findings(page, prediction);
    markup(page, "<p>How much of that time each bound would take alone:</p><table class='costs'>\n");
    for (int bound = 0; bound < BOUND_COUNT; bound++) {
        markup(page, "<tr><th>%s</th>", bound_name(bound));
        add_bar(page, prediction->bounds_us[bound] / prediction->us);
        markup(page, "</tr>\n");
    }
    markup(page, "</table>\n");
    add_lines(page, prediction);
}
