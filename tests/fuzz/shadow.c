#include "fuzz/shadow.h"

#include <limits.h>

struct shadow shadow;

tenure_stream pick_stream(void) {
    return shadow.streams[pick(STREAMS)];
}

tenure_stream pick_real_stream(void) {
    return shadow.streams[pick(UNKNOWN)];
}

int pick_device(void) {
    static const int wrong[] = {-2, DEVICES, 63, 64, 256, INT_MAX, INT_MIN};
    return one_in(16) ? PICK_FROM(wrong) : (int)pick(DEVICES);
}

/* Between these and the sizes that no address space holds lie those that would fill the host. */
size_t pick_size(void) {
    static const size_t usual[] = {256, 1000, 4096, 512 * KIB, 512 * KIB + 1, 2 * MIB, 3 * MIB};
    if (one_in(24))
        return pick_edge(48);
    return one_in(2) ? PICK_FROM(usual) : pick(4 * MIB >> pick(22));
}

tenure_owner pick_owner(void) {
    if (one_in(16))
        return one_in(2) ? pick_edge(0) : shadow.ended_owner;
    return PICK_FROM(shadow.owners);
}

bool is_device(int device) {
    return device >= 0 && device < DEVICES;
}

bool is_owner(tenure_owner owner) {
    for (size_t i = 0; i < OWNERS; i++)
        if (owner && owner == shadow.owners[i])
            return true;
    return false;
}

static struct shadow_block *pick_slot(bool live) {
    for (size_t i = pick(SLOTS); i < SLOTS; i++)
        if ((shadow.blocks[i].address != NULL) == live)
            return &shadow.blocks[i];
    return NULL;
}

struct shadow_block *pick_live_block(void) {
    return pick_slot(true);
}

struct shadow_block *pick_empty_slot(void) {
    return pick_slot(false);
}

struct shadow_block *shadow_find(const void *address) {
    for (struct shadow_block *each = shadow.blocks; each < shadow.blocks + SLOTS; each++)
        if (each->address && (uintptr_t)address - (uintptr_t)each->address < each->bytes)
            return each;
    return NULL;
}

void shadow_stamp(struct shadow_block *block) {
    static uint8_t stamps;
    /* An import's bytes are another block's. */
    if (!block->imported)
        block->stamp = block->address[0] = block->address[block->bytes - 1] = ++stamps;
}

void shadow_check_stamp(const struct shadow_block *block) {
    if (block->imported)
        return;
    CHECK_EQUAL(block->address[0], block->stamp);
    CHECK_EQUAL(block->address[block->bytes - 1], block->stamp);
}

void shadow_add(struct shadow_block *slot, struct shadow_block block) {
    for (const struct shadow_block *each = shadow.blocks; each < shadow.blocks + SLOTS; each++)
        CHECK(!each->address || each->address + each->bytes <= block.address ||
              block.address + block.bytes <= each->address);
    *slot = block;
    shadow_stamp(slot);
    tenure_stats *counts = &shadow.counts[block.kind][block.device];
    counts->live_bytes += block.bytes;
    counts->live_blocks++;
    counts->allocations++;
    if (counts->peak_live_bytes < counts->live_bytes)
        counts->peak_live_bytes = counts->live_bytes;
}

void shadow_remove(struct shadow_block *block) {
    shadow_check_stamp(block);
    shadow.counts[block->kind][block->device].live_bytes -= block->bytes;
    shadow.counts[block->kind][block->device].live_blocks--;
    shadow.freed = *block;
    block->address = NULL;
}

static int devices_of(tenure_kind kind) {
    return kind == TENURE_DEVICE ? DEVICES : 1;
}

void shadow_accept_history(void) {
    for (tenure_kind kind = TENURE_DEVICE; kind <= TENURE_SHARED; kind++) {
        for (int device = 0; device < devices_of(kind); device++) {
            tenure_stats found = stats_of(kind, device);
            shadow.counts[kind][device].peak_live_bytes = found.peak_live_bytes;
            shadow.counts[kind][device].allocations = found.allocations;
        }
    }
}

static void check_account(tenure_kind kind, int device) {
    tenure_stats found = stats_of(kind, device);
    const tenure_stats *expected = &shadow.counts[kind][device];
    CHECK_EQUAL(found.live_bytes, expected->live_bytes);
    CHECK_EQUAL(found.live_blocks, expected->live_blocks);
    /* These peaks include the in-kernel heap's memory. */
    if ((kind == TENURE_DEVICE || kind == TENURE_PINNED) && shadow.maps_pages)
        CHECK(found.peak_live_bytes >= expected->peak_live_bytes);
    else
        CHECK_EQUAL(found.peak_live_bytes, expected->peak_live_bytes);
    CHECK_EQUAL(found.allocations, expected->allocations);
    CHECK(found.reserved_bytes >= found.live_bytes + found.cached_bytes + found.waiting_bytes);
    CHECK(found.peak_reserved_bytes >= found.reserved_bytes);
}

void shadow_check_counts(void) {
    for (tenure_kind kind = TENURE_DEVICE; kind <= TENURE_SHARED; kind++)
        for (int device = 0; device < devices_of(kind); device++)
            check_account(kind, device);
}

bool got_memory(tenure_status status, bool excused) {
    if (status == TENURE_OUT_OF_MEMORY && (excused || shadow.limited))
        return false;
    CHECK_OK(status);
    return true;
}
