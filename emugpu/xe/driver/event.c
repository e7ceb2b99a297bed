/* Events. Their times are the host's. */
#include <time.h>

#include "driver.h"

cl_ulong nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

cl_int begin_command(cl_command_queue queue, cl_uint count, const cl_event *waits) {
    if (!is(queue, QUEUE)) return CL_INVALID_COMMAND_QUEUE;
    if (!count != !waits) return CL_INVALID_EVENT_WAIT_LIST;
    for (cl_uint i = 0; i < count; i++) {
        if (!is(waits[i], EVENT)) return CL_INVALID_EVENT_WAIT_LIST;
        if (waits[i]->base.context != queue->base.context) return CL_INVALID_CONTEXT;
    }
    queue->command_start = nanoseconds();
    return CL_SUCCESS;
}

cl_int end_command(cl_command_queue queue, cl_uint command, cl_event *event) {
    if (!event) return CL_SUCCESS;
    cl_event made = new_object(EVENT, queue, NULL);
    if (!made) return CL_OUT_OF_HOST_MEMORY;
    made->command = command;
    made->start = queue->command_start;
    made->end = nanoseconds();
    *event = made;
    return CL_SUCCESS;
}

cl_int clWaitForEvents(cl_uint count, const cl_event *events) {
    LOCKED;
    if (!count || !events) return CL_INVALID_VALUE;
    for (cl_uint i = 0; i < count; i++) {
        if (!is(events[i], EVENT)) return CL_INVALID_EVENT;
        if (events[i]->base.context != events[0]->base.context) return CL_INVALID_CONTEXT;
    }
    return CL_SUCCESS;
}

cl_int clRetainEvent(cl_event event) {
    LOCKED;
    return retain(event, EVENT);
}

cl_int clReleaseEvent(cl_event event) {
    LOCKED;
    return release(event, EVENT);
}

cl_int clSetEventCallback(cl_event event, cl_int status, any_function function, void *data) {
    LOCKED;
    if (!is(event, EVENT)) return CL_INVALID_EVENT;
    if (!function || status < CL_COMPLETE || status > CL_SUBMITTED) return CL_INVALID_VALUE;
    return call_later(function, event, status, data);
}

cl_int clGetEventInfo(cl_event event, cl_uint query, size_t room, void *value, size_t *size) {
    LOCKED;
    reply to = {room, value, size};
    if (!is(event, EVENT)) return CL_INVALID_EVENT;
    switch (query) {
    case CL_EVENT_COMMAND_QUEUE: return ANSWER(to, object *, event->base.parent);
    case CL_EVENT_CONTEXT: return ANSWER(to, cl_context, event->base.context);
    case CL_EVENT_COMMAND_TYPE: return ANSWER(to, cl_uint, event->command);
    case CL_EVENT_COMMAND_EXECUTION_STATUS: return ANSWER(to, cl_int, CL_COMPLETE);
    case CL_EVENT_REFERENCE_COUNT: return ANSWER(to, cl_uint, event->base.references);
    }
    return CL_INVALID_VALUE;
}

cl_int clGetEventProfilingInfo(cl_event event, cl_uint query, size_t room, void *value,
                               size_t *size) {
    LOCKED;
    reply to = {room, value, size};
    if (!is(event, EVENT)) return CL_INVALID_EVENT;
    if (!(((cl_command_queue)event->base.parent)->flags & CL_QUEUE_PROFILING_ENABLE))
        return CL_PROFILING_INFO_NOT_AVAILABLE;
    switch (query) {
    case CL_PROFILING_COMMAND_QUEUED:
    case CL_PROFILING_COMMAND_SUBMIT:
    case CL_PROFILING_COMMAND_START: return ANSWER(to, cl_ulong, event->start);
    case CL_PROFILING_COMMAND_END:
    case CL_PROFILING_COMMAND_COMPLETE: return ANSWER(to, cl_ulong, event->end);
    }
    return CL_INVALID_VALUE;
}
