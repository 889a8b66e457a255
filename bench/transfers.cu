/* Times tenure_copy() and the pipeline against the driver's copies, in one run on a GPU. */
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <thread>
#include <vector>

#include <cuda_runtime.h>
#include <dlfcn.h>
#include <tenure/tenure.h>

namespace {

constexpr size_t MIB = size_t{1} << 20, GIB = size_t{1} << 30;
constexpr size_t ARRAY_BYTES = 4 * GIB, LOOP_CHUNK_BYTES = 64 * MIB;
constexpr unsigned THREADS = 256, BLOCKS = 4096;
/* Enough arithmetic for the kernel to take several times as long as the transfers. */
constexpr int HEAVY_ROUNDS = 8192;

using Work = std::function<void()>;
int (*cu_memcpy)(void *, const void *, size_t);
int (*cu_memcpy_async)(void *, const void *, size_t, cudaStream_t);
int (*cu_stream_synchronize)(cudaStream_t);

template <class Function> void find_in_driver(Function &function, const char *name) {
    function = reinterpret_cast<Function>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
}

void check(bool good, const char *message) {
    if (!good) {
        std::fprintf(stderr, "%s\n", message);
        std::exit(EXIT_FAILURE);
    }
}

void check(tenure_status status) {
    check(status == TENURE_OK, tenure_last_error());
}

void check(cudaError_t error) {
    check(error == cudaSuccess, cudaGetErrorString(error));
}

char *allocate(size_t bytes, tenure_kind kind) {
    void *block;
    check(tenure_alloc(&block, bytes, kind, nullptr));
    return static_cast<char *>(block);
}

/* As a program's own arrays are: from malloc(), and touched. */
char *allocate_pageable(size_t bytes) {
    void *block = std::malloc(bytes);
    check(block, "the host has too little memory");
    return static_cast<char *>(std::memset(block, 1, bytes));
}

/* The median seconds of each, after a warm-up. They take turns, so that drift falls on all alike.
 */
std::vector<double> race(const std::vector<Work> &works, int rounds, size_t repeats = 1) {
    std::vector<std::vector<double>> times(works.size());
    for (int round = 0; round <= rounds; round++) {
        for (size_t i = 0; i < works.size(); i++) {
            check(cudaDeviceSynchronize());
            auto start = std::chrono::steady_clock::now();
            for (size_t repeat = 0; repeat < repeats; repeat++)
                works[i]();
            std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
            if (round)
                times[i].push_back(taken.count() / static_cast<double>(repeats));
        }
    }
    std::vector<double> medians;
    for (auto &each : times) {
        std::sort(each.begin(), each.end());
        medians.push_back(each[each.size() / 2]);
    }
    return medians;
}

/* Each returns when the host's end may be used again. */
Work by_tenure(void *target, const void *source, size_t bytes, bool waits = true) {
    return [=] {
        check(tenure_copy(target, source, bytes, nullptr));
        if (waits)
            check(tenure_synchronize(nullptr));
    };
}

Work by_driver(void *target, const void *source, size_t bytes) {
    return [=] { check(cu_memcpy(target, source, bytes) == 0, "cuMemcpy failed"); };
}

Work by_driver_in_two_calls(void *target, const void *source, size_t bytes) {
    return [=] {
        check(cu_memcpy_async(target, source, bytes, nullptr) == 0, "cuMemcpyAsync failed");
        check(cu_stream_synchronize(nullptr) == 0, "cuStreamSynchronize failed");
    };
}

double rate(size_t bytes, double seconds) {
    return static_cast<double>(bytes) / seconds / 1e9;
}

void ratio_row(const char *title, double ratio) {
    std::printf("| %s | %.3g |\n", title, ratio);
}

struct Arrays {
    char *device, *pinned[2], *pageable[2];
};

/* Returns the worst of Tenure's times over the driver's. */
double time_sizes(const Arrays &at) {
    std::puts(
        "| us a copy, Tenure / cuMemcpy | pageable up | pageable down | pinned up | pinned down |\n"
        "| --- | --- | --- | --- | --- |");
    double worst = 0;
    for (size_t bytes = 64; bytes <= GIB; bytes *= 4) {
        std::vector<Work> works;
        for (char *host : {at.pageable[0], at.pinned[0]})
            works.insert(works.end(), {by_tenure(at.device, host, bytes, host == at.pinned[0]),
                                       by_driver(at.device, host, bytes),
                                       by_tenure(host, at.device, bytes, host == at.pinned[0]),
                                       by_driver(host, at.device, bytes)});
        auto times =
            race(works, bytes <= MIB ? 31 : 7, std::clamp<size_t>(64 * MIB / bytes, 1, 200));
        std::printf("| %zu B |", bytes);
        for (size_t i = 0; i < times.size(); i += 2) {
            std::printf(" %.4g / %.4g |", times[i] * 1e6, times[i + 1] * 1e6);
            worst = std::max(worst, times[i] / times[i + 1]);
        }
        std::puts("");
    }
    return worst;
}

/* What a pinned copy costs for being queued and then waited for, without Tenure. */
void time_two_calls(const Arrays &at) {
    constexpr size_t BYTES = 4096;
    char *host = at.pinned[0];
    auto times =
        race({by_driver_in_two_calls(at.device, host, BYTES), by_driver(at.device, host, BYTES),
              by_driver_in_two_calls(host, at.device, BYTES), by_driver(host, at.device, BYTES)},
             31, 200);
    std::printf("| %zu B, the driver's own copy and wait | | | %.4g / %.4g | %.4g / %.4g |\n",
                BYTES, times[0] * 1e6, times[1] * 1e6, times[2] * 1e6, times[3] * 1e6);
}

__global__ void kernel(const float *in, float *out, size_t count, int rounds) {
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += BLOCKS * THREADS) {
        float value = in[i];
#pragma unroll 16
        for (int round = 0; round < rounds; round++)
            value = value * 0.5F + 1;
        out[i] = value;
    }
}

