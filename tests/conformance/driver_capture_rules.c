/* Which calls are refused during a global-mode capture, and which of those invalidate it. */
#include "probes.h"

/* The thread's mode, or the relaxed mode with a blocking stream as the one that captures. */
enum situation { GLOBAL, RELAXED, BLOCKING, SITUATIONS };

struct outcome {
    CUresult result;
    bool invalidates;
};

// clang-format off
#define FINE {CUDA_SUCCESS, false}
#define BREAKS {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, true}
#define ISOLATED {CUDA_ERROR_STREAM_CAPTURE_ISOLATION, true}
#define IMPLICIT {CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, true}
#define WARNS {CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, false}
// clang-format on

static const struct {
    const char *probe;
    struct outcome outcomes[SITUATIONS];
} rows[] = {
    {"context id", {FINE, FINE, FINE}},
    {"push and pop", {FINE, FINE, FINE}},
    {"context synchronize", {BREAKS, BREAKS, BREAKS}},
    {"user object", {FINE, FINE, FINE}},
    {"executable destroy", {BREAKS, FINE, FINE}},
    {"stream create", {FINE, FINE, FINE}},
    {"is capturing", {FINE, FINE, FINE}},
    {"capture info", {FINE, FINE, FINE}},
    {"stream id", {BREAKS, BREAKS, BREAKS}},
    {"stream context", {FINE, FINE, FINE}},
    {"stream synchronize", {BREAKS, BREAKS, BREAKS}},
    {"record", {FINE, FINE, FINE}},
    {"wait finished", {ISOLATED, ISOLATED, ISOLATED}},
    {"wait unrecorded", {FINE, FINE, FINE}},
    {"copy", {FINE, FINE, FINE}},
    {"upload pageable", {FINE, FINE, FINE}},
    {"other id", {FINE, FINE, FINE}},
    {"other record", {FINE, FINE, FINE}},
    {"other wait", {FINE, FINE, FINE}},
    {"other query", {BREAKS, FINE, FINE}},
    {"other synchronize", {BREAKS, FINE, FINE}},
    {"other destroy", {FINE, FINE, FINE}},
    {"legacy is capturing", {FINE, FINE, WARNS}},
    {"legacy id", {FINE, FINE, IMPLICIT}},
    {"legacy context", {FINE, FINE, IMPLICIT}},
    {"legacy record", {FINE, FINE, IMPLICIT}},
    {"legacy wait", {FINE, FINE, IMPLICIT}},
    {"per-thread id", {FINE, FINE, FINE}},
    {"event create", {FINE, FINE, FINE}},
    {"event destroy", {FINE, FINE, FINE}},
    {"event query", {BREAKS, FINE, FINE}},
    {"event synchronize", {BREAKS, FINE, FINE}},
    {"memory info", {FINE, FINE, FINE}},
    {"memory alloc", {BREAKS, FINE, FINE}},
    {"memory free", {BREAKS, FINE, FINE}},
    {"memory range", {FINE, FINE, FINE}},
    {"managed alloc", {BREAKS, FINE, FINE}},
    {"host alloc", {BREAKS, FINE, FINE}},
    {"legacy handle", {FINE, FINE, FINE}},
    {"register", {BREAKS, FINE, FINE}},
    {"unregister", {BREAKS, FINE, FINE}},
    {"marker id", {FINE, FINE, FINE}},
    {"classic type", {FINE, FINE, FINE}},
    {"pageable type", {FINE, FINE, FINE}},
    {"reserve", {FINE, FINE, FINE}},
    {"address free", {FINE, FINE, FINE}},
    {"page create", {FINE, FINE, FINE}},
    {"page export", {FINE, FINE, FINE}},
    {"page import", {FINE, FINE, FINE}},
    {"page release", {FINE, FINE, FINE}},
    {"map", {FINE, FINE, FINE}},
    {"set access", {FINE, FINE, FINE}},
    {"unmap", {FINE, FINE, FINE}},
    {"context record", {BREAKS, BREAKS, BREAKS}},
};

static bool behaves(const char *probe, enum situation situation, struct outcome expected) {
    struct props props =
        new_props(situation == BLOCKING ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
    CUstreamCaptureMode mode =
        situation == GLOBAL ? CU_STREAM_CAPTURE_MODE_GLOBAL : CU_STREAM_CAPTURE_MODE_RELAXED;
    CHECK_CUDA(cuda.stream_begin_capture(props.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_CUDA(cuda.exchange_capture_mode(&mode));
    CUresult result = run_probe(probe, &props);
    CHECK_CUDA(cuda.exchange_capture_mode(&mode));
    CUgraph graph = NULL;
    CUresult ending = cuda.stream_end_capture(props.stream, &graph);
    bool same = same_result(probe, "the call", result, expected.result);
    return same_result(probe, "the end of the capture", ending,
                       expected.invalidates ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                                            : CUDA_SUCCESS) &&
           same;
}

static void check_column(enum situation situation) {
    use_device(0);
    size_t differences = 0;
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        differences += !behaves(rows[i].probe, situation, rows[i].outcomes[situation]);
    CHECK_EQUAL(differences, 0);
}

TEST(calls_in_global_mode) {
    check_column(GLOBAL);
}

TEST(calls_in_relaxed_mode) {
    check_column(RELAXED);
}

TEST(calls_while_a_blocking_stream_captures) {
    check_column(BLOCKING);
}
