// Arguments and launches.
#include "api/kernel.h"

#include "runtime/gpu.h"

tilecc_argument tilecc_tensor(void *data, const char *dtype, int device, int rank, const int64_t *shape) {
    tilecc_argument tensor = {
        .kind = TILECC_ARGUMENT_TENSOR, .data = data, .dtype = dtype, .device = device, .rank = rank};
    uint64_t stride = 1;
    for (int dim = rank - 1; dim >= 0 && rank <= TILECC_MAX_RANK; dim--) {
        tensor.shape[dim] = shape[dim];
        tensor.strides[dim] = (int64_t)stride;
        stride *= (uint64_t)shape[dim];
    }
    return tensor;
}

tilecc_argument tilecc_integer(int64_t value) {
    return (tilecc_argument){.kind = TILECC_ARGUMENT_INTEGER, .integer = value};
}

tilecc_argument tilecc_real(double value) {
    return (tilecc_argument){.kind = TILECC_ARGUMENT_REAL, .real = value};
}

size_t tilecc_tensor_bytes(const tilecc_argument *tensor) {
    DType type = tensor->dtype ? dtype_from_name(tensor->dtype) : TYPE_VOID;
    size_t bytes;
    bool is_sound = type != TYPE_VOID && tensor->rank <= TILECC_MAX_RANK;
    return is_sound && tensor_bytes(tensor, type == TYPE_E2M1_UNPACKED ? 4 : dtype_bits(type), &bytes) ? bytes : 0;
}

typedef struct {
    Launch launch;
    int64_t *symbols;
    int repeats;
    double milliseconds;
} LaunchCall;

static LaunchCall launch_call(tilecc_kernel *kernel, tilecc_argument *arguments, int count,
                              const tilecc_launch_options *options) {
    return (LaunchCall){
        .launch = {.program = &kernel->program, .arguments = arguments, .count = count, .options = options}};
}

static Launch *in_context(Context *context, LaunchCall *call) {
    call->launch.context = context;
    return &call->launch;
}

static void describe_outputs(Context *context, void *call) {
    launch_describe(in_context(context, call), ((LaunchCall *)call)->symbols);
}

bool tilecc_describe_outputs(tilecc_kernel *kernel, tilecc_argument *arguments, int count,
                             const tilecc_launch_options *options, int64_t *symbols, tilecc_error *error) {
    LaunchCall call = launch_call(kernel, arguments, count, options);
    call.symbols = symbols;
    return api_call(describe_outputs, &call, error);
}

static void run(Context *context, void *call) {
    launch_program(in_context(context, call));
}

bool tilecc_launch(tilecc_kernel *kernel, tilecc_argument *arguments, int count, const tilecc_launch_options *options,
                   tilecc_error *error) {
    LaunchCall call = launch_call(kernel, arguments, count, options);
    if (api_call(run, &call, error)) return true;
    if (error && call.launch.verdict) error->fault = call.launch.verdict;
    return false;
}

static void measure(Context *context, void *data) {
    LaunchCall *call = data;
    call->milliseconds = gpu_time(in_context(context, call), call->repeats);
}

bool tilecc_time(tilecc_kernel *kernel, tilecc_argument *arguments, int count, int repeats, double *milliseconds,
                 tilecc_error *error) {
    LaunchCall call = launch_call(kernel, arguments, count, NULL);
    call.repeats = repeats;
    bool succeeded = api_call(measure, &call, error);
    *milliseconds = call.milliseconds;
    return succeeded;
}
