// Makes a launch's arguments from the command line: files and numbers where they are given, else random values.
#include "cli.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int64_t parse_integer(const tilecc_option *input) {
    char *end;
    errno = 0;
    long long value = strtoll(input->value, &end, strncmp(input->value, "0x", 2) ? 10 : 16);
    if (*end || errno) die(EXIT_USAGE, "%s takes an integer, not '%s'", input->name, input->value);
    return value;
}

static tilecc_argument parse_scalar(const tilecc_option *input, const char *dtype) {
    if (!strcmp(dtype, "bool") && strstr("True true", input->value) && strlen(input->value) == 4)
        return tilecc_integer(1);
    if (!strcmp(dtype, "bool") && strstr("False false", input->value) && strlen(input->value) == 5)
        return tilecc_integer(0);
    if (!is_float(dtype)) return tilecc_integer(parse_integer(input));
    char *end;
    double value = strtod(input->value, &end);
    if (*end) die(EXIT_USAGE, "%s takes a number, not '%s'", input->name, input->value);
    return tilecc_real(value);
}

static bool is_symbol(const tilecc_kernel *kernel, const char *name) {
    for (int i = 0; tilecc_symbol_name(kernel, i); i++)
        if (!strcmp(name, tilecc_symbol_name(kernel, i))) return true;
    return false;
}

static _Noreturn void die_of_unknown_input(const Command *command, const Launch *launch, const char *name) {
    char names[1024] = "";
    for (int i = 0; i < launch->count; i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? ", " : "",
                 launch->parameters[i].name);
    die(EXIT_USAGE, "%s has no parameter '%s', only %s; a constant is set with -D %s=...",
        tilecc_kernel_name(command->kernel), name, launch->count ? names : "none", name);
}

static void read_input(const Command *command, Launch *launch, const tilecc_option *input) {
    for (const tilecc_option *earlier = command->inputs.items; earlier < input; earlier++)
        if (!strcmp(earlier->name, input->name)) die(EXIT_USAGE, "%s is given twice", input->name);
    for (int i = 0; i < launch->count; i++) {
        const tilecc_parameter_info *parameter = &launch->parameters[i];
        if (strcmp(parameter->name, input->name) != 0) continue;
        bool is_file = parameter->rank || (parameter->bits == 64 && strstr(input->value, ".npy"));
        launch->arguments[i] = is_file ? load_tensor(input->value, parameter) : parse_scalar(input, parameter->dtype);
        return;
    }
    if (!is_symbol(command->kernel, input->name)) die_of_unknown_input(command, launch, input->name);
    launch->symbols[launch->symbol_count++] = (tilecc_symbol){input->name, parse_integer(input)};
}

// Such a tensor can be laid out anew, with whatever strides the parameter asks for.
static bool has_constant_shape_of(const tilecc_argument *tensor, const tilecc_parameter_info *parameter) {
    return tensor->kind == TILECC_ARGUMENT_TENSOR && tensor->rank == parameter->rank &&
           !memcmp(tensor->shape, parameter->shape, (size_t)tensor->rank * sizeof *tensor->shape);
}

static tilecc_argument *describe_tensors(const Command *command, const Launch *launch) {
    tilecc_argument *described = allocate_or_die((size_t)launch->count, sizeof *described);
    for (int i = 0; i < launch->count; i++) {
        const tilecc_parameter_info *parameter = &launch->parameters[i];
        described[i] = launch->arguments[i];
        if (described[i].kind == TILECC_ARGUMENT_ABSENT && !parameter->rank)
            die(EXIT_USAGE, "the parameter '%s' needs a value; give it as %s=...", parameter->name, parameter->name);
        if (described[i].kind == TILECC_ARGUMENT_ABSENT || has_constant_shape_of(&described[i], parameter))
            described[i] = (tilecc_argument){.kind = TILECC_ARGUMENT_OUTPUT};
    }
    tilecc_launch_options options = {.symbols = launch->symbols, .symbol_count = launch->symbol_count};
    tilecc_error error;
    if (!tilecc_describe_outputs(command->kernel, described, launch->count, &options, NULL, &error))
        die_of(command, EXIT_FAULT, &error);
    return described;
}

static void provide_tensor(tilecc_argument *argument, tilecc_argument described, const tilecc_parameter_info *parameter,
                           uint64_t seed) {
    described.kind = TILECC_ARGUMENT_TENSOR;
    described.data = allocate_or_die(tilecc_tensor_bytes(&described), 1);
    if (argument->kind == TILECC_ARGUMENT_TENSOR)
        copy_elements(&described, argument, parameter->bits);
    else if (!parameter->is_output)
        fill_randomly(&described, seed, parameter->name);
    free(argument->data);
    *argument = described;
}

static Launch launch_new(int count, int most_symbols) {
    return (Launch){
        .count = count,
        .parameters = allocate_or_die((size_t)count, sizeof(tilecc_parameter_info)),
        .arguments = allocate_or_die((size_t)count, sizeof(tilecc_argument)),
        .symbols = allocate_or_die((size_t)most_symbols, sizeof(tilecc_symbol)),
    };
}

Launch prepare_launch(const Command *command) {
    Launch launch = launch_new(tilecc_parameter_count(command->kernel), command->inputs.count);
    for (int i = 0; i < launch.count; i++) tilecc_parameter_at(command->kernel, i, &launch.parameters[i]);
    for (int i = 0; i < command->inputs.count; i++) read_input(command, &launch, &command->inputs.items[i]);
    tilecc_argument *described = describe_tensors(command, &launch);
    uint64_t seed = command->seed ? strtoull(command->seed, NULL, 10) : 0;
    for (int i = 0; i < launch.count; i++)
        if (launch.arguments[i].kind == TILECC_ARGUMENT_ABSENT ||
            has_constant_shape_of(&launch.arguments[i], &launch.parameters[i]))
            provide_tensor(&launch.arguments[i], described[i], &launch.parameters[i], seed);
    free(described);
    return launch;
}

Launch copy_launch(const Launch *launch) {
    Launch copy = launch_new(launch->count, launch->symbol_count);
    for (; copy.symbol_count < launch->symbol_count; copy.symbol_count++)
        copy.symbols[copy.symbol_count] = launch->symbols[copy.symbol_count];
    for (int i = 0; i < launch->count; i++) {
        copy.parameters[i] = launch->parameters[i];
        copy.arguments[i] = launch->arguments[i];
        if (copy.arguments[i].kind != TILECC_ARGUMENT_TENSOR) continue;
        size_t bytes = tilecc_tensor_bytes(&copy.arguments[i]);
        copy.arguments[i].data = memcpy(allocate_or_die(bytes, 1), launch->arguments[i].data, bytes);
    }
    return copy;
}

void free_launch(Launch *launch) {
    for (int i = 0; i < launch->count; i++) free(launch->arguments[i].data);
    free(launch->parameters);
    free(launch->arguments);
    free(launch->symbols);
}
