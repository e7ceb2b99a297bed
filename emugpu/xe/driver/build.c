/* Building, compiling and linking programs. builder.py has an action for each request here. */
#include "driver.h"

bool is_executable(cl_program program) {
    return program->loaded && program->status == CL_BUILD_SUCCESS;
}

static void take(bytes *to, bytes *from) {
    free(to->data);
    *to = *from;
    *from = (bytes){0};
}

static bool load_image(cl_program program, bytes image) {
    xe_error error;
    if ((program->loaded = xe_load(image.data, image.size, &error))) return true;
    say("%s", error.text);
    copy_bytes(&program->log, error.text, strlen(error.text));
    return false;
}

/* Replace the program's binary and log with the builder's. Returns `failure` if it fails. */
static cl_int request(cl_program program, const char *action, const char *options,
                      const bytes *inputs, size_t count, cl_int failure) {
    options = options ? options : "";
    TRY(copy_bytes(&program->options, options, strlen(options)));
    bytes parts[BUILD_PARTS];
    program->status = CL_BUILD_ERROR;
    if (!ask_builder(action, program->options.data, inputs, count, parts))
        return CL_OUT_OF_RESOURCES;
    if (program->loaded) xe_unload(program->loaded);
    program->loaded = NULL;
    if (parts[BUILD_WARNING].size) say("%s", parts[BUILD_WARNING].data);
    take(&program->log, &parts[BUILD_LOG]);
    take(&program->refusals, &parts[BUILD_REFUSALS]);
    cl_uint type = parts[BUILD_BINARY_TYPE].data[0];
    if (type == CL_PROGRAM_BINARY_TYPE_EXECUTABLE && !load_image(program, parts[BUILD_IMAGE]))
        type = CL_PROGRAM_BINARY_TYPE_NONE;
    if (type) {
        take(&program->binary, &parts[BUILD_BINARY]);
        program->status = CL_BUILD_SUCCESS;
    }
    program->binary_type = type;
    for (size_t i = 0; i < BUILD_PARTS; i++) free(parts[i].data);
    return type ? CL_SUCCESS : failure;
}

cl_int load_binary(cl_program program) {
    TRY(request(program, "load", NULL, &program->binary, 1, CL_INVALID_BINARY));
    program->status = CL_BUILD_NONE;
    return CL_SUCCESS;
}

static cl_int check_build(cl_program program, cl_uint count, const cl_device_id *devices,
                          any_function notify, void *data) {
    if (!is(program, PROGRAM)) return CL_INVALID_PROGRAM;
    TRY(check_devices(count, devices));
    if (!notify && data) return CL_INVALID_VALUE;
    return program->base.child_count ? CL_INVALID_OPERATION : CL_SUCCESS;
}

static cl_int build(cl_program program, const char *options) {
    cl_int failure = CL_BUILD_PROGRAM_FAILURE;
    if (program->source.data)
        return request(program, "build", options, &program->source, 1, failure);
    if (program->il.data || !program->loaded) {
        bytes module[] = {program->il.data ? program->il : program->binary, {0}};
        return module->size ? request(program, "link", options, module, 2, failure)
                            : CL_INVALID_OPERATION;
    }
    TRY(copy_bytes(&program->options, options, options ? strlen(options) : 0));
    program->status = CL_BUILD_SUCCESS;
    return CL_SUCCESS;
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *devices,
                      const char *options, any_function notify, void *data) {
    LOCKED;
    TRY(check_build(program, count, devices, notify, data));
    cl_int status = build(program, options);
    TRY(call_later(notify, program, 0, data));
    return status;
}

/* The inputs are the source, and then each header's name and text. */
static cl_int compile(cl_program program, const char *options, cl_uint count,
                      const cl_program *headers, const char **names) {
    cl_int failure = CL_COMPILE_PROGRAM_FAILURE;
    if (program->il.data) return request(program, "keep", options, &program->il, 1, failure);
    for (cl_uint i = 0; i < count; i++) {
        if (!is(headers[i], PROGRAM)) return CL_INVALID_PROGRAM;
        if (!headers[i]->source.data || !names[i]) return CL_INVALID_VALUE;
    }
    size_t length = 1 + 2 * (size_t)count;
    bytes *inputs = calloc(length, sizeof *inputs);
    if (!inputs) return CL_OUT_OF_HOST_MEMORY;
    inputs[0] = program->source;
    for (size_t i = 0; i < count; i++) {
        inputs[1 + 2 * i] = (bytes){(char *)names[i], strlen(names[i])};
        inputs[2 + 2 * i] = headers[i]->source;
    }
    cl_int status = request(program, "compile", options, inputs, length, failure);
    free(inputs);
    return status;
}

cl_int clCompileProgram(cl_program program, cl_uint count, const cl_device_id *devices,
                        const char *options, cl_uint header_count, const cl_program *headers,
                        const char **names, any_function notify, void *data) {
    LOCKED;
    TRY(check_build(program, count, devices, notify, data));
    if (header_count && !(headers && names)) return CL_INVALID_VALUE;
    if (!program->source.data && !program->il.data) return CL_INVALID_OPERATION;
    cl_int status = compile(program, options, header_count, headers, names);
    TRY(call_later(notify, program, 0, data));
    return status;
}

static cl_int check_modules(cl_uint count, const cl_program *modules) {
    if (!count || !modules) return CL_INVALID_VALUE;
    for (cl_uint i = 0; i < count; i++) {
        if (!is(modules[i], PROGRAM)) return CL_INVALID_PROGRAM;
        if (modules[i]->binary_type != CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT &&
            modules[i]->binary_type != CL_PROGRAM_BINARY_TYPE_LIBRARY)
            return CL_INVALID_OPERATION;
    }
    return CL_SUCCESS;
}

/* The inputs are each module's binary and the options with which it was compiled. */
static cl_int link_modules(cl_program program, const char *options, size_t count,
                           const cl_program *modules) {
    bytes *inputs = calloc(2 * count, sizeof *inputs);
    if (!inputs) return CL_OUT_OF_HOST_MEMORY;
    for (size_t i = 0; i < count; i++) {
        inputs[2 * i] = modules[i]->binary;
        inputs[2 * i + 1] = modules[i]->options;
    }
    cl_int status = request(program, "link", options, inputs, 2 * count, CL_LINK_PROGRAM_FAILURE);
    free(inputs);
    return status;
}

cl_program clLinkProgram(cl_context context, cl_uint count, const cl_device_id *devices,
                         const char *options, cl_uint module_count, const cl_program *modules,
                         any_function notify, void *data, cl_int *error) {
    LOCKED;
    cl_program program = NULL;
    cl_int status = !notify && data ? CL_INVALID_VALUE : check_devices(count, devices);
    if (!status) status = check_modules(module_count, modules);
    if (!status) status = new_program(context, &program);
    if (status) return created(NULL, status, error);
    status = link_modules(program, options, module_count, modules);
    cl_int notified = call_later(notify, program, 0, data);
    /* A program that failed to link is returned too, for its log. */
    if (error) *error = status ? status : notified;
    return program;
}
