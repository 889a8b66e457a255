/* The messages between an importer and an exporter, over an abstract Unix socket, which leaves
 * nothing in any file system. Each question but CLOSE gets one answer, which may carry a
 * descriptor. The end of a connection closes all that it had open. */
#ifndef TENURE_SHARE_WIRE_H
#define TENURE_SHARE_WIRE_H

#include "base/peer.h"
#include "share/token.h"

#include <cuda.h>
#include <sys/socket.h>
#include <sys/un.h>

enum verb { VERB_OPEN, VERB_FETCH, VERB_CLOSE };

struct question {
    uint64_t verb;
    struct token token; /* OPEN */
    uint64_t hold;      /* FETCH and CLOSE */
    uint64_t offset;    /* FETCH: of a page, from the start of the first */
};

enum form { FORM_SHARED_FILE, FORM_PAGES, FORM_SLAB };

struct answer {
    uint32_t status, form;
    uint64_t hold;   /* keeps a device block until CLOSE */
    uint64_t offset; /* of the token's bytes in the file, the first page or the slab */
    uint64_t bytes;  /* OPEN: of all its pages. FETCH: of this one */
    /* OPEN: the exporter's address of the first page. In one era, it always has the same page. */
    uint64_t first, era;
    CUuuid device;
    CUipcMemHandle slab;
    char message[256];
};

#define NO_DESCRIPTOR (-1)

/* Returns the length of the address. */
socklen_t wire_address(uint64_t server, struct sockaddr_un *address);

bool wire_send(int socket, const void *message, size_t bytes, int descriptor);

/* Fails unless exactly so many bytes arrive; errno is then EAGAIN if none are there yet.
 * `descriptor` may be NULL, and gets NO_DESCRIPTOR if none came or there was no room for it. */
bool wire_receive(int socket, void *message, size_t bytes, int *descriptor);

#endif
