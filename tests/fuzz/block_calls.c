#include "fuzz/calls.h"

#include <stdlib.h>
#include <string.h>

#define NO_MEMORY_IS_THIS_LARGE ((size_t)1 << 47)

static tenure_kind pick_kind(void) {
    return one_in(2) ? (tenure_kind)(1 + pick(TENURE_SHARED)) : TENURE_DEVICE;
}

static uint32_t pick_flags(tenure_kind kind) {
    static const uint32_t of_device[] = {0, TENURE_CLASSIC, TENURE_KERNEL_FREE};
    static const uint32_t of_pinned[] = {0, TENURE_HUGE_PAGES, TENURE_WRITE_COMBINED};
    if (kind != TENURE_DEVICE && kind != TENURE_PINNED)
        return 0;
    uint32_t flags = kind == TENURE_DEVICE ? PICK_FROM(of_device) : PICK_FROM(of_pinned);
    if (!shadow.maps_pages)
        flags &= ~(uint32_t)TENURE_KERNEL_FREE;
    return flags | (one_in(3) ? TENURE_ON_DEVICE : 0);
}

/* -1 where that depends on which contexts Tenure has seen. */
static int device_of(tenure_stream stream) {
    if (stream == shadow.streams[CREATED] || stream == shadow.streams[PLAIN])
        return 0;
    if (stream == shadow.streams[OTHER_DEVICE])
        return 1;
    CUcontext context = current_context();
    return context ? context == shadow.contexts[1] : -1;
}

void step_allocate(void) {
    struct shadow_block *slot = pick_empty_slot();
    struct shadow_block block = {.kind = pick_kind()};
    tenure_alloc_options options = {.size = sizeof options, .generation = &block.generation};
    tenure_stream stream = pick_stream();
    block.bytes = pick_size();
    /* Device memory costs nothing until it is touched, and only large blocks are stitched. */
    if (block.kind == TENURE_DEVICE && block.bytes < NO_MEMORY_IS_THIS_LARGE / 2 && one_in(4))
        block.bytes *= 16;
    if (one_in(2)) {
        block.flags = options.flags = pick_flags(block.kind);
        options.device = options.flags & TENURE_ON_DEVICE ? (int)pick(DEVICES) : 0;
        options.alignment = one_in(3) ? (size_t)1 << pick(24) : 0;
        block.owner = options.owner = PICK_FROM(shadow.owners);
    }
    if (!slot)
        return;
    void *address = slot;
    tenure_status status = tenure_alloc_with(&address, block.bytes, block.kind, stream, &options);
    if (!got_memory(status, block.bytes > NO_MEMORY_IS_THIS_LARGE) || !block.bytes) {
        CHECK(!address);
        /* Such a block has been counted by the time that its place in the heap's table is lacking.
         */
        if (block.flags & TENURE_KERNEL_FREE)
            shadow_accept_history();
        return;
    }
    CHECK_EQUAL((uintptr_t)address % (options.alignment > 256 ? options.alignment : 256), 0);
    block.address = address;
    if (block.kind == TENURE_DEVICE) {
        int wanted = options.flags & TENURE_ON_DEVICE ? options.device : device_of(stream);
        block.device = info_of(address).device;
        CHECK(block.device == wanted || (wanted < 0 && is_device(block.device)));
    }
    shadow_add(slot, block);
}

void step_allocate_wrongly(void) {
    struct {
        tenure_alloc_options known;
        uint64_t later;
    } options = {.known = {.size = sizeof options}};
    tenure_kind kind = pick_kind();
    switch (pick(7)) {
    case 0:
        kind = one_in(2) ? 0 : (tenure_kind)(TENURE_REGISTERED + pick(1000));
        break;
    case 1:
        options.known.size = one_in(2) ? pick(sizeof options.known) : pick_edge(0) | MIB;
        break;
    case 2:
        options.later = 1;
        break;
    case 3:
        options.known.flags = (uint32_t)pick(32);
        options.known.flags |= 32U << pick(27);
        break;
    case 4:
        options.known.alignment = one_in(2) ? 3 * (1 + pick(1000)) : (size_t)1 << (31 + pick(33));
        break;
    case 5:
        options.known.owner = pick_owner();
        if (!options.known.owner || is_owner(options.known.owner))
            return;
        break;
    default:
        options.known.flags = TENURE_ON_DEVICE;
        if (is_device(options.known.device = pick_device()))
            return;
    }
    void *address = &address;
    CHECK_FAILS(tenure_alloc_with(&address, 1000, kind, pick_stream(), &options.known));
    CHECK(!address);
}

