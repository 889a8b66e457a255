/* Launches of the kernels that control.h describes, which are functions of the program's. */
#include "stream.h"
#include "work.h"

#include <string.h>

static const struct tenure_cpu_kernel *kernel_of(CUfunction function) {
    return (const struct tenure_cpu_kernel *)function;
}

static CUresult describe(CUfunction function, bool is_kernel, size_t index, size_t *offset,
                         size_t *bytes) {
    if (!function || kernel_of(function)->is_kernel != is_kernel)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!offset || index >= kernel_of(function)->parameter_count)
        return CUDA_ERROR_INVALID_VALUE;
    *offset = index * sizeof(uint64_t);
    if (bytes)
        *bytes = sizeof(uint64_t);
    return CUDA_SUCCESS;
}

CUresult cu_function_parameter(CUfunction function, size_t index, size_t *offset, size_t *bytes) {
    ADMIT(function_parameter);
    return describe(function, false, index, offset, bytes);
}

CUresult cu_kernel_parameter(CUkernel kernel, size_t index, size_t *offset, size_t *bytes) {
    ADMIT(kernel_parameter);
    return describe((CUfunction)kernel, true, index, offset, bytes);
}

static void run_kernel(const struct work *work, CUcontext context) {
    (void)context;
    driver_unlock();
    kernel_of(work->argument)->run(work->words);
    driver_lock();
}

/* They come one by one, or packed in a buffer. */
static bool read_arguments(struct work *work, void **arguments, void **extra) {
    unsigned count = kernel_of(work->argument)->parameter_count;
    const uint64_t *packed = NULL;
    for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2)
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            packed = extra[1];
    if (count > TENURE_CPU_MOST_PARAMETERS || (count && !arguments == !packed))
        return false;
    for (unsigned i = 0; i < count; i++)
        memcpy(&work->words[i], packed ? &packed[i] : arguments[i], sizeof *work->words);
    return true;
}

CUresult cu_launch_kernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned shared_bytes, CUstream stream, void **arguments, void **extra) {
    (void)shared_bytes;
    struct work work = {.run = run_kernel, .argument = function};
    bool valid = function && grid_x && grid_y && grid_z && block_x && block_y && block_z &&
                 read_arguments(&work, arguments, extra);
    uint64_t nanoseconds = valid ? kernel_of(function)->nanoseconds(work.words) : 0;
    ENTER(launch_kernel);
    TRY(work_prepare(&stream));
    if (!valid)
        return function ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_HANDLE;
    stream->nanoseconds += nanoseconds;
    stream_submit(stream, &work);
    return CUDA_SUCCESS;
}
