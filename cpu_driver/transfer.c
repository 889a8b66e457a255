#include "transfer.h"

#include "work.h"

/* Addresses are unified, so the direction in a call's name adds nothing. */
CUresult transfer_copy(enum call call, CUdeviceptr target, CUdeviceptr source, size_t bytes,
                       CUstream stream) {
    ADMIT_CALL(call);
    LOCK_SCOPE();
    return work_copy(target, source, bytes, stream, true);
}

CUresult cu_copy(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
    return transfer_copy(CALL_copy, target, source, bytes, CU_STREAM_LEGACY);
}

CUresult cu_copy_async(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
    ENTER(copy_async);
    return work_copy(target, source, bytes, stream, false);
}

/* A CUmemcpyAttributes, which older headers lack. */
struct attributes {
    unsigned order, hints[5];
};

CUresult cu_copy_batch(const CUdeviceptr *targets, const CUdeviceptr *sources, const size_t *bytes,
                       size_t count, void *attributes, void *starts, size_t attribute_count,
                       CUstream stream) {
    ENTER(copy_async);
    const struct attributes *all = attributes;
    const size_t *firsts = starts;
    if (!all || !firsts || !attribute_count)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0, set = 0; i < count; i++) {
        set += set + 1 < attribute_count && firsts[set + 1] == i;
        TRY(work_copy_by((struct route){.reading = all[set].order}, targets[i], sources[i],
                         bytes[i], stream, false));
    }
    return CUDA_SUCCESS;
}

CUresult cu_upload(CUdeviceptr target, const void *source, size_t bytes) {
    return transfer_copy(CALL_upload, target, (uintptr_t)source, bytes, CU_STREAM_LEGACY);
}

CUresult cu_upload_async(CUdeviceptr target, const void *source, size_t bytes, CUstream stream) {
    ENTER(upload_async);
    return work_copy(target, (uintptr_t)source, bytes, stream, false);
}

CUresult cu_download(void *target, CUdeviceptr source, size_t bytes) {
    return transfer_copy(CALL_download, (uintptr_t)target, source, bytes, CU_STREAM_LEGACY);
}

CUresult cu_download_async(void *target, CUdeviceptr source, size_t bytes, CUstream stream) {
    ENTER(download_async);
    return work_copy((uintptr_t)target, source, bytes, stream, false);
}

CUresult cu_copy_on_device(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
    return transfer_copy(CALL_copy_on_device, target, source, bytes, CU_STREAM_LEGACY);
}

CUresult cu_copy_on_device_async(CUdeviceptr target, CUdeviceptr source, size_t bytes,
                                 CUstream stream) {
    ENTER(copy_on_device_async);
    return work_copy(target, source, bytes, stream, false);
}

CUresult cu_copy_peer_async(CUdeviceptr target, CUcontext target_context, CUdeviceptr source,
                            CUcontext source_context, size_t bytes, CUstream stream) {
    ENTER(copy_peer_async);
    if (!target_context || !source_context)
        return CUDA_ERROR_INVALID_CONTEXT;
    return work_copy_by((struct route){.target = target_context, .source = source_context}, target,
                        source, bytes, stream, false);
}

static CUresult set_bytes(CUdeviceptr target, unsigned char value, size_t count, CUstream stream,
                          bool synchronous) {
    return work_set(target, value * 0x01010101U, count, stream, synchronous);
}

static CUresult set_words(CUdeviceptr target, unsigned value, size_t count, CUstream stream,
                          bool synchronous) {
    if (target % sizeof value != 0 || count > SIZE_MAX / sizeof value)
        return CUDA_ERROR_INVALID_VALUE;
    return work_set(target, value, count * sizeof value, stream, synchronous);
}

CUresult transfer_set_bytes(CUdeviceptr target, unsigned char value, size_t count,
                            CUstream stream) {
    ENTER(set_bytes);
    return set_bytes(target, value, count, stream, true);
}

CUresult cu_set_bytes(CUdeviceptr target, unsigned char value, size_t count) {
    return transfer_set_bytes(target, value, count, CU_STREAM_LEGACY);
}

CUresult cu_set_bytes_async(CUdeviceptr target, unsigned char value, size_t count,
                            CUstream stream) {
    ENTER(set_bytes_async);
    return set_bytes(target, value, count, stream, false);
}

CUresult transfer_set_words(CUdeviceptr target, unsigned value, size_t count, CUstream stream) {
    ENTER(set_words);
    return set_words(target, value, count, stream, true);
}

CUresult cu_set_words(CUdeviceptr target, unsigned value, size_t count) {
    return transfer_set_words(target, value, count, CU_STREAM_LEGACY);
}

CUresult cu_set_words_async(CUdeviceptr target, unsigned value, size_t count, CUstream stream) {
    ENTER(set_words_async);
    return set_words(target, value, count, stream, false);
}