void count_callback(void *block, size_t bytes, void *argument) {
    CHECK(block && bytes && !argument && shadow.callbacks_due > 0);
    shadow.callbacks_due--;
}

static void delete_from_host(void *block, size_t bytes, void *argument) {
    count_callback(block, bytes, argument);
    free(block);
}

static void delete_from_device(void *block, size_t bytes, void *argument) {
    count_callback(block, bytes, argument);
    CHECK_CUDA(cuda.memory_free(device_address(block)));
}

void step_adopt(void) {
    struct shadow_block *slot = pick_empty_slot();
    const struct shadow_block *taken = one_in(4) ? pick_live_block() : NULL;
    if (taken) {
        size_t offset = pick(taken->bytes);
        CHECK_FAILS(tenure_adopt(taken->address + offset, 1, taken->kind, NULL, NULL, NULL));
    }
    if (taken || !slot)
        return;
    bool on_device = one_in(2) && current_context();
    struct shadow_block block = {.kind = on_device ? TENURE_DEVICE : TENURE_HOST, .adopted = true};
    block.bytes = 1 + pick(20000);
    block.owner = PICK_FROM(shadow.owners);
    block.device = on_device ? device_of(NULL) : 0;
    block.address = on_device ? new_foreign_block(block.bytes) : malloc(block.bytes);
    tenure_deleter deleter = on_device ? delete_from_device : delete_from_host;
    tenure_alloc_options options = {
        .size = sizeof options, .owner = block.owner, .generation = &block.generation};
    shadow.callbacks_due++;
    if (got_memory(tenure_adopt(block.address, block.bytes, block.kind, deleter, NULL, &options),
                   false))
        shadow_add(slot, block);
    else
        deleter(block.address, block.bytes, NULL);
}

/* The token is this process's own, unchanged. */
void step_share(void) {
    const struct shadow_block *source = pick_live_block();
    struct shadow_block *slot = pick_empty_slot();
    if (!source || !slot)
        return;
    size_t offset = pick(source->bytes);
    size_t bytes = 1 + pick(source->bytes - offset + 1);
    char token[TENURE_TOKEN_BYTES];
    tenure_status status = tenure_export(token, source->address + offset, bytes);
    bool on_device = source->kind == TENURE_DEVICE && !source->adopted && !source->imported;
    if (offset + bytes > source->bytes || !(on_device || source->kind == TENURE_SHARED)) {
        CHECK_FAILS(status);
        return;
    }
    if (source->flags & TENURE_KERNEL_FREE && status == TENURE_UNSUPPORTED)
        return;
    CHECK_OK(status);
    /* A process cannot open a cuIpc handle of its own. */
    if (on_device && (source->flags & TENURE_CLASSIC || !shadow.maps_pages))
        return;

    struct shadow_block block = {.kind = source->kind, .device = source->device, .imported = true};
    block.owner = PICK_FROM(shadow.owners);
    tenure_alloc_options options = {
        .size = sizeof options, .owner = block.owner, .generation = &block.generation};
    void *address;
    CHECK_OK(tenure_import(&address, &block.bytes, token, &options));
    block.address = address;
    CHECK_EQUAL(block.bytes, bytes);
    CHECK_EQUAL(block.address[bytes - 1], source->address[offset + bytes - 1]);
    shadow_add(slot, block);
}

void free_block(struct shadow_block *block, tenure_stream stream) {
    shadow_remove(block);
    struct shadow_block freed = shadow.freed;
    CHECK_OK(freed.stamp % 2 ? tenure_free(freed.address, stream)
                             : tenure_free_exact(freed.address, freed.generation, stream));
}

