/* An importer's connection to one exporter, shared by all that it has open there. */
#ifndef TENURE_SHARE_LINK_H
#define TENURE_SHARE_LINK_H

#include "share/wire.h"

#include <pthread.h>

struct link {
    /* Held from a question to its answer, which may take as long as the exporter likes. */
    pthread_mutex_t mutex;
    bool connected, answered; /* under the mutex */
    struct mapping *mappings; /* likewise; they belong to share/mapping.h */

    uint64_t server;
    int socket;
    size_t references;
    _Atomic bool turned_away; /* so that later imports make a new link */
    struct link *next;
};

/* The first two add a reference. */
tenure_status link_open(uint64_t server, struct link **opened);
void link_retain(struct link *link);
void link_close(struct link *link);

/* The mutex is held for these two. `descriptor` is set to NO_DESCRIPTOR if none came. */
tenure_status link_ask(struct link *link, struct question question, struct answer *answer,
                       int *descriptor);
void link_tell(struct link *link, struct question question);

#endif
