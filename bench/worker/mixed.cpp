// A mix of sizes on one thread, and then on eight, each with a stream of its own.
#include "measurements.hpp"
#include "mix.hpp"
#include "timing.hpp"

void measure_mixed(const Gpu &gpu, Allocator &allocator, const Arguments &arguments) {
    size_t largest_bytes = std::stoull(arguments.at(0));
    // Three times what the mixes hold on average.
    allocator.preallocate(16 * largest_bytes * thread_count);

    Mix alone(allocator, add_stream(gpu, allocator), largest_bytes, Random());
    report("alone_ns", nanoseconds_per_step(alone));

    CUstream streams[thread_count];
    for (CUstream &stream : streams)
        stream = add_stream(gpu, allocator);
    report("threads", million_steps_per_second([&](int index) {
               gpu.make_current();
               return Mix(allocator, streams[index], largest_bytes, Random(index));
           }));
}