void launch(const void *in, void *out, size_t bytes, int rounds) {
    kernel<<<BLOCKS, THREADS>>>(static_cast<const float *>(in), static_cast<float *>(out),
                                bytes / sizeof(float), rounds);
}

/* Setting up and ending are part of the time. */
Work by_pipeline(char *const host[2], int rounds) {
    return [=] {
        size_t rows = ARRAY_BYTES / sizeof(float);
        const tenure_pipeline_array arrays[] = {
            {sizeof(tenure_pipeline_array), host[0], rows, sizeof(float), 0, TENURE_PIPELINE_INPUT},
            {sizeof(tenure_pipeline_array), host[1], rows, sizeof(float), 0,
             TENURE_PIPELINE_OUTPUT}};
        tenure_pipeline *pipeline;
        tenure_chunk chunk = {};
        chunk.size = sizeof chunk;
        check(tenure_pipeline_create(&pipeline, arrays, 2, nullptr));
        while (check(tenure_pipeline_next(pipeline, &chunk)), chunk.rows)
            launch(chunk.arrays[0], chunk.arrays[1], chunk.rows * sizeof(float), rounds);
        check(tenure_pipeline_destroy(pipeline));
    };
}

void check_results(char *const host[2]) {
    auto *in = reinterpret_cast<float *>(host[0]), *out = reinterpret_cast<float *>(host[1]);
    for (size_t i = 0; i < ARRAY_BYTES / sizeof(float); i++)
        in[i] = static_cast<float>(i % 1009);
    by_pipeline(host, 1)();
    for (size_t i = 0; i < ARRAY_BYTES / sizeof(float); i++)
        check(out[i] == in[i] / 2 + 1, "the pipeline's results are wrong");
}

/* The crew has ended by then, and must be started again. */
void time_cold_copy(const Arrays &at) {
    constexpr size_t BYTES = 4 * MIB;
    double seconds[2];
    for (double &each : seconds) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1200));
        auto start = std::chrono::steady_clock::now();
        (&each == seconds ? by_tenure(at.device, at.pageable[0], BYTES, false)
                          : by_driver(at.device, at.pageable[0], BYTES))();
        each = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    std::printf("| %zu B, after a pause | %.4g / %.4g | | | |\n", BYTES, seconds[0] * 1e6,
                seconds[1] * 1e6);
}

