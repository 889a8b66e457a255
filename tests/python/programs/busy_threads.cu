/* A program of the CUDA runtime whose threads each stir a buffer, in a way of their own. Every word
 * of the result depends on all the steps before it.
 *
 * Its arguments are the most steps to do, and a file whose appearance ends it sooner. */
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include <unistd.h>

#define NEED(condition)                                                                            \
    ((condition) ? (void)0 : (std::fprintf(stderr, "line %d fails\n", __LINE__), std::exit(1)))

constexpr unsigned COUNT = 1 << 24, THREADS = 256, TURNS_IN_A_STEP = 20;
constexpr size_t BYTES = COUNT * sizeof(unsigned);

__global__ void stir(unsigned *target, const unsigned *source) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    target[index] = source[(index + 1) % COUNT] * 2654435761u + index;
}

enum Way { PLAIN, ORDERED, GRAPH, WAYS };

struct Worker {
    Way way;
    cudaStream_t stream;
    cudaGraphExec_t graph;
    unsigned *values, *kept_scratch;

    explicit Worker(Way chosen) : way(chosen) {
        cudaGraph_t captured;
        NEED(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        NEED(!cudaMalloc(&values, BYTES) && !cudaMalloc(&kept_scratch, BYTES));
        NEED(!cudaMemsetAsync(values, 1 + way, BYTES, stream));
        NEED(!cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        stir_through(kept_scratch);
        NEED(!cudaStreamEndCapture(stream, &captured) && !cudaGraphInstantiate(&graph, captured));
    }

    void stir_through(unsigned *scratch) const {
        stir<<<COUNT / THREADS, THREADS, 0, stream>>>(scratch, values);
        stir<<<COUNT / THREADS, THREADS, 0, stream>>>(values, scratch);
        NEED(!cudaGetLastError());
    }

    void turn() const {
        unsigned *scratch;
        if (way == PLAIN) {
            NEED(!cudaMalloc(&scratch, BYTES));
            stir_through(scratch);
            NEED(!cudaStreamSynchronize(stream) && !cudaFree(scratch));
        } else if (way == ORDERED) {
            NEED(!cudaMallocAsync(&scratch, BYTES, stream));
            stir_through(scratch);
            NEED(!cudaFreeAsync(scratch, stream));
        } else {
            NEED(!cudaGraphLaunch(graph, stream));
        }
    }

    void step() const {
        for (unsigned i = 0; i < TURNS_IN_A_STEP; i++)
            turn();
        NEED(!cudaStreamSynchronize(stream));
    }

    unsigned long long checksum() const {
        std::vector<unsigned> copy(COUNT);
        NEED(!cudaMemcpy(copy.data(), values, BYTES, cudaMemcpyDeviceToHost));
        unsigned long long sum = 0;
        for (unsigned value : copy)
            sum = sum * 31 + value;
        return sum;
    }
};

int main(int argc, char **argv) {
    NEED(argc == 3);
    std::vector<Worker> workers;
    for (int i = 0; i < 2 * WAYS; i++)
        workers.emplace_back(static_cast<Way>(i % WAYS));
    std::puts("ready");
    std::fflush(stdout);

    long steps = 0;
    for (; steps < std::atol(argv[1]) && access(argv[2], F_OK) != 0; steps++) {
        std::vector<std::thread> threads;
        for (const Worker &worker : workers)
            threads.emplace_back(&Worker::step, &worker);
        for (std::thread &thread : threads)
            thread.join();
    }
    std::printf("%ld\n", steps);
    for (const Worker &worker : workers)
        std::printf("%llx\n", worker.checksum());
    return 0;
}
