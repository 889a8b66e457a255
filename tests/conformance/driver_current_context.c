/* Which calls care about the thread's current context, given objects of a context that is alive. */
#include "probes.h"

enum situation { NONE, ANOTHER, DESTROYED, RESET, FAULTED, SITUATIONS };

#define OK CUDA_SUCCESS
#define NO_CONTEXT CUDA_ERROR_INVALID_CONTEXT
#define GONE CUDA_ERROR_CONTEXT_IS_DESTROYED
#define HANDLE CUDA_ERROR_INVALID_HANDLE
#define FAULT CUDA_ERROR_LAUNCH_FAILED

/* In the last column the objects' own context is current, and a kernel has faulted in it. Calls
 * that use up an object come after those that need it. */
static const struct {
    const char *probe;
    CUresult results[SITUATIONS];
} rows[] = {
    {"context id", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"context id by handle", {OK, OK, OK, OK, OK}},
    {"push and pop", {OK, OK, OK, OK, OK}},
    {"context device", {NO_CONTEXT, OK, OK, OK, OK}},
    {"context synchronize", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"exchange mode", {OK, OK, OK, OK, OK}},
    {"user object", {OK, OK, OK, OK, OK}},
    {"stream create", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"is capturing", {OK, OK, OK, OK, FAULT}},
    {"capture info", {OK, OK, OK, OK, FAULT}},
    {"stream id", {OK, OK, OK, OK, FAULT}},
    {"stream context", {OK, OK, OK, OK, FAULT}},
    {"record", {OK, OK, OK, OK, FAULT}},
    {"wait finished", {OK, OK, OK, OK, FAULT}},
    {"copy", {OK, OK, GONE, GONE, FAULT}},
    {"upload pageable", {OK, OK, GONE, GONE, FAULT}},
    {"stream synchronize", {OK, OK, OK, OK, FAULT}},
    {"legacy is capturing", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"legacy id", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"legacy context", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"legacy record", {NO_CONTEXT, HANDLE, GONE, GONE, FAULT}},
    {"legacy wait", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"per-thread is capturing", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"per-thread id", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"event create", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"event query", {OK, OK, OK, OK, FAULT}},
    {"event synchronize", {OK, OK, OK, OK, FAULT}},
    {"event destroy", {OK, OK, OK, OK, FAULT}},
    {"other destroy", {OK, OK, OK, OK, FAULT}},
    {"memory info", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"memory alloc", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"memory range", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"managed alloc", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"host alloc", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"legacy handle", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"marker id", {OK, OK, OK, OK, OK}},
    {"classic owner", {OK, OK, OK, OK, OK}},
    {"classic type", {OK, OK, OK, OK, OK}},
    {"pageable type", {OK, OK, OK, OK, OK}},
    {"register", {NO_CONTEXT, OK, GONE, GONE, FAULT}},
    {"unregister", {OK, OK, GONE, GONE, FAULT}},
    {"memory free", {OK, OK, GONE, GONE, FAULT}},
    {"granularity", {OK, OK, OK, OK, OK}},
    {"reserve", {OK, OK, OK, OK, OK}},
    {"page create", {OK, OK, OK, OK, OK}},
    {"map", {OK, OK, OK, OK, OK}},
    {"page export", {OK, OK, OK, OK, OK}},
    {"page import", {OK, OK, OK, OK, OK}},
    {"page release", {OK, OK, OK, OK, OK}},
    {"set access", {OK, OK, OK, OK, OK}},
    {"unmap", {OK, OK, OK, OK, OK}},
    {"context record", {OK, OK, OK, OK, FAULT}},
};

static struct props props_in_own_context(void) {
    CUcontext context = new_context(0);
    CHECK_CUDA(cuda.context_push(context));
    struct props props = new_props(CU_STREAM_NON_BLOCKING);
    CHECK_CUDA(cuda.context_pop(&context));
    return props;
}

static void check_column(const struct props *props, enum situation situation, const char *text) {
    size_t differences = 0;
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        differences += !same_result(rows[i].probe, text, run_probe(rows[i].probe, props),
                                    rows[i].results[situation]);
    CHECK_EQUAL(differences, 0);
}

TEST(calls_with_no_context) {
    struct props props = props_in_own_context();
    check_column(&props, NONE, "with no context");
}

TEST(calls_under_another_context) {
    struct props props = props_in_own_context();
    use_device(0);
    check_column(&props, ANOTHER, "under another context");
}

static void destroy(void *context) {
    CHECK_CUDA(cuda.context_destroy(context));
}

TEST(calls_under_a_destroyed_context) {
    struct props props = props_in_own_context();
    CUcontext doomed = new_context(0);
    CHECK_CUDA(cuda.context_push(doomed));
    run_on_thread(destroy, doomed);
    CHECK(current_context() == doomed);
    check_column(&props, DESTROYED, "under a destroyed context");
}

TEST(calls_under_a_reset_context) {
    struct props props = props_in_own_context();
    use_device(0);
    CHECK_CUDA(cuda.primary_reset(0));
    check_column(&props, RESET, "under a reset context");
}

TEST(calls_after_a_kernel_fault) {
    use_device(0);
    struct props props = new_props(CU_STREAM_NON_BLOCKING);
    launch_fault(props.stream);
    CHECK_RESULT(cuda.context_synchronize(), FAULT);
    check_column(&props, FAULTED, "after a fault");
}
