/* The device blocks that PyTorch holds, and its counts of them. These take the mutex themselves. */
#pragma once

#include "common.hpp"

#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <optional>
#include <vector>

namespace tenure_torch {

using c10::CachingDeviceAllocator::DeviceStats;

/* PyTorch counts in these steps, and its kernels and cuBLAS's were tuned at this alignment. */
constexpr size_t ALIGNMENT = 512;

struct Tensor {
    size_t bytes;
    cudaStream_t stream; /* that it was allocated on */
    c10::DeviceIndex device;
    bool stream_is_external;
    bool has_late_uses = false;

    size_t counted_bytes() const {
        return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    }
    bool is_small() const {
        return bytes <= size_t{1} << 20;
    }
};

class Tensors {
  public:
    void add(void *block, Tensor tensor) {
        std::lock_guard lock(mutex);
        blocks_.emplace(block, tensor);
        count(tensor, &Stat::increase);
    }

    std::optional<Tensor> remove(void *block) {
        std::lock_guard lock(mutex);
        auto found = blocks_.find(block);
        if (found == blocks_.end())
            return std::nullopt;
        Tensor tensor = found->second;
        blocks_.erase(found);
        count(tensor, &Stat::decrease);
        return tensor;
    }

    bool holds(void *block) {
        return find(block).has_value();
    }

    std::optional<Tensor> find(void *block) {
        std::lock_guard lock(mutex);
        auto found = blocks_.find(block);
        return found == blocks_.end() ? std::nullopt : std::optional(found->second);
    }

    /* Notes a stream whose use of one of these is to be declared at the free. */
    void add_late_use(void *block, c10::cuda::CUDAStream stream) {
        std::lock_guard lock(mutex);
        blocks_.at(block).has_late_uses = true;
        std::vector<c10::cuda::CUDAStream> &streams = late_uses_[block];
        if (std::find(streams.begin(), streams.end(), stream) == streams.end())
            streams.push_back(stream);
    }

    std::vector<c10::cuda::CUDAStream> take_late_uses(void *block) {
        std::lock_guard lock(mutex);
        std::vector<c10::cuda::CUDAStream> streams = std::move(late_uses_[block]);
        late_uses_.erase(block);
        return streams;
    }

    std::vector<std::pair<void *, Tensor>> list() {
        std::lock_guard lock(mutex);
        return {blocks_.begin(), blocks_.end()};
    }

    /* Makes the counts include what PyTorch's own allocator holds, so that peaks are of the sum. */
    void include(c10::DeviceIndex device, const DeviceStats &stock) {
        std::lock_guard lock(mutex);
        Counts &counts = counts_[device];
        for (auto field : FIELDS) {
            for (size_t pool = 0; pool < (stock.*field).size(); pool++) {
                int64_t now = (stock.*field)[pool].current;
                int64_t change = now - std::exchange((counts.stock.*field)[pool].current, now);
                Stat &stat = (counts.all.*field)[pool];
                change > 0 ? stat.increase(change) : stat.decrease(-change);
            }
        }
    }

    /* Puts these counts in the place of that allocator's own, and adds the tenant's to the rest. */
    void read(c10::DeviceIndex device, const tenure_tenant_info &tenant, DeviceStats &stats) {
        std::lock_guard lock(mutex);
        const Counts &counts = counts_[device];
        const DeviceStats &all = counts.all;
        for (auto field : FIELDS)
            stats.*field = all.*field;
        stats.active = all.allocation;
        stats.active_bytes = all.allocated_bytes;
        Stat &active = stats.active_bytes[0];
        active.current += static_cast<int64_t>(tenant.waiting_bytes);
        active.freed =
            std::max<int64_t>(active.freed - static_cast<int64_t>(tenant.waiting_bytes), 0);
        active.peak = std::max(active.peak, active.current);
        stats.num_ooms += all.num_ooms;
        stats.num_alloc_retries += static_cast<int64_t>(tenant.retries - counts.at_reset.retries);
        stats.num_device_alloc += static_cast<int64_t>(tenant.growths - counts.at_reset.growths);
        stats.num_device_free += static_cast<int64_t>(tenant.releases - counts.at_reset.releases);

        /* The tenant's bytes include some of that allocator's segments, but not those from before
         * Tenure was installed. */
        auto reserved = static_cast<int64_t>(tenant.reserved_bytes);
        int64_t tensors = all.allocated_bytes[0].current - counts.stock.allocated_bytes[0].current;
        int64_t adopted = static_cast<int64_t>(tenant.used_bytes) - tensors;
        Stat &stat = stats.reserved_bytes[0];
        int64_t outside = std::max<int64_t>(stat.current - adopted, 0);
        stat.current = stat.current ? reserved + outside : reserved;
        stat.peak = static_cast<int64_t>(tenant.peak_reserved_bytes) + stat.current - reserved;
        stat.allocated = stat.current + stat.freed;
    }

    size_t allocated_bytes(c10::DeviceIndex device) {
        std::lock_guard lock(mutex);
        return counts_[device].all.allocated_bytes[0].current;
    }

    void count_failure(c10::DeviceIndex device) {
        std::lock_guard lock(mutex);
        counts_[device].all.num_ooms++;
    }

    void reset_peaks(c10::DeviceIndex device) {
        std::lock_guard lock(mutex);
        for (auto field : FIELDS)
            for (Stat &stat : counts_[device].all.*field)
                stat.reset_peak();
    }

    void reset_accumulated(c10::DeviceIndex device, const tenure_tenant_info &tenant) {
        std::lock_guard lock(mutex);
        for (auto field : FIELDS)
            for (Stat &stat : counts_[device].all.*field)
                stat.reset_accumulated();
        counts_[device].all.num_ooms = 0;
        counts_[device].at_reset = tenant;
    }

  private:
    using Stat = c10::CachingAllocator::Stat;
    using StatType = c10::CachingAllocator::StatType;

    struct Counts {
        DeviceStats all, stock;
        tenure_tenant_info at_reset = {};
    };

    static constexpr c10::CachingAllocator::StatArray DeviceStats::*FIELDS[] = {
        &DeviceStats::allocation, &DeviceStats::allocated_bytes, &DeviceStats::requested_bytes};

    void count(Tensor tensor, void (Stat::*change)(size_t)) {
        DeviceStats &all = counts_[tensor.device].all;
        for (StatType type : {StatType::AGGREGATE,
                              tensor.is_small() ? StatType::SMALL_POOL : StatType::LARGE_POOL}) {
            auto pool = static_cast<size_t>(type);
            (all.allocation[pool].*change)(1);
            (all.allocated_bytes[pool].*change)(tensor.counted_bytes());
            (all.requested_bytes[pool].*change)(tensor.bytes);
        }
    }

    ska::flat_hash_map<void *, Tensor> blocks_;
    ska::flat_hash_map<void *, std::vector<c10::cuda::CUDAStream>> late_uses_;
    Counts counts_[C10_COMPILE_TIME_MAX_GPUS];
};

} // namespace tenure_torch
