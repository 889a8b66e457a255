#include "heap/query.h"

#include "heap/mail.h"
#include "heap/offer.h"

#include <stdlib.h>

tenure_status query_segment(struct heap *heap, uintptr_t address, struct picture **picture) {
    *picture = NULL;
    tenure_status status = heap_enter(heap, CREATE_A_CONTEXT);
    if (status)
        return status;
    const struct segment *segment = segment_at(heap, address);
    if (segment)
        status = picture_take(heap, segment, 0, tnr_slabs_in(segment->word), picture);
    heap_leave(heap);
    return status;
}

bool query_picture(struct heap *heap, const struct picture *picture, uintptr_t address,
                   struct slot *slot) {
    return picture_find(picture, address, slot) && !mail_is_pending(heap, slot->start);
}

static tenure_status describe_in(struct heap *heap, uintptr_t address, tenure_address_info *info) {
    const struct segment *segment = segment_at(heap, address);
    if (!segment)
        return TENURE_OK;
    uint32_t slab = segment_slab_at(segment->word, address);
    struct picture *picture;
    tenure_status status = picture_take(heap, segment, slab, slab + 1, &picture);
    if (status)
        return status;
    struct slot slot;
    if (query_picture(heap, picture, address, &slot)) {
        info->state = TENURE_ADDRESS_LIVE;
        info->block = (void *)slot.start;
        info->bytes = slot.bytes;
        info->kernel_made = info->kernel_free = true;
    }
    free(picture);
    return TENURE_OK;
}

/* Where the device cannot be asked, calling the address idle could be a lie. */
static void describe(uintptr_t address, tenure_address_info *info) {
    struct heap *heap = heap_at(info->device);
    if (!heap)
        return;
    tenure_status status = heap_enter(heap, IF_THERE_IS_A_CONTEXT);
    if (!status) {
        status = describe_in(heap, address, info);
        heap_leave(heap);
    }
    if (status)
        info->state = TENURE_ADDRESS_UNKNOWN;
}

AT_LOAD(serve_the_ledger) {
    static const struct heap_calls calls = {.describe = describe,
                                            .free = mail_free,
                                            .abandon = offer_abandon,
                                            .withdraw = offer_withdraw};
    heap_calls = &calls;
}
