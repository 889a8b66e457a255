#include "late_write.h"

enum {
    MOST_TAKEN = 64,   /* far more than any test leaves idle */
    STREAMS_KEPT = 128 /* in a context, as docs/architecture.md says */
};

void use_roomy_pool(void) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "1GiB"));
}

char *device_block(size_t bytes, CUstream stream) {
    return new_block(bytes, TENURE_DEVICE, stream);
}

uint64_t reserved_bytes(void) {
    return stats_of(TENURE_DEVICE, 0).reserved_bytes;
}

struct gate write_late(void *block, size_t bytes, CUstream stream) {
    struct gate gate = gate_close(stream, GATE_LONG);
    fill(block, bytes, OLD, stream);
    return gate;
}

struct gate free_behind_late_write(void *block, size_t bytes, CUstream stream) {
    struct gate gate = write_late(block, bytes, stream);
    CHECK_OK(tenure_free(block, stream));
    return gate;
}

static void check_blocks(struct gate gate, void *const *blocks, size_t count, size_t bytes,
                         CUstream rival) {
    for (size_t i = 0; i < count; i++)
        fill(blocks[i], bytes, NEW, rival);
    CHECK_CUDA(cuda.stream_synchronize(rival));
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.context_synchronize());
    for (size_t i = 0; i < count; i++)
        CHECK_FILLED(blocks[i], bytes, NEW);
    CHECK_OK(tenure_check());
}

void check_write_misses(struct gate gate, void *block, size_t bytes, CUstream rival) {
    check_blocks(gate, &block, 1, bytes, rival);
}

void check_write_misses_all(struct gate gate, size_t bytes, CUstream rival) {
    void *blocks[MOST_TAKEN];
    size_t count = 0;
    for (uint64_t reserved = reserved_bytes(); reserved_bytes() == reserved;) {
        CHECK(count < MOST_TAKEN);
        blocks[count++] = device_block(bytes, rival);
    }
    check_blocks(gate, blocks, count, bytes, rival);
}

void make_next_to_be_rebound(CUstream stream) {
    CHECK_OK(tenure_synchronize(stream));
    for (int i = 1; i < STREAMS_KEPT; i++)
        CHECK_OK(tenure_synchronize(new_stream()));
}
