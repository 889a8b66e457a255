// A mix of sizes on one thread, and then on eight, each with a stream of its own.
#include "measurements.hpp"
#include "mix.hpp"
#include "timing.hpp"

#include <functional>

void measure_mixed(const Gpu &gpu, Allocator &allocator, const Arguments &arguments) {
    size_t largest_bytes = std::stoull(arguments.at(0));
    // Three times what the mixes hold on average.
    allocator.preallocate(16 * largest_bytes * thread_count);

    Mix alone(allocator, add_stream(gpu, allocator), largest_bytes, Random());
    report("alone_ns", nanoseconds_per_step(alone));

    CUstream streams[thread_count];
    for (CUstream &stream : streams)
        stream = add_stream(gpu, allocator);
    // The second round goes on with the first one's blocks, once the pools have had time to grow.
    std::vector<Mix> mixes;
    for (int index = 0; index < thread_count; index++)
        mixes.emplace_back(allocator, streams[index], largest_bytes, Random(index));
    auto make_step = [&](int index) {
        gpu.make_current();
        return std::ref(mixes[index]);
    };
    report("threads_cold", million_steps_per_second(make_step));
    report("threads", million_steps_per_second(make_step, std::chrono::seconds(1)));
}
