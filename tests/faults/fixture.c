#include "faults/fixture.h"

#include <string.h>

void *block, *others[8];
CUstream first, second;

void a_new_context(void) {
    use_device(0);
    first = new_stream();
    second = new_stream();
}

void a_context(void) {
    a_new_context();
    CHECK_OK(tenure_synchronize(NULL));
}

void a_device_block(void) {
    a_context();
    block = new_block(BLOCK, TENURE_DEVICE, first);
    fill(block, BLOCK, OLD, first);
    CHECK_CUDA(cuda.stream_synchronize(first));
}

void a_capture(void) {
    a_device_block();
    others[0] = block;
    block = NULL;
    begin_capture(first);
    fill(others[0], BLOCK, NEW, first);
}

tenure_status allocate(size_t bytes, tenure_kind kind, uint32_t flags, tenure_stream stream) {
    tenure_alloc_options options = {.size = sizeof options, .flags = flags, .tag = "a tag"};
    block = &block;
    tenure_status status = tenure_alloc_with(&block, bytes, kind, stream, &options);
    CHECK(status ? !block : block && block != &block);
    return status;
}

void free_all(void) {
    CHECK_OK(tenure_free(block, NULL));
    for (size_t i = 0; i < COUNT_OF(others); i++)
        CHECK_OK(tenure_free(others[i], NULL));
}

void use_and_free_all(void) {
    tenure_address_info info = info_of(block);
    CHECK(info.state == TENURE_ADDRESS_LIVE && info.block == block);
    use_device(info.kind == TENURE_DEVICE ? info.device : 0);
    CHECK_CUDA(cuda.context_synchronize());
    /* A byte in each page shows that all are mapped, at little cost. */
    for (char *byte = block; byte < (char *)block + info.bytes; byte += 2 * MIB) {
        *byte = NEW;
        if (info.kind != TENURE_HOST && info.kind != TENURE_SHARED)
            CHECK_KERNEL_READS(byte, 1, NEW);
    }
    free_all();
}

void end_graph_and_free_all(void) {
    CUgraphExec graph = end_capture(first);
    CHECK_CUDA(cuda.graph_launch(graph, first));
    CHECK_CUDA(cuda.stream_synchronize(first));
    CHECK_CUDA(cuda.executable_destroy(graph));
    free_all();
}
