/* Gives a kernel's block to cudaFree. Prints the result, and how many such blocks are then live. */
#include <cstdio>
#include <tenure/device.h>
#include <tenure/tenure.h>

__device__ void *made;

__global__ void make(tenure_heap heap) {
    /* The first may lie at the start of the heap's own memory. */
    void *first = tenure_heap_alloc(heap, 1000);
    made = tenure_heap_alloc(heap, 1000);
    tenure_heap_free(heap, first);
}

int main() {
    tenure_heap heap;
    void *block;
    if (cudaSetDevice(0) || tenure_heap_resize(&heap, 0, 2 << 20))
        return 1;
    make<<<1, 1>>>(heap);
    if (cudaMemcpyFromSymbol(&block, made, sizeof block) || !block)
        return 1;
    cudaError_t result = cudaFree(block);
    tenure_stats stats = {sizeof stats};
    if (tenure_synchronize(nullptr) || tenure_get_stats(TENURE_KERNEL, 0, &stats))
        return 1;
    std::printf("%s %llu\n", cudaGetErrorName(result), (unsigned long long)stats.live_blocks);
    return 0;
}
