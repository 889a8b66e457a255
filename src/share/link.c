#include "share/link.h"

#include "base/lock.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

/* Far longer than an exporter takes to renew its listener. */
enum { RENEWAL_MILLISECONDS = 100 };

/* Guards the list and the references. */
STATIC_LOCK(links_lock, LOCK_LINKS)
static struct link *links;

/* A child that kept these open would hold its parent's imports after the parent's death. It cannot
 * use them, so it only keeps their records, under a name that no token has. */
static void after_fork_in_child(void) {
    for (struct link *link = links; link; link = link->next) {
        if (link->server)
            close(link->socket);
        link->server = 0;
    }
}

AT_LOAD(watch_forks) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static tenure_status refuse_as_gone(void) {
    return fail(TENURE_STALE_TOKEN,
                "the token is stale: the process that exported it has ended, can open no file, or "
                "is in another network namespace or on another machine");
}

static bool still_listens(uint64_t server) {
    struct sockaddr_un address;
    socklen_t length = wire_address(server, &address);
    poll(NULL, 0, RENEWAL_MILLISECONDS);
    int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return false;
    bool listens = connect(probe, (struct sockaddr *)&address, length) == 0 || errno == EAGAIN;
    close(probe);
    return listens;
}

/* An exporter that lives ends a connection only if it cannot accept it: see share/server.c. */
static tenure_status explain_end(struct link *link) {
    if (link->answered)
        return refuse_as_gone();
    store_relaxed(&link->turned_away, true);
    return still_listens(link->server)
               ? fail(TENURE_SYSTEM_ERROR, "the exporter cannot accept this import: it has too "
                                           "many files open. Raise its `ulimit -n`, and try again")
               : refuse_as_gone();
}

static tenure_status connect_to(struct link *link, uint64_t server) {
    struct sockaddr_un address;
    socklen_t length = wire_address(server, &address);
    while (connect(link->socket, (struct sockaddr *)&address, length) != 0)
        if (errno != EINTR)
            return errno == ECONNREFUSED ? refuse_as_gone() : fail_system("reach the exporter");
    pid_t exporter;
    if (!peer_is_own_user(link->socket, &exporter))
        return fail(
            TENURE_ACCESS_DENIED,
            "the token is another user's: memory is shared only between processes of one user");
    return TENURE_OK;
}

/* The socket is made under the lock, so that a fork finds it in the list. */
static tenure_status add(uint64_t server, struct link **added) {
    struct link *link = malloc(sizeof *link);
    if (!link)
        return fail_bookkeeping();
    *link = (struct link){.server = server, .references = 1, .next = links};
    if ((link->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)) < 0) {
        tenure_status status = fail_system("open a socket to the exporter");
        free(link);
        return status;
    }
    pthread_mutex_init(&link->mutex, NULL);
    links = *added = link;
    return TENURE_OK;
}

tenure_status link_open(uint64_t server, struct link **opened) {
    if (!server)
        return refuse_as_gone();
    lock_acquire(&links_lock);
    struct link *link = links;
    while (link && (link->server != server || load_relaxed(&link->turned_away)))
        link = link->next;
    if (link)
        link->references++;
    *opened = link;
    tenure_status status = link ? TENURE_OK : add(server, opened);
    lock_release(&links_lock);
    return status;
}

void link_retain(struct link *link) {
    lock_acquire(&links_lock);
    link->references++;
    lock_release(&links_lock);
}

void link_close(struct link *link) {
    lock_acquire(&links_lock);
    bool last = --link->references == 0;
    if (last) {
        struct link **place = &links;
        while (*place != link)
            place = &(*place)->next;
        *place = link->next;
        close(link->socket);
    }
    lock_release(&links_lock);
    if (last) {
        pthread_mutex_destroy(&link->mutex);
        free(link);
    }
}

tenure_status link_ask(struct link *link, struct question question, struct answer *answer,
                       int *descriptor) {
    *descriptor = NO_DESCRIPTOR;
    if (!link->connected) {
        tenure_status status = connect_to(link, link->server);
        if (status)
            return status;
        link->connected = true;
    }
    if (!wire_send(link->socket, &question, sizeof question, NO_DESCRIPTOR))
        return errno == ENOBUFS || errno == ENOMEM ? fail_system("reach the exporter")
                                                   : explain_end(link);
    if (!wire_receive(link->socket, answer, sizeof *answer, descriptor))
        return explain_end(link);
    link->answered = true;
    return answer->status ? fail((tenure_status)answer->status, "%.*s", (int)sizeof answer->message,
                                 answer->message)
                          : TENURE_OK;
}

void link_tell(struct link *link, struct question question) {
    wire_send(link->socket, &question, sizeof question, NO_DESCRIPTOR);
}
