/* Blocks, their patterns, and the samples that are read back from them. */
#include "worker.h"

#include <string.h>

/* Of a larger block only this much is written at each end, which spares the CPU driver. */
#define END_BYTES (32 * KIB)

static void count_allocation(struct worker *worker, const struct block *block) {
    struct books *books = &worker->books[block->kind];
    books->live_bytes += block->bytes;
    books->live_blocks++;
    books->allocations++;
    worker->deeds[OPERATIONS]++;
}

bool block_allocate(struct worker *worker, struct block *block, tenure_stream stream) {
    tenure_alloc_options options = {
        .size = sizeof options, .flags = block->flags, .generation = &block->generation};
    tenure_status status =
        tenure_alloc_with(&block->address, block->bytes, block->kind, stream, &options);
    if (status == TENURE_OUT_OF_MEMORY && plan.limited && block->kind == TENURE_DEVICE) {
        worker->deeds[REFUSALS]++;
        return false;
    }
    CHECK_OK(status);
    count_allocation(worker, block);
    return true;
}

/* With the generation, the free fails if the address has been handed out a second time. */
void block_free(struct worker *worker, struct block *block, tenure_stream stream) {
    CHECK_OK(tenure_free_exact(block->address, block->generation, stream));
    struct books *books = &worker->books[block->kind];
    books->live_bytes -= block->bytes;
    books->live_blocks--;
    worker->deeds[OPERATIONS]++;
    block->address = NULL;
}

void block_replace_by_import(struct worker *worker, struct block *block) {
    struct block original = *block;
    char token[TENURE_TOKEN_BYTES];
    tenure_alloc_options options = {.size = sizeof options, .generation = &block->generation};
    CHECK_OK(tenure_export(token, original.address, original.bytes));
    CHECK_OK(tenure_import(&block->address, NULL, token, &options));
    block->imported = true;
    count_allocation(worker, block);
    block_free(worker, &original, worker->streams[original.stream]);
    worker->deeds[IMPORTS]++;
}

bool block_dies_with_context(const struct block *block) {
    return block->kind == TENURE_MANAGED || (block->kind == TENURE_DEVICE && plan.classic) ||
           block->flags & (TENURE_CLASSIC | TENURE_WRITE_COMBINED);
}

static size_t words_of(const struct block *block) {
    return block->bytes / sizeof(uint32_t);
}

static size_t end_words_of(const struct block *block) {
    return block->bytes > 2 * END_BYTES ? END_BYTES / sizeof(uint32_t) : words_of(block);
}

static void write_end(const struct block *block, size_t first, CUstream stream) {
    uint32_t *words = (uint32_t *)block->address + first;
    size_t count = end_words_of(block);
    if (block->kind == TENURE_DEVICE) {
        CHECK_CUDA(cuda.set_words_async(device_address(words), block->pattern, count, stream));
        return;
    }
    for (size_t i = 0; i < count; i++)
        words[i] = block->pattern;
}

void block_write(struct worker *worker, struct block *block, CUstream stream) {
    /* Never zero, which is what new memory and a sample that has not arrived hold. */
    block->pattern = (uint32_t)pick(worker, UINT32_MAX) + 1;
    write_end(block, 0, stream);
    if (end_words_of(block) < words_of(block))
        write_end(block, words_of(block) - end_words_of(block), stream);
}

void sample_take(struct worker *worker, size_t place, const struct block *block, CUstream stream) {
    size_t word = one_in(worker, 2) ? 0 : pick(worker, end_words_of(block) - SAMPLE_WORDS + 1);
    if (one_in(worker, 2))
        word = words_of(block) - SAMPLE_WORDS - word;
    worker->samples[place] = (struct sample){*block, word * sizeof(uint32_t)};
    const void *source = (uint32_t *)block->address + word;

    /* The driver would wait for a copy from host to host, so it goes by way of the device. */
    if (block->kind != TENURE_DEVICE) {
        void *stopover = (void *)(worker->stopover + place * SAMPLE_BYTES);
        CHECK_OK(tenure_copy(stopover, source, SAMPLE_BYTES, stream));
        source = stopover;
    }
    CHECK_CUDA(cuda.copy_async(device_address(worker->seen[place]), device_address(source),
                               SAMPLE_BYTES, stream));
}

void samples_verify(struct worker *worker, size_t first, size_t count) {
    for (size_t place = first; place < first + count; place++) {
        const struct sample *sample = &worker->samples[place];
        const struct block *block = &sample->block;
        /* CTest looks for the first two words when fences are ignored. */
        for (size_t i = 0; i < SAMPLE_WORDS; i++)
            if (worker->seen[place][i] != block->pattern)
                FAIL("data corrupted: byte %zu of %zu at %p starts %#x, not %#x (kind %d, flags "
                     "%#x, stream case %d%s)",
                     sample->offset + i * sizeof(uint32_t), block->bytes, block->address,
                     worker->seen[place][i], block->pattern, block->kind, block->flags,
                     block->stream, place < STREAM_SAMPLES ? "" : ", in a graph");
        memset(worker->seen[place], 0, SAMPLE_BYTES);
    }
    worker->deeds[SAMPLES] += count;
}
