/* PyTorch's memory history, for the tensors in Tenure's pool.
 *
 * Each tensor stands as a segment of its own, which comes and goes with it. PyTorch's viewer needs
 * that to find a segment for each block as it steps back through the events. */
#pragma once

#include "private_pools.hpp"
#include "tensors.hpp"

#include <c10/util/ApproximateClock.h>

#include <deque>
#include <set>

namespace tenure_torch {

class History {
  public:
    using Entry = caching::TraceEntry;
    using Stack = std::shared_ptr<c10::GatheredContext>;
    using Detail = caching::RecordContext;

    /* As recordHistory(), whose arguments PyTorch's own allocator has checked. */
    void configure(bool enabled, caching::CreateContextFn gather, size_t most, Detail detail,
                   bool clear, const std::vector<std::string> &skipped) {
        std::set<Entry::Action> actions;
        for (const std::string &name : skipped)
            actions.insert(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
        std::lock_guard lock(mutex);
        skipped_ = std::move(actions);
        most_ = std::max<size_t>(most, 1);
        gather_ = gather;
        detail_ = enabled ? detail : Detail::NEVER;
        enabled_ = enabled;
        ever_enabled_ = ever_enabled_ || enabled;
        if (clear || !enabled)
            events_.clear();
    }

    bool is_enabled() const {
        return enabled_.load(std::memory_order_relaxed);
    }

    /* Stacks of live tensors outlast the recording, so their frees have to be heard too. */
    bool listens() const {
        return ever_enabled_.load(std::memory_order_relaxed);
    }

    void note_alloc(void *block, const Tensor &tensor, const std::string &metadata) {
        Stack stack = gather(Detail::STATE);
        std::lock_guard lock(mutex);
        if (stack)
            stacks_[block] = stack;
        add(Entry::SEGMENT_ALLOC, block, tensor.counted_bytes(), tensor, stack, metadata);
        add(Entry::ALLOC, block, tensor.bytes, tensor, stack, metadata);
    }

    void note_free(void *block, const Tensor &tensor, const std::string &metadata) {
        Stack stack = gather(Detail::ALL);
        std::lock_guard lock(mutex);
        if (auto found = stacks_.find(block); found != stacks_.end()) {
            stack = stack ? stack : found->second;
            stacks_.erase(found);
        }
        add(Entry::FREE_REQUESTED, block, tensor.bytes, tensor, stack, metadata);
        add(Entry::FREE_COMPLETED, block, tensor.bytes, tensor, stack, metadata);
        add(Entry::SEGMENT_FREE, block, tensor.counted_bytes(), tensor, stack, metadata);
    }

    /* For a failure, the address is the number of bytes that the device has free. */
    void note(Entry::Action action, const void *address, const Tensor &tensor,
              const std::string &metadata) {
        Stack stack = gather(Detail::STATE);
        std::lock_guard lock(mutex);
        add(action, address, tensor.bytes, tensor, stack, metadata);
    }

    Stack stack_of(const void *block) {
        std::lock_guard lock(mutex);
        auto found = stacks_.find(block);
        return found == stacks_.end() ? nullptr : found->second;
    }

    /* Puts these events among those of PyTorch's own allocator, which has a list for each device.
     */
    void merge_into(std::vector<std::vector<Entry>> &traces) {
        std::lock_guard lock(mutex);
        for (const auto &[device, events] : events_) {
            if (static_cast<size_t>(device) >= traces.size())
                continue;
            std::vector<Entry> &trace = traces[device];
            trace.insert(trace.begin(), events.begin(), events.end());
            std::stable_sort(trace.begin(), trace.end(), [](const Entry &a, const Entry &b) {
                return a.time_.t_ < b.time_.t_;
            });
            trace.erase(trace.begin(), trace.end() - std::min(trace.size(), most_));
        }
    }

    /* What torch.compile is working on in this thread, innermost last. */
    static inline thread_local std::vector<std::string> compile_contexts;

  private:
    /* It may wait for the GIL, so no lock is held. */
    Stack gather(Detail least) {
        caching::CreateContextFn function = gather_;
        return function && detail_ >= least ? function() : nullptr;
    }

    /* The mutex is held. A stack is dropped without the GIL. */
    void add(Entry::Action action, const void *address, size_t bytes, const Tensor &tensor,
             const Stack &stack, const std::string &metadata) {
        if (!is_enabled() || skipped_.count(action))
            return;
        std::deque<Entry> &events = events_[tensor.device];
        /* In microseconds, which must not run back when the system's clock is set. */
        c10::time_t time =
            std::max(c10::getTime() / 1000, events.empty() ? 0 : events.back().time_.t_);
        events.emplace_back(action, tensor.device, reinterpret_cast<size_t>(address), bytes,
                            tensor.stream, c10::MempoolId_t{0, 0}, 0,
                            detail_ >= Detail::ALLOC ? stack : nullptr,
                            compile_contexts.empty() ? "N/A" : compile_contexts.back(), metadata);
        events.back().time_.t_ = time;
        while (events.size() > most_)
            events.pop_front();
    }

    std::atomic<bool> enabled_{false}, ever_enabled_{false};
    std::atomic<caching::CreateContextFn> gather_{nullptr};
    std::atomic<Detail> detail_{Detail::NEVER};
    size_t most_ = 1;
    std::set<Entry::Action> skipped_;
    std::map<c10::DeviceIndex, std::deque<Entry>> events_;
    ska::flat_hash_map<const void *, Stack> stacks_; /* of live tensors */
};

} // namespace tenure_torch
