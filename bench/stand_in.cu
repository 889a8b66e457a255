/* An ordinary CUDA program, which stand_in.py runs with and without the stand-in for the driver.
 *
 * It runs each job that is named on stdin, and prints the microseconds that one turn of it took.
 * With an argument it only starts: "load" up to the driver, and "allocate" up to a first block. */
#include "worker/timing.hpp"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <map>
#include <string>

#include <dlfcn.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>
#include <thrust/unique.h>

namespace {

constexpr size_t LARGE_BYTES = size_t{64} << 20, ORDERED_BYTES = size_t{1} << 20;
constexpr size_t SMALL_BYTES = size_t{16} << 10;
constexpr unsigned KEYS = 1 << 20;
constexpr double WINDOW_SECONDS = 0.02;

void check(bool good, const char *message) {
    if (!good) {
        std::fprintf(stderr, "%s\n", message);
        std::exit(EXIT_FAILURE);
    }
}

void check(cudaError_t error) {
    if (error != cudaSuccess)
        check(false, cudaGetErrorString(error));
}

__global__ void do_nothing() {}

/* An odd factor gives every index a key of its own. */
struct Scramble {
    __host__ __device__ unsigned operator()(unsigned index) const {
        return index * 2654435761u;
    }
};

void allocate_and_free() {
    void *block;
    check(cudaMalloc(&block, LARGE_BYTES));
    check(cudaFree(block));
}

void allocate_and_free_on(cudaStream_t stream, size_t bytes) {
    void *block;
    check(cudaMallocAsync(&block, bytes, stream));
    check(cudaFreeAsync(block, stream));
}

void sort_keys() {
    thrust::device_vector<unsigned> keys(KEYS);
    thrust::tabulate(keys.begin(), keys.end(), Scramble());
    thrust::sort(keys.begin(), keys.end());
    auto end = thrust::unique(keys.begin(), keys.end());
    unsigned sum = thrust::reduce(keys.begin(), end);
    check(end == keys.end() && sum == Scramble()(KEYS / 2 * (KEYS - 1)), "the keys are wrong");
}

struct Job {
    std::function<void()> turn;
    size_t turns = 8;

    /* In microseconds. Doubles the turns until a window is long enough, so that a slow start cannot
     * set them. */
    double operator()() {
        for (;; turns *= 2) {
            auto start = std::chrono::steady_clock::now();
            for (size_t i = 0; i < turns; i++)
                turn();
            check(cudaDeviceSynchronize());
            std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
            if (taken.count() >= WINDOW_SECONDS)
                return taken.count() / static_cast<double>(turns) * 1e6;
        }
    }
};

double microseconds_on_threads(const cudaStream_t *streams, size_t bytes) {
    return 1 / million_steps_per_second([=](int index) {
               check(cudaSetDevice(0));
               return [=] { allocate_and_free_on(streams[index], bytes); };
           });
}

bool has_stand_in() {
    return dlsym(dlopen("libcuda.so.1", RTLD_NOW), "tenure_stand_in_driver");
}

/* By default the driver's pool gives its memory back at each wait, which would flatter Tenure. */
void keep_freed_memory() {
    cudaMemPool_t pool;
    uint64_t all = UINT64_MAX;
    check(cudaDeviceGetDefaultMemPool(&pool, 0));
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &all));
}

void serve() {
    cudaStream_t streams[thread_count];
    for (cudaStream_t &stream : streams)
        check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    keep_freed_memory();
    std::map<std::string, std::function<double()>> jobs = {
        {"has stand-in", has_stand_in},
        {"plain", Job{allocate_and_free}},
        {"ordered", Job{[&] { allocate_and_free_on(streams[0], ORDERED_BYTES); }}},
        {"threads", [&] { return microseconds_on_threads(streams, ORDERED_BYTES); }},
        {"threads, small", [&] { return microseconds_on_threads(streams, SMALL_BYTES); }},
        {"thrust", Job{sort_keys}},
        {"launch", Job{[&] { do_nothing<<<1, 1, 0, streams[0]>>>(); }}},
    };
    std::cout << "ready" << std::endl;
    for (std::string name; std::getline(std::cin, name);) {
        double answer = jobs.at(name)();
        check(cudaGetLastError());
        std::cout << answer << std::endl;
    }
}

} // namespace

int main(int argc, char **argv) {
    int count;
    if (argc == 1)
        serve();
    else if (argv[1] == std::string("allocate"))
        allocate_and_free();
    else if (cudaError_t error = cudaGetDeviceCount(&count); error != cudaErrorNoDevice)
        check(error);
    return EXIT_SUCCESS;
}
