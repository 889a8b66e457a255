// Makes one measurement in a process of its own.
//
//     worker floor
//     worker pairs|mixed|replay|limits|scale ADAPTER VARIANT ARGUMENT...
//     worker pinned-pairs|pinning|resident|copies [ADAPTER VARIANT]... -- SIZE...
//
// It starts CUDA, prints "ready" and waits for a line on its input. So the runner can start several
// workers at once, which is the slow part, and still let each measure alone.
#include "measurements.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <map>

namespace {

using Measurement = void(const Gpu &, Allocator &, const Arguments &);

const std::map<std::string, Measurement *> measurements = {{"pairs", measure_pairs},
                                                           {"mixed", measure_mixed},
                                                           {"replay", measure_replay},
                                                           {"limits", measure_limits},
                                                           {"scale", measure_scale}};

const std::map<std::string, PinnedMeasurement *> pinned_measurements = {
    {"pinned-pairs", measure_pinned_pairs},
    {"pinning", measure_pinning},
    {"resident", measure_resident},
    {"copies", measure_copies}};

#define EXPORT_OF(adapter, call) reinterpret_cast<decltype(&call)>(find_export(adapter, #call))

void *find_export(const std::string &adapter, const char *name) {
    void *module = dlopen(adapter.c_str(), RTLD_NOW);
    void *call = module ? dlsym(module, name) : nullptr;
    if (!call)
        throw std::runtime_error(dlerror());
    return call;
}

void wait_for_turn() {
    std::puts("ready");
    std::fflush(stdout);
    if (std::getchar() == EOF)
        throw std::runtime_error("the runner has gone");
}

void run_pinned(const Arguments &arguments, Arguments::const_iterator separator) {
    Gpu gpu;
    PinnedAllocators allocators;
    for (auto pair = arguments.begin() + 1; separator - pair >= 2; pair += 2)
        allocators.push_back(EXPORT_OF(pair[0], create_pinned_allocator)(pair[1]));
    wait_for_turn();
    pinned_measurements.at(arguments[0])(gpu, allocators, {separator + 1, arguments.end()});
}

void run(const Arguments &arguments) {
    if (arguments == Arguments{"floor"}) {
        Gpu gpu;
        wait_for_turn();
        measure_floor(gpu);
        return;
    }
    auto separator = std::find(arguments.begin(), arguments.end(), "--");
    if (separator != arguments.end() && pinned_measurements.count(arguments[0])) {
        run_pinned(arguments, separator);
        return;
    }
    if (arguments.size() < 4 || !measurements.count(arguments[0]))
        throw std::runtime_error("this program is started by bench/run.py");

    Gpu gpu;
    Allocator &allocator = *EXPORT_OF(arguments[1], create_allocator)(arguments[2]);
    wait_for_turn();
    measurements.at(arguments[0])(gpu, allocator, {arguments.begin() + 3, arguments.end()});
}

} // namespace

int main(int argc, char **argv) {
    int status = EXIT_SUCCESS;
    try {
        run({argv + 1, argv + argc});
    } catch (const std::exception &error) {
        std::fprintf(stderr, "%s\n", error.what());
        status = EXIT_FAILURE;
    }
    // The libraries' exit handlers would only spend time on what the kernel is about to undo.
    std::fflush(stdout);
    std::_Exit(status);
}
