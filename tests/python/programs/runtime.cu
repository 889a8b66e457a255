/* A program of the CUDA runtime that knows nothing of Tenure. It checks its own results, and with
 * an argument it leaks a block, at the line that the tests find by its comment. */
#include <cstdio>
#include <cstdlib>
#include <thread>

#define NEED(condition)                                                                            \
    ((condition) ? (void)0 : (std::fprintf(stderr, "line %d fails\n", __LINE__), std::exit(1)))

constexpr unsigned COUNT = 1 << 20, THREADS = 256;
constexpr size_t BYTES = COUNT * sizeof(unsigned);

/* It is late enough for a wrong reuse of its memory to show. */
__global__ void fill_late(unsigned *values, unsigned value) {
    for (long long start = clock64(); blockIdx.x == 0 && clock64() - start < 2000000;) {
    }
    values[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

static void fill(unsigned *values, unsigned value, cudaStream_t stream = nullptr) {
    fill_late<<<COUNT / THREADS, THREADS, 0, stream>>>(values, value);
    NEED(!cudaGetLastError());
}

static unsigned first_of(const unsigned *values, cudaStream_t stream = nullptr) {
    unsigned first;
    NEED(!cudaMemcpyAsync(&first, values, sizeof first, cudaMemcpyDefault, stream));
    NEED(!cudaStreamSynchronize(stream));
    return first;
}

static void use_each_kind() {
    unsigned *device, *pitched, *pinned, *managed;
    size_t pitch;
    NEED(!cudaMalloc(&device, BYTES) && !cudaMallocPitch(&pitched, &pitch, 1000, 10));
    NEED(!cudaMallocHost(&pinned, BYTES) && !cudaMallocManaged(&managed, BYTES));
    NEED(pitch >= 1000 && pitch % 512 == 0);
    for (unsigned *values : {device, pinned, managed})
        fill(values, 7);

    /* The free waits for the device. */
    NEED(!cudaFree(pitched));
    NEED(pinned[0] == 7 && managed[0] == 7 && first_of(device) == 7);

    cudaPointerAttributes attributes;
    NEED(!cudaPointerGetAttributes(&attributes, device + 1));
    NEED(attributes.type == cudaMemoryTypeDevice && attributes.devicePointer == device + 1);
    NEED(!cudaFree(device) && !cudaFreeHost(pinned) && !cudaFree(managed));
}

/* On the default stream, which is the thread's own if the program is compiled so. */
static void reuse_in_stream_order(unsigned seed) {
    for (unsigned value = seed; value < seed + 10; value++) {
        unsigned *dropped, *kept;
        NEED(!cudaMallocAsync(&dropped, BYTES, nullptr));
        fill(dropped, 0);
        NEED(!cudaFreeAsync(dropped, nullptr));
        NEED(!cudaMallocAsync(&kept, BYTES, nullptr));
        fill(kept, value);
        NEED(first_of(kept) == value);
        NEED(!cudaFreeAsync(kept, nullptr));
    }
    NEED(!cudaStreamSynchronize(nullptr));
}

static void allocate_in_a_graph() {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    unsigned *temporary, *result;
    NEED(!cudaMalloc(&result, BYTES) && !cudaStreamCreate(&stream));
    NEED(!cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    NEED(!cudaMallocAsync(&temporary, BYTES, stream));
    fill(temporary, 9, stream);
    NEED(!cudaMemcpyAsync(result, temporary, BYTES, cudaMemcpyDefault, stream));
    NEED(!cudaFreeAsync(temporary, stream) && !cudaStreamEndCapture(stream, &graph));
    NEED(!cudaGraphInstantiate(&executable, graph) && !cudaGraphLaunch(executable, stream));
    NEED(first_of(result, stream) == 9);
    NEED(!cudaGraphExecDestroy(executable) && !cudaGraphDestroy(graph));
    NEED(!cudaStreamDestroy(stream) && !cudaFree(result));
}

int main(int argc, char **) {
    use_each_kind();
    std::thread other(reuse_in_stream_order, 100);
    reuse_in_stream_order(200);
    other.join();
    allocate_in_a_graph();
    if (float *lost; argc > 1)
        NEED(!cudaMalloc(&lost, 1000)); /* leak */
    return 0;
}
