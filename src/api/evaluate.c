// Runs the reference evaluator on arguments that are checked just as a launch's are.
#include "api/kernel.h"

#include "base/text.h"
#include "eval/elements.h"
#include "eval/eval.h"
#include "ir/walk.h"
#include "language/result.h"
#include "runtime/launch.h"

#include <string.h>

typedef struct {
    Program program; // described but never compiled; all the work is done in its memory
    Launch launch;
    const Function *function;
    tilecc_kernel *kernel; // compiled from the function, or NULL
    Evaluation evaluation;
    tilecc_evaluation *result;
} Job;

// ---- The precision of float32 products ----

// A macro puts many statements at one line and column, so each is known by its own copy of the file's name.
typedef struct {
    Context *context;
    Map by_file;
} Products;

static bool may_be_cut(const Stmt *stmt) {
    if (stmt->kind != STMT_GEMM || stmt->gemm.keeps_float32) return false;
    return stmt->gemm.a.buffer->type == TYPE_F32 || stmt->gemm.a.buffer->type == TYPE_TF32;
}

static void label_product(Stmt *stmt, void *data) {
    Products *products = data;
    if (!may_be_cut(stmt)) return;
    stmt->at.file = format_string(products->context, "%s", stmt->at.file ? stmt->at.file : "");
    map_put(products->context, &products->by_file, stmt->at.file, stmt);
}

static void adopt_precision(Stmt *planned, void *data) {
    Stmt *stmt = planned->kind == STMT_GEMM ? map_get(&((Products *)data)->by_file, planned->at.file) : NULL;
    if (stmt) stmt->gemm.keeps_float32 = planned->gemm.keeps_float32;
}

static void after_pass(Compilation *compilation, const char *pass, const Kernel *kernel) {
    if (!strcmp(pass, "precision")) block_visit(kernel->body, adopt_precision, compilation->data);
}

// The kernel's function, in which the products that it leaves to scalar code have precision="float32".
static const Function *with_planned_precision(Ir *ir, tilecc_kernel *kernel) {
    Function *function = function_clone(ir, kernel->function, NULL);
    Products products = {.context = ir->context};
    vec_each (each, function->kernels) block_visit((*each)->body, label_product, &products);
    if (!products.by_file.count) return kernel->function;
    Compilation *compilation = compilation_start(ir->context, kernel, &program_distinct(&kernel->program, 0)->assumed);
    compilation->function = function_clone(compilation->ir, function, &compilation->assumptions);
    compilation->function->options = kernel->options;
    compilation->after_pass = after_pass;
    compilation->data = &products;
    plan_function(compilation);
    return function;
}

// ---- Evaluating ----

static EvalArgument argument_for(Job *job, int parameter) {
    Launch *launch = &job->launch;
    const Slot *slot = &job->program.slots[parameter];
    if (slot->argument < 0) {
        tilecc_argument workspace;
        describe_tensor(launch, parameter, &workspace);
        workspace.data = allocate(launch->context, tilecc_tensor_bytes(&workspace));
        bind_memory(launch, parameter, &workspace);
    } else if (launch->arguments[slot->argument].kind == TILECC_ARGUMENT_OUTPUT) {
        tilecc_argument *output = &launch->arguments[slot->argument];
        if (!launch->options->allocate || !launch->options->allocate(launch->options->user, slot->argument, output))
            launch_refuse(launch, FAULT_VALUE, "no memory was provided for the output %s", slot->name);
        bind_memory(launch, parameter, output);
    }
    bool is_memory = launch->spans[parameter].present;
    return (EvalArgument){
        .scalar = scalar_from_bits(slot->rank ? TYPE_U64 : slot->type, (uint64_t)launch->values[parameter]),
        .data = is_memory ? (uint8_t *)(uintptr_t)launch->values[parameter] : NULL,
        .bytes = launch->spans[parameter].bytes,
        .written =
            is_memory && slot->argument >= 0 && job->result->written ? job->result->written[slot->argument] : NULL,
        .is_read_only = launch->spans[parameter].read_only,
    };
}

