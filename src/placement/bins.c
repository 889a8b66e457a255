#include "placement/bins.h"

enum { NO_BIN = BIN_COUNT, BLOCKS_TRIED = 4 };

static uint64_t bit(unsigned number) {
    return UINT64_C(1) << number % 64;
}

/* The first bin in use at or above `bin`. Whether that is in the same word cannot be predicted, so
 * the choice is made by arithmetic. */
static inline unsigned used_from(const struct bins *bins, unsigned bin) {
    unsigned word = bin / 64;
    uint64_t here = bins->used[word] & -bit(bin);
    uint64_t words = bins->used_words & -bit(word + !here);
    if (UNLIKELY(!words))
        return NO_BIN;
    word = (unsigned)__builtin_ctzll(words);
    return word * 64 + (unsigned)__builtin_ctzll(here | (bins->used[word] & -(uint64_t)!here));
}

/* The first block of the last bin in use below `bin`. */
static struct block *first_below(const struct bins *bins, unsigned bin) {
    unsigned word = bin / 64;
    uint64_t bits = bins->used[word] & (bit(bin) - 1);
    if (!bits) {
        uint64_t words = bins->used_words & (bit(word) - 1);
        if (!words)
            return NULL;
        word = log2_floor(words);
        bits = bins->used[word];
    }
    return block_at(bins->first[word * 64 + log2_floor(bits)]);
}

void bins_insert(struct bins *bins, struct block *block) {
    unsigned bin = block->bin = bin_of(block->size);
    block_id id = block_id_of(block);
    block->previous = 0;
    block->next = bins->first[bin];
    if (block->next)
        block_at(block->next)->previous = id;
    bins->first[bin] = id;
    bins->used[bin / 64] |= bit(bin);
    bins->used_words |= bit(bin / 64);
    bins->bytes += block->size;
    bins->count++;
}

void bins_remove(struct bins *bins, struct block *block) {
    bins->bytes -= block->size;
    bins->count--;
    if (block->next)
        block_at(block->next)->previous = block->previous;
    if (block->previous) {
        block_at(block->previous)->next = block->next;
        return;
    }
    unsigned bin = block->bin;
    bins->first[bin] = block->next;
    /* Without branches, which the processor could not predict here. */
    bins->used[bin / 64] &= ~((uint64_t)!block->next << bin % 64);
    bins->used_words &= ~((uint64_t)!bins->used[bin / 64] << bin / 64);
}

struct block *bins_find(const struct bins *bins, size_t size, const struct block *skip) {
    for (unsigned bin = used_from(bins, bin_of(size)); bin != NO_BIN;
         bin = used_from(bins, bin + 1)) {
        block_id id = bins->first[bin];
        for (int tried = 0; id && tried < BLOCKS_TRIED; tried++) {
            struct block *block = block_at(id);
            if (block->size >= size && block != skip)
                return block;
            id = block->next;
        }
    }
    return NULL;
}

struct block *bins_first(const struct bins *bins) {
    return first_below(bins, NO_BIN);
}

struct block *bins_next(const struct bins *bins, const struct block *block) {
    return block->next ? block_at(block->next) : first_below(bins, block->bin);
}
