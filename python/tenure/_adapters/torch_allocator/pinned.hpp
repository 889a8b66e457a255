/* PyTorch's pinned tensors, at their exact size. */
#pragma once

#include "common.hpp"

#include <ATen/core/CachingHostAllocator.h>

#include <atomic>

namespace tenure_torch {

class PinnedAllocator final : public at::HostAllocator {
  public:
    explicit PinnedAllocator(at::HostAllocator *stock) : stock_(stock) {
        instance_ = this;
    }

    at::DataPtr allocate(size_t bytes) override {
        void *block;
        /* A new thread's current device is 0, on which this rank may want no context. */
        std::optional<c10::DeviceIndex> in_use = c10::cuda::getDeviceIndexWithPrimaryContext();
        tenure_alloc_options options =
            options_for(in_use ? *in_use : c10::cuda::current_device(), 0);
        cudaStream_t stream = captures_ ? c10::cuda::getCurrentCUDAStream().stream() : nullptr;
        check(tenure_alloc_with(&block, bytes, TENURE_PINNED, stream, &options));
        if (block) {
            std::lock_guard lock(mutex);
            blocks_[block] = bytes;
            counts_.active_requests.increase(1);
            counts_.active_bytes.increase(bytes);
        }
        return {block, block, release, at::kCPU};
    }

    c10::DeleterFnPtr raw_deleter() const override {
        return release;
    }

    void copy_data(void *target, const void *source, size_t bytes) const override {
        default_copy_data(target, source, bytes);
    }

    /* PyTorch calls this after it has queued a copy, also for memory that is not its own. */
    bool record_event(void *address, void *context, c10::Stream any_stream) override {
        c10::cuda::CUDAStream stream(any_stream);
        keep(stream);
        return (address && record_use(address, stream) == TENURE_OK) ||
               stock_->record_event(address, context, any_stream);
    }

    void empty_cache() override {
        stock_->empty_cache();
        check(tenure_tenant_trim(owner, TENURE_PINNED, TENURE_ALL_DEVICES));
    }

    at::HostStats get_stats() override {
        tenure_tenant_info pool = counts_of(TENURE_PINNED, TENURE_ALL_DEVICES);
        std::lock_guard lock(mutex);
        at::HostStats stats = counts_;
        stats.allocations = stats.active_requests;
        stats.allocated_bytes.current = static_cast<int64_t>(pool.reserved_bytes);
        stats.allocated_bytes.peak = static_cast<int64_t>(pool.peak_reserved_bytes);
        stats.allocated_bytes.allocated = stats.allocated_bytes.current;
        stats.num_host_alloc = static_cast<int64_t>(pool.growths - at_reset_.growths);
        stats.num_host_free = static_cast<int64_t>(pool.releases - at_reset_.releases);
        return stats;
    }

    void reset_accumulated_stats() override {
        tenure_tenant_info pool = counts_of(TENURE_PINNED, TENURE_ALL_DEVICES);
        std::lock_guard lock(mutex);
        at_reset_ = pool;
        counts_.active_requests.reset_accumulated();
        counts_.active_bytes.reset_accumulated();
    }

    void reset_peak_stats() override {
        check(tenure_tenant_reset_peak(owner, TENURE_PINNED, TENURE_ALL_DEVICES));
        std::lock_guard lock(mutex);
        counts_.active_requests.reset_peak();
        counts_.active_bytes.reset_peak();
    }

    /* A block that is allocated or copied on a capturing stream belongs to that graph, so graphs
     * need no pool. */
    void begin_allocate_to_pool(c10::MempoolId_t, std::function<bool(c10::Stream)>) override {
        captures_++;
    }
    void end_allocate_to_pool(c10::MempoolId_t) override {
        captures_--;
    }
    void release_pool(c10::MempoolId_t) override {}
#ifdef HAS_create_pool
    void create_pool(c10::MempoolId_t) override {}
#endif

  private:
    static void release(void *block) {
        if (!block)
            return;
        {
            std::lock_guard lock(mutex);
            auto found = instance_->blocks_.find(block);
            if (found != instance_->blocks_.end()) {
                instance_->counts_.active_requests.decrease(1);
                instance_->counts_.active_bytes.decrease(found->second);
                instance_->blocks_.erase(found);
            }
        }
        tenure_free(block, nullptr);
    }

    static inline PinnedAllocator *instance_;
    at::HostAllocator *stock_;
    ska::flat_hash_map<void *, size_t> blocks_;
    std::atomic<int> captures_{0};
    at::HostStats counts_;
    tenure_tenant_info at_reset_ = {};
};

} // namespace tenure_torch
