/* What a client can ask about a kernel. */
#include "driver.h"

enum { USUAL_REGISTERS = 128 };

/* A work-group runs on one subslice, which holds fewer threads if they have more registers. */
size_t largest_group(cl_kernel kernel) {
    const xe_kernel_image *image = kernel->image;
    size_t threads = setting_number(THREADS_PER_SUBSLICE);
    if (image->grf_count > USUAL_REGISTERS) threads = threads * USUAL_REGISTERS / image->grf_count;
    size_t most = xe_image_of(kernel->loaded)->max_group_size;
    return threads * image->simd_size < most ? threads * image->simd_size : most;
}

static cl_ulong local_memory_of(cl_kernel kernel) {
    cl_ulong total = kernel->image->slm_bytes;
    for (uint32_t i = 0; i < kernel->image->parameters.count; i++)
        if (parameters_of(kernel)[i].kind == XE_LOCAL_POINTER)
            total += kernel->arguments[i].value.size;
    return total;
}

cl_int clGetKernelInfo(cl_kernel kernel, cl_uint query, size_t room, void *value, size_t *size) {
    LOCKED;
    reply to = {room, value, size};
    if (!is(kernel, KERNEL)) return CL_INVALID_KERNEL;
    switch (query) {
    case CL_KERNEL_FUNCTION_NAME: return answer_text(to, text_of(kernel, kernel->image->name));
    case CL_KERNEL_ATTRIBUTES: return answer_text(to, text_of(kernel, kernel->image->attributes));
    case CL_KERNEL_NUM_ARGS: return ANSWER(to, cl_uint, kernel->image->parameters.count);
    case CL_KERNEL_REFERENCE_COUNT: return ANSWER(to, cl_uint, kernel->base.references);
    case CL_KERNEL_CONTEXT: return ANSWER(to, cl_context, kernel->base.context);
    case CL_KERNEL_PROGRAM: return ANSWER(to, object *, kernel->base.parent);
    }
    return CL_INVALID_VALUE;
}

cl_int clGetKernelArgInfo(cl_kernel kernel, cl_uint index, cl_uint query, size_t room, void *value,
                          size_t *size) {
    static const cl_uint spaces[] = {
        [XE_BY_VALUE] = CL_KERNEL_ARG_ADDRESS_PRIVATE,
        [XE_GLOBAL_POINTER] = CL_KERNEL_ARG_ADDRESS_GLOBAL,
        [XE_CONSTANT_POINTER] = CL_KERNEL_ARG_ADDRESS_CONSTANT,
        [XE_LOCAL_POINTER] = CL_KERNEL_ARG_ADDRESS_LOCAL,
    };
    LOCKED;
    reply to = {room, value, size};
    TRY(check_parameter(kernel, index));
    const xe_parameter *parameter = &parameters_of(kernel)[index];
    const char *type = text_of(kernel, parameter->type_name);
    const char *qualifiers = text_of(kernel, parameter->type_qualifiers);
    if (!*type || parameter->kind > XE_LOCAL_POINTER) return CL_KERNEL_ARG_INFO_NOT_AVAILABLE;
    switch (query) {
    case CL_KERNEL_ARG_NAME: return answer_text(to, text_of(kernel, parameter->name));
    case CL_KERNEL_ARG_TYPE_NAME: return answer_text(to, type);
    case CL_KERNEL_ARG_ADDRESS_QUALIFIER: return ANSWER(to, cl_uint, spaces[parameter->kind]);
    case CL_KERNEL_ARG_ACCESS_QUALIFIER: return ANSWER(to, cl_uint, CL_KERNEL_ARG_ACCESS_NONE);
    case CL_KERNEL_ARG_TYPE_QUALIFIER:
        return ANSWER(to, cl_bitfield,
                      (strstr(qualifiers, "const") ? CL_KERNEL_ARG_TYPE_CONST : 0) |
                          (strstr(qualifiers, "restrict") ? CL_KERNEL_ARG_TYPE_RESTRICT : 0) |
                          (strstr(qualifiers, "volatile") ? CL_KERNEL_ARG_TYPE_VOLATILE : 0));
    }
    return CL_INVALID_VALUE;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_uint query, size_t room,
                                void *value, size_t *size) {
    LOCKED;
    reply to = {room, value, size};
    if (!is(kernel, KERNEL)) return CL_INVALID_KERNEL;
    if (device) TRY(check_devices(1, &device));
    const xe_kernel_image *image = kernel->image;
    const uint32_t *required = image->required_size;
    switch (query) {
    case CL_KERNEL_WORK_GROUP_SIZE: return ANSWER(to, size_t, largest_group(kernel));
    case CL_KERNEL_COMPILE_WORK_GROUP_SIZE:
        return ANSWER(to, size_t, required[0], required[1], required[2]);
    case CL_KERNEL_LOCAL_MEM_SIZE: return ANSWER(to, cl_ulong, local_memory_of(kernel));
    case CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE: return ANSWER(to, size_t, image->simd_size);
    case CL_KERNEL_PRIVATE_MEM_SIZE:
        return ANSWER(to, cl_ulong, image->private_bytes / image->simd_size);
    case CL_KERNEL_SPILL_MEM_SIZE_INTEL: return ANSWER(to, cl_ulong, image->scratch_bytes);
    }
    return CL_INVALID_VALUE;
}

cl_int clGetKernelSubGroupInfo(cl_kernel kernel, cl_device_id device, cl_uint query,
                               size_t input_size, const size_t *input, size_t room, void *value,
                               size_t *size) {
    LOCKED;
    reply to = {room, value, size};
    if (!is(kernel, KERNEL)) return CL_INVALID_KERNEL;
    if (device) TRY(check_devices(1, &device));
    size_t lanes = kernel->image->simd_size, most = largest_group(kernel) / lanes;
    size_t dimensions = input && input_size % sizeof *input == 0 ? input_size / sizeof *input : 0;
    switch (query) {
    case CL_KERNEL_MAX_NUM_SUB_GROUPS: return ANSWER(to, size_t, most);
    case CL_KERNEL_COMPILE_NUM_SUB_GROUPS: return ANSWER(to, size_t, 0);
    case CL_KERNEL_COMPILE_SUB_GROUP_SIZE_INTEL: {
        const char *attributes = text_of(kernel, kernel->image->attributes);
        return ANSWER(to, size_t, strstr(attributes, "intel_reqd_sub_group_size") ? lanes : 0);
    }
    case CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE:
    case CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE: {
        if (dimensions < 1 || dimensions > 3) return CL_INVALID_VALUE;
        if (query == CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE) return ANSWER(to, size_t, lanes);
        size_t items = 1;
        for (size_t i = 0; i < dimensions; i++) items *= input[i];
        return ANSWER(to, size_t, (items + lanes - 1) / lanes);
    }
    case CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT: {
        if (dimensions != 1) return CL_INVALID_VALUE;
        size_t fits = *input && *input <= most, local[3] = {fits * *input * lanes, fits, fits};
        return answer(to, local, room == 8 || room == 16 ? room : sizeof local);
    }
    }
    return CL_INVALID_VALUE;
}

ALSO_AS_KHR(clGetKernelSubGroupInfo);