Work by_plain_loop(const Arrays &at) {
    return [=] {
        char *in = at.device, *out = at.device + LOOP_CHUNK_BYTES;
        for (size_t done = 0; done < ARRAY_BYTES; done += LOOP_CHUNK_BYTES) {
            check(cudaMemcpy(in, at.pageable[0] + done, LOOP_CHUNK_BYTES, cudaMemcpyDefault));
            launch(in, out, LOOP_CHUNK_BYTES, 1);
            check(cudaMemcpy(at.pageable[1] + done, out, LOOP_CHUNK_BYTES, cudaMemcpyDefault));
        }
    };
}

Work both_ways_at_once(const Arrays &at) {
    cudaStream_t up, down;
    check(cudaStreamCreateWithFlags(&up, cudaStreamNonBlocking));
    check(cudaStreamCreateWithFlags(&down, cudaStreamNonBlocking));
    return [=] {
        char *second = at.device + ARRAY_BYTES;
        check(cudaMemcpyAsync(at.device, at.pinned[0], ARRAY_BYTES, cudaMemcpyDefault, up));
        check(cudaMemcpyAsync(at.pinned[1], second, ARRAY_BYTES, cudaMemcpyDefault, down));
        check(cudaDeviceSynchronize());
    };
}

} // namespace

int main() {
    cudaDeviceProp gpu;
    check(cudaGetDeviceProperties(&gpu, 0));
    check(cudaSetDevice(0));
    find_in_driver(cu_memcpy, "cuMemcpy");
    find_in_driver(cu_memcpy_async, "cuMemcpyAsync");
    find_in_driver(cu_stream_synchronize, "cuStreamSynchronize");
    std::printf("%s.\n\n", gpu.name);
    const Arrays at = {allocate(2 * ARRAY_BYTES, TENURE_DEVICE),
                       {allocate(ARRAY_BYTES, TENURE_PINNED), allocate(ARRAY_BYTES, TENURE_PINNED)},
                       {allocate_pageable(ARRAY_BYTES), allocate_pageable(ARRAY_BYTES)}};
    check_results(at.pinned);
    check_results(at.pageable);
    double worst = time_sizes(at);
    time_cold_copy(at);
    time_two_calls(at);

    auto copies =
        race({by_tenure(at.device, at.pageable[0], GIB), by_driver(at.device, at.pinned[0], GIB),
              by_tenure(at.pageable[0], at.device, GIB), by_driver(at.pinned[0], at.device, GIB)},
             9);
    Work kernel_alone = [&] {
        launch(at.device, at.device + ARRAY_BYTES, ARRAY_BYTES, HEAVY_ROUNDS);
        check(cudaDeviceSynchronize());
    };
    auto runs = race({by_pipeline(at.pinned, 1), both_ways_at_once(at), by_pipeline(at.pageable, 1),
                      by_plain_loop(at), by_pipeline(at.pinned, HEAVY_ROUNDS), kernel_alone},
                     5);

    std::puts("\n| GB/s each way | Tenure | against |\n| --- | --- | --- |");
    auto rate_row = [](const char *title, size_t bytes, const double *times) {
        std::printf("| %s | %.3g | %.3g |\n", title, rate(bytes, times[0]), rate(bytes, times[1]));
    };
    rate_row("1 GiB pageable up; pinned", GIB, &copies[0]);
    rate_row("1 GiB pageable down; pinned", GIB, &copies[2]);
    rate_row("pipeline, pinned; two copies at once", ARRAY_BYTES, &runs[0]);
    rate_row("pipeline, pageable; the plain loop", ARRAY_BYTES, &runs[2]);
    rate_row("pipeline, heavy kernel; the kernel alone", ARRAY_BYTES, &runs[4]);

    std::puts("\n| | ratio |\n| --- | --- |");
    ratio_row("pageable rate over pinned, up", copies[1] / copies[0]);
    ratio_row("pageable rate over pinned, down", copies[3] / copies[2]);
    ratio_row("time over cuMemcpy's, worst size", worst);
    ratio_row("pinned pipeline's rate over the two-way rate", runs[1] / runs[0]);
    ratio_row("pageable pipeline's rate over the plain loop's", runs[3] / runs[2]);
    ratio_row("heavy pipeline's time over the kernel's", runs[4] / runs[5]);
}
