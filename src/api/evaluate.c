// Runs the reference evaluator on arguments that are checked just as a launch's are.
#include "api/kernel.h"

#include "eval/elements.h"
#include "eval/eval.h"
#include "language/result.h"
#include "runtime/launch.h"

typedef struct {
    Program program; // described but never compiled; all the work is done in its memory
    Launch launch;
    const Function *function;
    Evaluation evaluation;
    tilecc_evaluation *result;
} Job;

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
    Ir ir = {.context = context};
    job->evaluation = (Evaluation){
        .function = is_wide ? function_clone(&ir, job->function, &(Assumptions){.wide = true}) : job->function,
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

bool tilecc_evaluate(tilecc_function *function, tilecc_argument *arguments, int count,
                     const tilecc_launch_options *options, tilecc_evaluation *evaluation, tilecc_error *error) {
    Job job = {
        .launch = {.arguments = arguments, .count = count, .options = options ? options : &(tilecc_launch_options){0}},
        .function = function ? builder_function(function) : NULL,
        .result = evaluation ? evaluation : &(tilecc_evaluation){0},
    };
    bool succeeded = context_protect(&job.program.memory, run_job, &job);
    if (!succeeded) error_from_fault(error, &job.program.memory.fault);
    if (!succeeded && error && error->status == TILECC_ERROR_KERNEL)
        error->fault = job.evaluation.has_failed_assertion ? TILECC_SIM_ASSERT : TILECC_SIM_BOUNDS;
    context_release(&job.program.memory);
    return succeeded;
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
