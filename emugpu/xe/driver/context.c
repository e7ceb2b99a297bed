/* Contexts. */
#include "driver.h"

static void destroy_context(void *self) { free(((cl_context)self)->properties.data); }

static cl_int make_context(const intptr_t *properties, any_function notify, void *data,
                           cl_context *context) {
    if (!notify && data) return CL_INVALID_VALUE;
    size_t length = 0;
    for (; properties && properties[length]; length += 2) {
        intptr_t name = properties[length], value = properties[length + 1];
        if (name != CL_CONTEXT_PLATFORM && name != CL_CONTEXT_INTEROP_USER_SYNC)
            return CL_INVALID_PROPERTY;
        if (name == CL_CONTEXT_PLATFORM && value != (intptr_t)&the_platform)
            return CL_INVALID_PLATFORM;
        for (size_t i = 0; i < length; i += 2)
            if (properties[i] == name) return CL_INVALID_PROPERTY;
    }
    if (!(*context = new_object(CONTEXT, NULL, destroy_context))) return CL_OUT_OF_HOST_MEMORY;
    size_t size = properties ? (length + 1) * sizeof *properties : 0;
    cl_int status = copy_bytes(&(*context)->properties, properties, size);
    if (status) release(*context, CONTEXT);
    return status;
}

cl_context clCreateContext(const intptr_t *properties, cl_uint count, const cl_device_id *devices,
                           any_function notify, void *data, cl_int *error) {
    LOCKED;
    cl_context context = NULL;
    cl_int status = count ? check_devices(count, devices) : CL_INVALID_VALUE;
    if (!status) status = make_context(properties, notify, data, &context);
    return created(context, status, error);
}

cl_context clCreateContextFromType(const intptr_t *properties, cl_bitfield type,
                                   any_function notify, void *data, cl_int *error) {
    cl_int status = match_device_type(type);
    if (status) return created(NULL, status, error);
    return clCreateContext(properties, 1, &(cl_device_id){&the_device}, notify, data, error);
}

cl_int clRetainContext(cl_context context) {
    LOCKED;
    return retain(context, CONTEXT);
}

cl_int clReleaseContext(cl_context context) {
    LOCKED;
    return release(context, CONTEXT);
}

cl_int clSetContextDestructorCallback(cl_context context, any_function function, void *data) {
    LOCKED;
    return add_destructor(context, CONTEXT, function, data);
}

cl_int clGetContextInfo(cl_context context, cl_uint query, size_t room, void *value, size_t *size) {
    LOCKED;
    reply to = {room, value, size};
    if (!is(context, CONTEXT)) return CL_INVALID_CONTEXT;
    switch (query) {
    case CL_CONTEXT_REFERENCE_COUNT: return ANSWER(to, cl_uint, context->base.references);
    case CL_CONTEXT_NUM_DEVICES: return ANSWER(to, cl_uint, 1);
    case CL_CONTEXT_DEVICES: return ANSWER(to, cl_device_id, &the_device);
    case CL_CONTEXT_PROPERTIES:
        return answer(to, context->properties.data, context->properties.size);
    }
    return CL_INVALID_VALUE;
}

cl_int clGetSupportedImageFormats(cl_context context, cl_bitfield flags, cl_uint type, cl_uint room,
                                  void *formats, cl_uint *count) {
    LOCKED;
    if (!is(context, CONTEXT)) return CL_INVALID_CONTEXT;
    if (count) *count = 0;
    return CL_SUCCESS;
}
