// A compilation that also predicts its kernels' times, for the reports.
#include "api/kernel.h"

#include "report/predict/predict.h"
#include "report/report.h"

#include <string.h>

typedef struct {
    Compilation *compilation;
    const Conditions *conditions;
    int done;
} Forecast;

// That is the last pass after which the code's expressions can still be evaluated.
static void after_pass(const char *pass, const Entry *entry, void *data) {
    Forecast *forecast = data;
    if (strcmp(pass, "launch-bounds") != 0) return;
    const Kernel *kernel = forecast->compilation->function->kernels.items[forecast->done++];
    kernel->plan->prediction = predict_entry(forecast->compilation, kernel, entry, forecast->conditions);
}

Module *compilation_predict(Compilation *compilation, const tilecc_conditions *given) {
    Conditions conditions = {.memory_bytes_per_ns = given ? given->memory_gb_per_s : 0};
    for (int i = 0; given && i < given->size_count; i++)
        vec_push(compilation->ir->context, &conditions.sizes, (NamedSize){given->sizes[i].name, given->sizes[i].value});
    Forecast forecast = {compilation, &conditions, 0};
    compilation->data = &forecast;
    Module *module = compilation_run(compilation, after_pass);
    compilation->data = NULL;
    return module;
}

typedef struct {
    tilecc_kernel *kernel;
    const tilecc_conditions *conditions;
    tilecc_report_format format;
    char *result;
} Question;

static void check_name(Context *context, const Program *program, const char *name) {
    for (int i = 0; name && i < program->slot_count; i++)
        if (!program->slots[i].rank && !strcmp(program->slots[i].name, name)) return;
    fail_as(context, FAULT_VALUE, NOWHERE, "%s has no size or scalar named %s", program->name, name ? name : "NULL");
}

static void give_prediction(Context *context, void *data) {
    Question *question = data;
    const Program *program = &question->kernel->program;
    for (int i = 0; question->conditions && i < question->conditions->size_count; i++)
        check_name(context, program, question->conditions->sizes[i].name);
    Compilation *compilation = compilation_start(context, question->kernel, &program_distinct(program, 0)->assumed);
    const Module *module = compilation_predict(compilation, question->conditions);
    const char *report = (question->format == TILECC_REPORT_JSON ? report_json : report_text)(compilation, module);
    question->result = api_give(context, report, strlen(report));
}

char *tilecc_explain_at(tilecc_kernel *kernel, const tilecc_conditions *conditions, tilecc_report_format format,
                        tilecc_error *error) {
    Question question = {kernel, conditions, format, NULL};
    api_call(give_prediction, &question, error);
    return question.result;
}