static void run_job(void *data) {
    Job *job = data;
    Program *program = &job->program;
    Launch *launch = &job->launch;
    Context *context = launch->context = &program->memory;
    if (!job->function) fail_as(context, FAULT_VALUE, NOWHERE, "only a finished function can be evaluated");
    describe_function(&(Ir){.context = context}, program, job->function);
    launch->program = program;
    launch->values = NEW_ARRAY(context, int64_t, program->slot_count + 1);
    launch->spans = NEW_ARRAY(context, Span, program->parameter_count + 1);
    bind_arguments(launch);
    check_requirements(launch);
    if (launch->device != TILECC_HOST)
        launch_refuse(launch, FAULT_VALUE, "the reference evaluator takes tensors on the host");

    EvalArgument *arguments = NEW_ARRAY(context, EvalArgument, program->parameter_count);
    for (int i = 0; i < program->parameter_count; i++) arguments[i] = argument_for(job, i);
    bool is_wide = formula_value(program->outgrowth, launch->values);
    const Function *function =
        job->kernel ? with_planned_precision(&(Ir){.context = context}, job->kernel) : job->function;
    Ir ir = {.context = context};
    job->evaluation = (Evaluation){
        .function = is_wide ? function_clone(&ir, function, &(Assumptions){.wide = true}) : function,
        .arguments = arguments,
        .symbols = launch->values + program->parameter_count,
        .work_limit = job->result->work_limit,
        .progress = launch->options->progress,
        .user = launch->options->user,
    };
    evaluate_function(context, &job->evaluation);
    job->result->blocks_run = job->evaluation.blocks_run;
    job->result->blocks = job->evaluation.blocks;
}

static bool evaluate(const Function *function, tilecc_kernel *kernel, tilecc_argument *arguments, int count,
                     const tilecc_launch_options *options, tilecc_evaluation *evaluation, tilecc_error *error) {
    Job job = {
        .launch = {.arguments = arguments, .count = count, .options = options ? options : &(tilecc_launch_options){0}},
        .function = function,
        .kernel = kernel,
        .result = evaluation ? evaluation : &(tilecc_evaluation){0},
    };
    bool succeeded = context_protect(&job.program.memory, run_job, &job);
    if (!succeeded) error_from_fault(error, &job.program.memory.fault);
    if (!succeeded && error && error->status == TILECC_ERROR_KERNEL)
        error->fault = job.evaluation.has_failed_assertion ? TILECC_SIM_ASSERT : TILECC_SIM_BOUNDS;
    context_release(&job.program.memory);
    return succeeded;
}

bool tilecc_evaluate(tilecc_function *function, tilecc_argument *arguments, int count,
                     const tilecc_launch_options *options, tilecc_evaluation *evaluation, tilecc_error *error) {
    return evaluate(function ? builder_function(function) : NULL, NULL, arguments, count, options, evaluation, error);
}

bool tilecc_evaluate_kernel(tilecc_kernel *kernel, tilecc_argument *arguments, int count,
                            const tilecc_launch_options *options, tilecc_evaluation *evaluation, tilecc_error *error) {
    return evaluate(kernel ? kernel->function : NULL, kernel, arguments, count, options, evaluation, error);
}

// ---- Elements ----

bool tilecc_decode(const char *dtype, const void *data, size_t first, size_t count, double *values) {
    DType type = dtype_from_name(dtype);
    int width = global_bits(type);
    for (size_t i = 0; type && i < count; i++) {
        Scalar value = decode(type, bits_read(data, (int64_t)(first + i) * width, width));
        values[i] = dtype_is_float(type) ? value.real : scalar_cast(TYPE_F64, type, value).real;
    }
    return type != TYPE_VOID;
}

bool tilecc_encode(const char *dtype, void *data, size_t first, size_t count, const double *values) {
    DType type = dtype_from_name(dtype);
    int width = global_bits(type);
    for (size_t i = 0; type && i < count; i++) {
        Scalar value = {.real = values[i]};
        if (!dtype_is_float(type)) value = scalar_cast(type, TYPE_F64, value);
        bits_write(data, (int64_t)(first + i) * width, width, encode(type, value));
    }
    return type != TYPE_VOID;
}
