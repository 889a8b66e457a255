/* The names of errors. These calls work before cuInit and in a forked child. */
#include "calls.h"

#include <stddef.h>

#define ERROR(name)                                                                                \
    { CUDA_ERROR_##name, "CUDA_ERROR_" #name }
static const struct {
    CUresult error;
    const char *name;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS"},
    ERROR(INVALID_VALUE),
    ERROR(OUT_OF_MEMORY),
    ERROR(NOT_INITIALIZED),
    ERROR(DEINITIALIZED),
    ERROR(NO_DEVICE),
    ERROR(INVALID_DEVICE),
    ERROR(INVALID_CONTEXT),
    ERROR(MAP_FAILED),
    ERROR(ECC_UNCORRECTABLE),
    ERROR(UNSUPPORTED_EXEC_AFFINITY),
    ERROR(PEER_ACCESS_UNSUPPORTED),
    ERROR(OPERATING_SYSTEM),
    ERROR(INVALID_HANDLE),
    ERROR(ILLEGAL_STATE),
    ERROR(NOT_FOUND),
    ERROR(NOT_READY),
    ERROR(ILLEGAL_ADDRESS),
    ERROR(PEER_ACCESS_ALREADY_ENABLED),
    ERROR(PEER_ACCESS_NOT_ENABLED),
    ERROR(CONTEXT_IS_DESTROYED),
    ERROR(TOO_MANY_PEERS),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED),
    ERROR(HOST_MEMORY_NOT_REGISTERED),
    ERROR(LAUNCH_FAILED),
    ERROR(NOT_PERMITTED),
    ERROR(NOT_SUPPORTED),
    ERROR(STREAM_CAPTURE_UNSUPPORTED),
    ERROR(STREAM_CAPTURE_INVALIDATED),
    ERROR(STREAM_CAPTURE_MERGE),
    ERROR(STREAM_CAPTURE_UNMATCHED),
    ERROR(STREAM_CAPTURE_UNJOINED),
    ERROR(STREAM_CAPTURE_ISOLATION),
    ERROR(STREAM_CAPTURE_IMPLICIT),
    ERROR(CAPTURED_EVENT),
    ERROR(STREAM_CAPTURE_WRONG_THREAD),
    ERROR(UNKNOWN),
};

CUresult cu_error_name(CUresult error, const char **name) {
    if (!name)
        return CUDA_ERROR_INVALID_VALUE;
    *name = NULL;
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
        if (errors[i].error == error)
            *name = errors[i].name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cu_error_string(CUresult error, const char **text) {
    return cu_error_name(error, text);
}
