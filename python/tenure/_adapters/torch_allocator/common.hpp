/* What the device and the pinned allocator share: errors, streams and counts. */
#pragma once

#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/flat_hash_map.h>
#include <tenure/tenure.h>

#include <mutex>

namespace tenure_torch {

inline tenure_owner owner;

/* Guards every table and count of the adapter. Nothing of Tenure's or PyTorch's is called under it,
 * since either may wait for the GIL. */
inline std::mutex mutex;

/* Libraries that retry with a smaller batch look for PyTorch's first sentence, full stop included.
 */
inline constexpr char OUT_OF_MEMORY[] = "CUDA out of memory. ";

inline void check(tenure_status status) {
    TORCH_CHECK_WITH(OutOfMemoryError, status != TENURE_OUT_OF_MEMORY, OUT_OF_MEMORY,
                     "Tenure: ", tenure_last_error());
    TORCH_CHECK(status == TENURE_OK, tenure_last_error());
}

enum class Keeping {
    EXTERNAL,  /* its maker may destroy it */
    CAPTURING, /* it lives for ever, but cannot be promised until its capture has ended */
    PROMISED   /* or the default one */
};

/* Promises the streams of PyTorch's pool, which are never destroyed, as each is first seen. */
inline Keeping keep(const c10::cuda::CUDAStream &stream) {
    /* An external stream's id is its handle, and so is even. */
    if (stream.id() % 2 == 0)
        return stream.id() ? Keeping::EXTERNAL : Keeping::PROMISED;
    static thread_local cudaStream_t latest;
    static auto &promised = *new ska::flat_hash_set<cudaStream_t>;
    cudaStream_t handle = stream.stream();
    if (handle == latest)
        return Keeping::PROMISED;
    std::unique_lock lock(mutex);
    if (!promised.count(handle)) {
        lock.unlock();
        if (tenure_stream_promise(handle) != TENURE_OK)
            return Keeping::CAPTURING;
        lock.lock();
        promised.insert(handle);
    }
    latest = handle;
    return Keeping::PROMISED;
}

/* A default stream's handle is null on every device, so its own must be the current one. */
inline tenure_status record_use(const void *address, const c10::cuda::CUDAStream &stream) {
    c10::cuda::CUDAGuard guard(stream.device_index());
    return tenure_record_use(address, stream.stream());
}

inline tenure_stats stats_of(tenure_kind kind, int device) {
    tenure_stats stats = {};
    stats.size = sizeof stats;
    check(tenure_get_stats(kind, device, &stats));
    return stats;
}

inline tenure_tenant_info counts_of(tenure_kind kind, int device) {
    tenure_tenant_info info = {};
    info.size = sizeof info;
    check(tenure_tenant_get_info(owner, kind, device, &info));
    return info;
}

inline tenure_address_info info_of(const void *address) {
    tenure_address_info info = {};
    info.size = sizeof info;
    check(tenure_query(address, &info));
    return info;
}

inline tenure_alloc_options options_for(int device, size_t alignment) {
    tenure_alloc_options options = {};
    options.size = sizeof options;
    options.flags = TENURE_ON_DEVICE | TENURE_AS_TENANT;
    options.device = device;
    options.alignment = alignment;
    options.owner = owner;
    return options;
}

} // namespace tenure_torch
