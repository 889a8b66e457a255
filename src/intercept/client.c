#include "intercept/client.h"

#include <stdlib.h>

const char the_driver[] = "CUDA driver";

/* Guards changes to the list. A client that has left it keeps its `next`. */
STATIC_LOCK(clients_lock, LOCK_CLIENTS)
static _Atomic(struct client *) clients;
static struct client *retired; /* kept, since a walk may still stand on one */

const struct client *client_first(void) {
    return load_acquire(&clients);
}

const struct client *client_next(const struct client *client) {
    return load_acquire(&client->next);
}

static const struct client *find(struct manner manner) {
    const struct client *each = client_first();
    while (each &&
           (each->manner.library != manner.library || each->manner.context != manner.context ||
            each->manner.ordered != manner.ordered || each->manner.host_flags != manner.host_flags))
        each = client_next(each);
    return each;
}

static const struct client *add(struct manner manner) {
    struct client *client = malloc(sizeof *client);
    if (!client || owner_create(&client->owner, manner.library) != TENURE_OK) {
        free(client);
        return NULL;
    }
    owner_give_to_stand_in(client->owner);
    client->manner = manner;
    atomic_init(&client->next, load_relaxed(&clients));
    store_release(&clients, client);
    return client;
}

SLOW_PATH static const struct client *find_or_add(struct manner manner) {
    lock_acquire(&clients_lock);
    const struct client *client = find(manner);
    if (!client)
        client = add(manner);
    lock_release(&clients_lock);
    return client;
}

const struct client *client_for(struct manner manner) {
    const struct client *client = find(manner);
    return LIKELY(client) ? client : find_or_add(manner);
}

const struct client *client_with(tenure_owner owner) {
    const struct client *each = owner_is_stand_ins(owner) ? client_first() : NULL;
    while (each && each->owner != owner)
        each = client_next(each);
    return each;
}

/* Zero if the context has no client left. */
static tenure_owner take_one_of(const struct context *context) {
    lock_acquire(&clients_lock);
    _Atomic(struct client *) *link = &clients;
    struct client *client;
    while ((client = load_relaxed(link)) && client->manner.context != context)
        link = &client->next;
    if (client) {
        store_release(link, load_relaxed(&client->next));
        client->earlier = retired;
        retired = client;
    }
    lock_release(&clients_lock);
    return client ? client->owner : 0;
}

void clients_end_context(const struct context *context,
                         tenure_status (*free_block)(uintptr_t, uint64_t generation, CUstream)) {
    for (tenure_owner owner; (owner = take_one_of(context));)
        owner_empty(owner, true, TENURE_STREAM_UNKNOWN, free_block);
}
