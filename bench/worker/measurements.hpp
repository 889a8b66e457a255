// The measurements that a worker can make, and the helpers that they share.
#pragma once

#include "../adapters/allocator.hpp"
#include "../adapters/pinned_allocator.hpp"
#include "gpu.hpp"

#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

using Arguments = std::vector<std::string>;
using PinnedAllocators = std::vector<PinnedAllocator *>;

void measure_floor(const Gpu &gpu);
// default | own | threads, then block sizes
void measure_pairs(const Gpu &gpu, Allocator &allocator, const Arguments &arguments);
// the largest size
void measure_mixed(const Gpu &gpu, Allocator &allocator, const Arguments &arguments);
// a trace file
void measure_replay(const Gpu &gpu, Allocator &allocator, const Arguments &arguments);
// the step of the search, the seconds allowed for each trace, then trace files
void measure_limits(const Gpu &gpu, Allocator &allocator, const Arguments &arguments);
// the number of live blocks
void measure_scale(const Gpu &gpu, Allocator &allocator, const Arguments &arguments);

// These take block sizes, and start the name of each result with the index of its allocator.
using PinnedMeasurement = void(const Gpu &, const PinnedAllocators &, const Arguments &);
PinnedMeasurement measure_pinned_pairs, measure_pinning, measure_resident, measure_copies;

constexpr size_t KiB = 1024, MiB = KiB * KiB, GiB = KiB * MiB;

// Results go to the runner as lines of a name, a tab and a value.
inline void report(const std::string &name, double value) {
    std::printf("%s\t%.9g\n", name.c_str(), value);
}

inline void *allocate_or_throw(Allocator &allocator, size_t bytes, CUstream stream) {
    void *block = allocator.allocate(bytes, stream);
    if (!block)
        throw std::runtime_error("out of memory with no limit set");
    return block;
}

inline void allocate_and_free(Allocator &allocator, size_t bytes, CUstream stream) {
    allocator.free(allocate_or_throw(allocator, bytes, stream), bytes, stream);
}

// Allocators start lazily. This gets that over with, and leaves nothing cached.
inline void start_up(Allocator &allocator) {
    allocate_and_free(allocator, KiB, nullptr);
    allocator.empty();
}

inline CUstream add_stream(const Gpu &gpu, Allocator &allocator) {
    CUstream stream = gpu.create_stream();
    allocator.add_stream(stream);
    return stream;
}