void step_free(void) {
    struct shadow_block *block = pick_live_block();
    if (block)
        free_block(block, pick_stream());
}

/* Anywhere at all, or near a block that is live or has been. */
static void *pick_address(void) {
    const struct shadow_block *block = one_in(2) ? pick_live_block() : &shadow.freed;
    if (!block || one_in(4))
        return (void *)(one_in(2) ? pick_edge(0) : pick_any());
    size_t offset = one_in(2) ? block->bytes : 0;
    return (void *)((uintptr_t)block->address + offset + (one_in(2) ? pick(512) - 256 : 0));
}

void step_free_wrongly(void) {
    tenure_stream stream = pick_stream();
    void *address = pick_address();
    const struct shadow_block *block = shadow_find(address);
    if (one_in(8)) {
        CHECK_STATUS(tenure_free(shadow.foreign, stream), TENURE_FOREIGN_POINTER);
        CHECK_STATUS(tenure_free(&stream, stream), TENURE_UNKNOWN_POINTER);
    } else if (block && block->address != address) {
        CHECK_STATUS(tenure_free(address, stream), TENURE_INTERIOR_POINTER);
    } else if (block) {
        uint64_t generation = one_in(2) ? shadow.freed.generation : pick_edge(0);
        if (generation != block->generation)
            CHECK_FAILS(tenure_free_exact(address, generation, stream));
    } else if (address && tenure_free(address, stream) == TENURE_OK) {
        /* In a segment of the in-kernel heap, a wrong free is named when that is settled. */
        CHECK(stats_of(TENURE_KERNEL, TENURE_ALL_DEVICES).cached_bytes);
        CHECK_FAILS(tenure_synchronize(TENURE_STREAM_UNKNOWN));
        CHECK_CONTAINS(tenure_last_error(), "wrong free");
    }
}

void step_record_use(void) {
    void *address = pick_address();
    tenure_status status = tenure_record_use(address, pick_stream());
    if (shadow_find(address) || !address)
        CHECK_OK(status);
}

/* Copies are short, so that the bytes that they touch cost little. */
void step_copy(void) {
    struct shadow_block *target = pick_live_block();
    const struct shadow_block *source = pick_live_block();
    tenure_stream stream = pick_real_stream();
    if (!target || !source || target == source || target->imported || source->imported)
        return;
    size_t bytes = 1 + pick(1000);
    size_t to = pick(target->bytes);
    size_t from = pick(source->bytes);
    shadow_check_stamp(target);
    tenure_status status = tenure_copy(target->address + to, source->address + from, bytes, stream);
    if (to + bytes > target->bytes || from + bytes > source->bytes) {
        CHECK_STATUS(status, TENURE_INVALID_ARGUMENT);
        return;
    }
    CHECK_OK(status);
    CHECK_OK(tenure_synchronize(stream));
    CHECK_EQUAL(memcmp(target->address + to, source->address + from, bytes), 0);
    shadow_stamp(target);
}

void step_query(void) {
    void *address = pick_address();
    const struct shadow_block *block = shadow_find(address);
    tenure_address_info info = info_of(address);
    if (!block) {
        /* The padding behind a block counts as that block's. */
        CHECK(info.state != TENURE_ADDRESS_LIVE || shadow_find(info.block));
        return;
    }
    CHECK_EQUAL(info.state, TENURE_ADDRESS_LIVE);
    CHECK(info.block == block->address);
    CHECK_EQUAL(info.bytes, block->bytes);
    CHECK_EQUAL(info.kind, block->kind);
    CHECK_EQUAL(info.device, block->kind == TENURE_DEVICE ? block->device : -1);
    CHECK_EQUAL(info.owner, block->owner);
    CHECK_EQUAL(info.generation, block->generation);
    CHECK_EQUAL(info.imported, block->imported);
    CHECK_EQUAL(info.kernel_free, (block->flags & TENURE_KERNEL_FREE) != 0);
}
