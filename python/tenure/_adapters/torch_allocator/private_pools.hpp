/* Graph-private pools and MemPools stay with PyTorch's own allocator, whose checkpoints compiled
 * graphs depend on. This routes allocations there, and has Tenure count that allocator's segments.
 */
#pragma once

#include "common.hpp"

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <vector>

namespace tenure_torch {

namespace caching = c10::cuda::CUDACachingAllocator;

class PrivatePools {
  public:
    using Filter = std::function<bool(cudaStream_t)>;

    /* Hears of that allocator's segments from now on. It must have been initialised. */
    void track(caching::CUDAAllocator *stock) {
        std::call_once(tracking_, [&] {
            stock->attachAllocatorTraceTracker([this](const caching::TraceEntry &it) { note(it); });
        });
    }

    void open(caching::CUDAAllocator *stock, c10::DeviceIndex device, c10::MempoolId_t id,
              const Filter &filter) {
        track(stock);
        stock->beginAllocateToPool(device, id, filter);
        std::lock_guard lock(mutex);
        routes_.push_back({device, id, filter});
        any_route_ = true;
    }

    void close(c10::DeviceIndex device, c10::MempoolId_t id) {
        std::lock_guard lock(mutex);
        auto found = std::find_if(routes_.begin(), routes_.end(), [&](const Route &route) {
            return route.device == device && route.id == id;
        });
        if (found != routes_.end())
            routes_.erase(found);
        any_route_ = !routes_.empty();
    }

    bool is_routing() const {
        return any_route_.load(std::memory_order_acquire);
    }

    bool wants(c10::DeviceIndex device, cudaStream_t stream) {
        if (!is_routing())
            return false;
        /* A filter may point into a graph that goes once its route has closed. It only asks the
         * driver about a capture, or compares threads, so it can run under the mutex. */
        std::lock_guard lock(mutex);
        return std::any_of(routes_.begin(), routes_.end(), [&](const Route &route) {
            return route.device == device && route.filter(stream);
        });
    }

    /* Brings Tenure's ledger up to date. A thread that finds another doing so leaves it to that. */
    void report() {
        std::unique_lock lock(mutex);
        if (reporting_)
            return;
        for (reporting_ = true; !changes_.empty(); lock.lock()) {
            std::vector<Change> changes = std::exchange(changes_, {});
            lock.unlock();
            for (const Change &change : changes)
                change.added ? adopt(change.start, change.end) : give_up(change.start, change.end);
        }
        reporting_ = false;
    }

  private:
    struct Route {
        c10::DeviceIndex device;
        c10::MempoolId_t id;
        Filter filter;
    };

    struct Change {
        bool added;
        size_t start, end;
    };

    struct Segment {
        size_t end;
        uint64_t generation;
    };

    /* Called under that allocator's lock, where Tenure must not run Python's finalizers. */
    void note(const caching::TraceEntry &entry) {
        using Entry = caching::TraceEntry;
        bool added = entry.action_ == Entry::SEGMENT_ALLOC || entry.action_ == Entry::SEGMENT_MAP;
        if (added || entry.action_ == Entry::SEGMENT_FREE ||
            entry.action_ == Entry::SEGMENT_UNMAP) {
            std::lock_guard lock(mutex);
            changes_.push_back({added, entry.addr_, entry.addr_ + entry.size_});
        }
    }

    /* A MemPool with an allocator of its own may hold other kinds of memory, which are refused. */
    void adopt(size_t start, size_t end) {
        tenure_alloc_options options = {};
        options.size = sizeof options;
        options.owner = owner;
        uint64_t generation;
        options.generation = &generation;
        if (start < end && tenure_adopt(reinterpret_cast<void *>(start), end - start, TENURE_DEVICE,
                                        nullptr, nullptr, &options) == TENURE_OK)
            segments_[start] = {end, generation};
    }

    /* An expandable segment gives back parts of what it has mapped. Under the stand-in for the
     * driver, a segment that has been freed was the pool's, so its address may be in use again. */
    void give_up(size_t start, size_t end) {
        for (auto after = segments_.lower_bound(end);
             after != segments_.begin() && std::prev(after)->second.end > start;
             after = segments_.lower_bound(end)) {
            auto [first, segment] = *std::prev(after);
            segments_.erase(first);
            tenure_free_exact(reinterpret_cast<void *>(first), segment.generation,
                              TENURE_STREAM_UNKNOWN);
            adopt(first, start);
            adopt(end, segment.end);
        }
    }

    std::once_flag tracking_;
    std::atomic<bool> any_route_{false};
    std::vector<Route> routes_;
    std::vector<Change> changes_;
    bool reporting_ = false;
    std::map<size_t, Segment> segments_; /* belongs to the thread that is reporting */
};

} // namespace tenure_torch
