// Time and host memory with a given number of blocks live, all on the default stream.
#include "measurements.hpp"
#include "mix.hpp"
#include "timing.hpp"

#include <unistd.h>

#include <fstream>

namespace {

constexpr size_t hot_bytes = 16 * KiB;
// Small enough that a million of them fit on any card.
constexpr size_t smallest_live_bytes = 256, largest_live_bytes = 4 * KiB;
// A quarter of the mix's sizes are over 1 MiB.
constexpr size_t largest_mixed_bytes = 16 * MiB;

size_t live_size(Random &random) {
    return smallest_live_bytes + random.below(largest_live_bytes - smallest_live_bytes + 1);
}

double resident_bytes() {
    size_t mapped_pages, resident_pages;
    if (!(std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages))
        throw std::runtime_error("cannot read /proc/self/statm");
    return static_cast<double>(resident_pages) * sysconf(_SC_PAGESIZE);
}

double time_replacement(Allocator &allocator, std::vector<Block> &live, Random &random) {
    // The next victim is fetched ahead, so that the misses that are timed are the allocator's.
    Block *next = &live[0];
    auto step = [&] {
        Block &victim = *next;
        next = &live[random.below(live.size())];
        __builtin_prefetch(next);
        victim.replace(allocator, live_size(random), nullptr);
    };
    // One turnover first leaves the heap as scattered as a long run would.
    for (size_t i = 0; i < live.size(); i++)
        step();
    return nanoseconds_per_step(step);
}

} // namespace

void measure_scale(const Gpu &, Allocator &allocator, const Arguments &arguments) {
    // Filled here, so that its own pages are resident before the count begins.
    std::vector<Block> live(std::stoull(arguments.at(0)));
    Random random;
    start_up(allocator);

    double resident_before = resident_bytes();
    auto host_bytes_per_block = [&] { return (resident_bytes() - resident_before) / live.size(); };

    for (Block &block : live)
        block.replace(allocator, live_size(random), nullptr);
    report("host_bytes_filled", host_bytes_per_block());
    report("replace_ns", time_replacement(allocator, live, random));
    report("host_bytes_churned", host_bytes_per_block());
    report("hot_ns",
           nanoseconds_per_step([&] { allocate_and_free(allocator, hot_bytes, nullptr); }));
    report("mix_ns", nanoseconds_per_step(Mix(allocator, nullptr, largest_mixed_bytes, Random())));
}
