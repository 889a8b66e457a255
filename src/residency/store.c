#include "residency/store.h"

#include "backing/backing.h"

#include <stdlib.h>

static struct piece {
    struct backing backing;
    struct context *context;
    uintptr_t address;
    size_t bytes;
    struct piece *next;
} * pieces;

tenure_status store_add(struct context *context, size_t bytes, uintptr_t *address) {
    struct piece *piece = malloc(sizeof *piece);
    if (!piece)
        return fail_bookkeeping();
    *piece = (struct piece){.context = context, .bytes = bytes, .next = pieces};
    pinned_slabs_init(&piece->backing, device_node(context->device), true);
    tenure_status status = piece->backing.slabs->create(&piece->backing, context, bytes, address);
    if (status) {
        free(piece);
        return status;
    }
    piece->address = *address;
    pieces = piece;
    return TENURE_OK;
}

/* A piece stays for the next time if it is not known whether it is still registered. */
void store_empty(void) {
    for (struct piece **link = &pieces, *piece; (piece = *link);) {
        struct context_scope scope;
        bool alive = context_enter(piece->context, &scope);
        if (!alive && !context_is_dead(piece->context)) {
            link = &piece->next;
            continue;
        }
        piece->backing.slabs->destroy(piece->address, piece->bytes, alive);
        if (alive)
            context_leave(&scope);
        *link = piece->next;
        free(piece);
    }
}
