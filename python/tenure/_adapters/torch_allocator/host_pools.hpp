/* A HostMemPool keeps its blocks apart from all others, so it stays with PyTorch's own pinned
 * allocator. These calls go there, and note which threads allocate from such a pool. */
#pragma once

#include <ATen/core/CachingHostAllocator.h>

#include <atomic>

namespace tenure_torch {

class HostPools : public at::HostAllocator {
  public:
    explicit HostPools(at::HostAllocator *stock) : stock_(stock) {}

    using Pool = c10::MempoolId_t;

#ifdef HAS_create_pool
    /* That allocator must know of graphs too, since it keeps what a capture has used from reuse
     * until the graph has gone. */
    void begin_allocate_to_pool(Pool id, std::function<bool(c10::Stream)> filter) override {
        stock_->begin_allocate_to_pool(id, std::move(filter));
    }
    void end_allocate_to_pool(Pool id) override {
        stock_->end_allocate_to_pool(id);
    }
    void release_pool(Pool id) override {
        stock_->release_pool(id);
    }

    void create_pool(Pool id) override {
        stock_->create_pool(id);
    }
    void begin_allocate_current_thread_to_pool(Pool id) override {
        stock_->begin_allocate_current_thread_to_pool(id);
        used_ = true;
        routes_++;
    }
    void end_allocate_current_thread_to_pool(Pool id) override {
        stock_->end_allocate_current_thread_to_pool(id);
        routes_ -= routes_ > 0; /* it may have begun before Tenure was installed */
    }
    int get_pool_use_count(Pool id) override {
        return stock_->get_pool_use_count(id);
    }
    bool retain_pool(Pool id) override {
        return stock_->retain_pool(id);
    }
    bool is_host_mem_pool(Pool id) override {
        return stock_->is_host_mem_pool(id);
    }
#else
    void begin_allocate_to_pool(Pool, std::function<bool(c10::Stream)>) override {}
    void end_allocate_to_pool(Pool) override {}
    void release_pool(Pool) override {}
#endif

  protected:
    static bool thread_is_in_pool() {
        return routes_ > 0;
    }
    bool pools_were_used() const {
        return used_;
    }

    at::HostAllocator *const stock_;

  private:
    static inline thread_local int routes_ = 0;
    std::atomic<bool> used_{false};
};

} // namespace tenure_torch
