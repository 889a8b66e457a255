/* The exported calls on traces. */
#include "trace/trace.h"
#include "api/arguments.h"
#include "control/at_exit.h"
#include "heap/settle.h"

#include <string.h>

tenure_status tenure_trace_mark(const char *label) {
    if (!label)
        return fail_null("label");
    if (trace_is_on()) {
        heaps_settle(STREAMS_ONLY);
        trace_mark(label);
    }
    if (strcmp(label, EXIT_MARK) == 0)
        at_exit_note();
    return TENURE_OK;
}

tenure_status tenure_trace_set_stack_source(tenure_stack_walker walk, tenure_frame_reader read) {
    if (!walk != !read)
        return fail_null(walk ? "read" : "walk");
    trace_set_stack_source(walk, read);
    return TENURE_OK;
}
