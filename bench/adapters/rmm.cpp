// RMM's pool and arena, preallocated, with no adaptor on top and with logging and NVTX compiled
// out.
#include "allocator.hpp"

#include <rmm/aligned.hpp>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include <type_traits>

namespace {

using Upstream = rmm::mr::cuda_memory_resource;
using Pool = rmm::mr::pool_memory_resource;
using Arena = rmm::mr::arena_memory_resource;

constexpr size_t alignment = rmm::CUDA_ALLOCATION_ALIGNMENT;
constexpr size_t smallest_arena_bytes = rmm::mr::detail::arena::superblock::minimum_size;

template <class Resource> class Rmm final : public Allocator {
  public:
    void *allocate(size_t bytes, CUstream stream) override {
        if (!resource_)
            return nullptr;
        try {
            return resource_->allocate(cuda::stream_ref{stream}, bytes, alignment);
        } catch (const rmm::out_of_memory &) {
            return nullptr;
        }
    }

    void free(void *block, size_t bytes, CUstream stream) override {
        resource_->deallocate(cuda::stream_ref{stream}, block, bytes, alignment);
    }

    void preallocate(size_t bytes) override {
        empty_and_limit(bytes);
    }

    // What was preallocated is part of the set-up, and stays.
    void empty() override {}

    void empty_and_limit(size_t bytes) override {
        resource_.reset();
        bytes = rmm::align_down(bytes, alignment);
        if constexpr (std::is_same_v<Resource, Pool>)
            resource_.emplace(Upstream(), bytes, bytes);
        else if (bytes >= smallest_arena_bytes)
            resource_.emplace(Upstream(), bytes);
    }

    std::optional<size_t> peak_reserved_bytes() override {
        return std::nullopt;
    }

  private:
    std::optional<Resource> resource_;
};

} // namespace

Allocator *create_allocator(const std::string &variant) {
    if (variant == "arena")
        return new Rmm<Arena>;
    return new Rmm<Pool>;
}
