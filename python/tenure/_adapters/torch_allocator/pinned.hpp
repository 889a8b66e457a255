/* PyTorch's pinned tensors, at their exact size. */
#pragma once

#include "common.hpp"
#include "host_pools.hpp"

#include <atomic>

namespace tenure_torch {

class PinnedAllocator final : public HostPools {
  public:
    explicit PinnedAllocator(at::HostAllocator *stock) : HostPools(stock) {
        instance_ = this;
    }

    at::DataPtr allocate(size_t bytes) override {
        if (thread_is_in_pool())
            return stock_->allocate(bytes);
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
        /* Under the stand-in a HostMemPool's block is Tenure's too, but Tenure does not reuse it.
         */
        if (pools_were_used() && stock_->record_event(address, context, any_stream))
            return true;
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
        std::unique_lock lock(mutex);
        at::HostStats stats = counts_;
        stats.allocations = stats.active_requests;
        stats.allocated_bytes.current = static_cast<int64_t>(pool.reserved_bytes);
        stats.allocated_bytes.peak = static_cast<int64_t>(pool.peak_reserved_bytes);
        stats.allocated_bytes.allocated = stats.allocated_bytes.current;
        stats.num_host_alloc = static_cast<int64_t>(pool.growths - at_reset_.growths);
        stats.num_host_free = static_cast<int64_t>(pool.releases - at_reset_.releases);
        lock.unlock();
        if (pools_were_used())
            add(stock_->get_stats(), stats);
        return stats;
    }

    void reset_accumulated_stats() override {
        if (pools_were_used())
            stock_->reset_accumulated_stats();
        tenure_tenant_info pool = counts_of(TENURE_PINNED, TENURE_ALL_DEVICES);
        std::lock_guard lock(mutex);
        at_reset_ = pool;
        counts_.active_requests.reset_accumulated();
        counts_.active_bytes.reset_accumulated();
    }

    void reset_peak_stats() override {
        if (pools_were_used())
            stock_->reset_peak_stats();
        check(tenure_tenant_reset_peak(owner, TENURE_PINNED, TENURE_ALL_DEVICES));
        std::lock_guard lock(mutex);
        counts_.active_requests.reset_peak();
        counts_.active_bytes.reset_peak();
    }

    /* A block that is allocated or copied on a capturing stream belongs to that graph, so graphs
     * need no pool. */
    void begin_allocate_to_pool(Pool id, std::function<bool(c10::Stream)> filter) override {
        HostPools::begin_allocate_to_pool(id, std::move(filter));
        captures_++;
    }
    void end_allocate_to_pool(Pool id) override {
        HostPools::end_allocate_to_pool(id);
        captures_--;
    }

#ifdef HAS_get_segments
    /* Each of Tenure's blocks stands as a segment of its own. */
    std::vector<at::HostSegmentInfo> get_segments() override {
        std::vector<at::HostSegmentInfo> segments = stock_->get_segments();
        std::lock_guard lock(mutex);
        for (const auto &[block, bytes] : blocks_) {
            at::HostSegmentInfo &segment = segments.emplace_back();
            segment.address = reinterpret_cast<size_t>(block);
            segment.size = bytes;
#ifdef HAS_create_pool /* the field came in the same release */
            segment.requested_size = bytes;
#endif
            segment.allocated = segment.active = true;
        }
        return segments;
    }
#endif

  private:
    /* Peaks are added too, as PyTorch does for its own pools. */
    static void add(const at::HostStats &part, at::HostStats &sum) {
        for (auto field : {&at::HostStats::active_requests, &at::HostStats::active_bytes,
                           &at::HostStats::allocations, &at::HostStats::allocated_bytes}) {
            (sum.*field).current += (part.*field).current;
            (sum.*field).peak += (part.*field).peak;
            (sum.*field).allocated += (part.*field).allocated;
            (sum.*field).freed += (part.*field).freed;
        }
        sum.num_host_alloc += part.num_host_alloc;
        sum.num_host_free += part.num_host_free;
    }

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
    ska::flat_hash_map<void *, size_t> blocks_;
    std::atomic<int> captures_{0};
    at::HostStats counts_;
    tenure_tenant_info at_reset_ = {};
};

} // namespace tenure_torch
