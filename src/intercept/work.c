#include "intercept/work.h"

#include "backing/host_frames.h"
#include "driver/gate.h"
#include "intercept/attach.h"
#include "intercept/batches.h"
#include "intercept/contexts.h"
#include "intercept/rare_copies.h"
#include "ledger/range.h"
#include "order/capture.h"
#include "order/watch.h"
#include "spill/graphs.h"
#include "spill/parameters.h"
#include "spill/repeats.h"
#include "spill/spill.h"

/* A kernel's shape is its number of blocks, above the logarithm of the bytes that it names. */
enum { SIZE_BITS = 6 };

/* No function has this address. */
static const struct kernel streaming = {.function = 1};

/* A capture is followed even before anything spills, since its graph may run afterwards. */
static bool is_of_interest(void) {
    return load_relaxed(&host_frames_are_offered) &&
           (host_frames_exist() || watch_sees_capture(NULL));
}

/* Clears the operands, and returns what to time. */
static struct sample show(struct operands *operands, struct kernel kernel, CUstream stream) {
    struct sample sample = {0};
    uint64_t bytes = operands_finish(operands);
    if (bytes && kernel.shape)
        kernel.shape += log2_floor(bytes);
    if (bytes && watch_sees_capture(NULL) && capture_involves(stream ? stream : CU_STREAM_LEGACY))
        graphs_add_captured(operands);
    else if (bytes && host_frames_exist())
        sample = spill_before_launch(operands->account, kernel, operands->named, operands->count);
    operands_clear(operands);
    return sample;
}

void work_note_copy(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
    if (LIKELY(!is_of_interest()))
        return;
    struct operands operands = {0};
    operands_add_pointer(&operands, target, bytes);
    operands_add_pointer(&operands, source, bytes);
    show(&operands, streaming, stream);
}

CUresult work_launch_graph(graph_launch_call *pass_on, CUgraphExec graph, CUstream stream) {
    if (LIKELY(!is_of_interest()))
        return pass_on(graph, stream);
    const struct context *context = working_context();
    struct operands operands = {0};
    graphs_read(graph, context ? account_at(account_number(TENURE_DEVICE, context->device)) : NULL,
                &operands);
    gate_begin_delay();
    gate_leave();
    struct sample sample = show(&operands, (struct kernel){.function = (uintptr_t)graph}, stream);
    gate_enter();
    /* The hook is not told which stream a null one is. */
    struct lap *lap = sample.account && stream ? stopwatch_start(sample, stream) : NULL;
    CUresult result = pass_on(graph, stream);
    stopwatch_stop(lap, stream, !result);
    gate_end_delay();
    return result;
}

/* ---- Kernels -------------------------------------------------------------------------------- */

enum { MOST_ARGUMENT_BYTES = 32764 };

struct call {
    CUfunction function;
    unsigned grid[3];
    CUstream stream;
    void **arguments, **extra;
};

/* The places of cuLaunchKernel's parameters, and of cuLaunchKernelEx's. */
enum { FUNCTION = 0, GRID = 1, STREAM = 8, ARGUMENTS = 9, EXTRA = 10 };
enum { CONFIGURATION, ITS_FUNCTION, ITS_ARGUMENTS, ITS_EXTRA };

static struct call read_call(enum work work, const uintptr_t *words) {
    if (work != WORK_LAUNCH_CONFIGURED)
        return (struct call){
            (CUfunction)words[FUNCTION],
            {(unsigned)words[GRID], (unsigned)words[GRID + 1], (unsigned)words[GRID + 2]},
            (CUstream)words[STREAM],
            (void **)words[ARGUMENTS],
            work == WORK_LAUNCH ? (void **)words[EXTRA] : NULL};
    const CUlaunchConfig *configuration = (const CUlaunchConfig *)words[CONFIGURATION];
    if (!configuration)
        return (struct call){0};
    return (struct call){
        (CUfunction)words[ITS_FUNCTION],
        {configuration->gridDimX, configuration->gridDimY, configuration->gridDimZ},
        configuration->hStream,
        (void **)words[ITS_ARGUMENTS],
        (void **)words[ITS_EXTRA]};
}

/* The size should be a size_t, but NVIDIA's samples have long passed an int. */
static void scan_buffer(void **extra, argument_reader *read, void *state) {
    const void *buffer = NULL;
    const uint32_t *bytes = NULL;
    for (; extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER || extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE;
         extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else
            bytes = extra[1];
    }
    if (buffer && bytes && *bytes <= MOST_ARGUMENT_BYTES)
        read(state, buffer, *bytes);
}

static void scan_call(const struct call *call, argument_reader *read, void *state) {
    if (call->function && call->arguments)
        parameters_scan(call->function, call->arguments, read, state);
    else if (call->function && call->extra)
        scan_buffer(call->extra, read, state);
}

static struct kernel kernel_of(const struct call *call) {
    uint64_t blocks = (uint64_t)call->grid[0] * call->grid[1] * call->grid[2];
    return (struct kernel){(uintptr_t)call->function, blocks << SIZE_BITS};
}

static bool is_a_repeat(const struct call *call) {
    if (!repeats_are_likely() || watch_sees_capture(NULL))
        return false;
    struct kernel kernel = kernel_of(call);
    struct bounds bounds = range_device_bounds();
    struct signature signature = {hash_add(hash_add(0, kernel.function), kernel.shape),
                                  bounds.start, bounds.end};
    scan_call(call, repeats_sign, &signature);
    return repeats_count(signature.hash);
}

CUresult work_pass_on(any_call *pass_on, const uintptr_t *w) {
    return pass_on(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12],
                   w[13], w[14], w[15]);
}

/* It is called inside the gate, and leaves it while pages may move. */
static CUresult launch(enum work work, bool per_thread, any_call *pass_on, const uintptr_t *words) {
    struct call call = read_call(work, words);
    bool repeats = is_a_repeat(&call);
    if (repeats && !spill_look_is_due())
        return work_pass_on(pass_on, words);
    if (!call.stream && per_thread)
        call.stream = CU_STREAM_PER_THREAD;
    struct operands operands = {0};
    gate_begin_delay();
    if (!repeats)
        scan_call(&call, operands_scan, &operands);
    gate_leave();
    if (repeats)
        spill_look();
    struct sample sample = show(&operands, kernel_of(&call), call.stream);
    gate_enter();
    struct lap *lap = sample.account ? stopwatch_start(sample, call.stream) : NULL;
    CUresult result = work_pass_on(pass_on, words);
    stopwatch_stop(lap, call.stream, !result);
    gate_end_delay();
    return result;
}

CUresult hook_work(unsigned work, any_call *pass_on, const uintptr_t *words) {
    enum work kind = work & ~(unsigned)WORK_PER_THREAD;
    gate_enter();
    /* Only some forms of a set name a stream, so none is followed into a capture. */
    if (kind <= WORK_SET_32 && !watch_sees_capture(NULL))
        work_note_copy(words[0], 0, words[2] * kind, NULL);
    CUresult result;
    bool per_thread = work & WORK_PER_THREAD;
    if (kind >= WORK_LAUNCH && kind <= WORK_LAUNCH_CONFIGURED && is_of_interest())
        result = launch(kind, per_thread, pass_on, words);
    else if (kind < WORK_FIRST_COPY ||
             !(kind <= WORK_BOXES_V1 ? batches_take_apart(kind, per_thread, pass_on, words, &result)
                                     : rare_copies_make(kind, per_thread, words, &result)))
        result = work_pass_on(pass_on, words);
    if (kind == WORK_INSTANTIATE && !result)
        graphs_add_executable(*(CUgraphExec *)words[0], (CUgraph)words[1]);
    gate_leave();
    return result;
}
