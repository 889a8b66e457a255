#include "share/server.h"

#include "base/lock.h"
#include "base/thread.h"
#include "share/export.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434 /* since Linux 5.3, on every architecture */
#endif

/* With no descriptor or memory for a new importer, the thread tries again at this interval, and in
 * the end turns it away. */
enum { RETRY_MILLISECONDS = 20, PATIENCE_MILLISECONDS = 1000 };

struct importer {
    struct holds holds;
    pid_t process;
    bool dying; /* its place watches the process instead of a socket */
};

/* The lock is for a forked child, which must close every socket: one left open there would keep an
 * importer waiting for an exporter that has died. Once it runs, the thread alone writes. */
STATIC_LOCK(server_lock, LOCK_SERVER)
static struct {
    uint64_t name;
    struct pollfd *sockets;     /* the listener, which may be -1, then the importers */
    struct importer *importers; /* in the same places */
    size_t count, capacity;
} server;

static void after_fork_in_child(void) {
    for (; server.count; server.count--)
        close(server.sockets[server.count - 1].fd);
    server.name = 0;
}

AT_LOAD(watch_forks) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static bool make_room(void) {
    if (server.count < server.capacity)
        return true;
    size_t capacity = 2 * server.capacity + 4;
    struct pollfd *sockets = realloc(server.sockets, capacity * sizeof *sockets);
    if (sockets)
        server.sockets = sockets;
    struct importer *importers = realloc(server.importers, capacity * sizeof *importers);
    if (importers)
        server.importers = importers;
    if (sockets && importers)
        server.capacity = capacity;
    return sockets && importers;
}

static void add_socket(int socket, pid_t process) {
    server.sockets[server.count] = (struct pollfd){.fd = socket, .events = POLLIN};
    server.importers[server.count++] = (struct importer){.process = process};
}

/* Fails if an importer may be left in the queue. */
static bool admit(void) {
    lock_acquire(&server_lock);
    int socket =
        make_room() ? accept4(server.sockets[0].fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;
    bool stuck = socket < 0 && errno != EAGAIN;
    pid_t process;
    if (socket >= 0 && peer_is_own_user(socket, &process))
        add_socket(socket, process);
    else if (socket >= 0)
        close(socket);
    lock_release(&server_lock);
    return !stuck;
}

static void dismiss(size_t place) {
    struct holds holds = server.importers[place].holds;
    lock_acquire(&server_lock);
    close(server.sockets[place].fd);
    server.count--;
    server.sockets[place] = server.sockets[server.count];
    server.importers[place] = server.importers[server.count];
    lock_release(&server_lock);
    export_close_all(&holds);
}

/* A dying process's socket can close before the driver has stopped its kernels. So what it has left
 * open stays held until the process is gone, where the kernel lets that be watched. */
static void see_off(size_t place) {
    struct importer *importer = &server.importers[place];
    lock_acquire(&server_lock);
    int process = importer->holds.open && importer->process > 0
                      ? (int)syscall(SYS_pidfd_open, importer->process, 0U)
                      : -1;
    if (process >= 0) {
        close(server.sockets[place].fd);
        server.sockets[place].fd = process;
        importer->dying = true;
    }
    lock_release(&server_lock);
    if (process < 0)
        dismiss(place);
}

/* An importer asks one thing at a time, so an answer always has room. If it cannot be sent all the
 * same, the importer sees the end of the connection, but keeps what it has open. */
static void serve(size_t place) {
    int socket = server.sockets[place].fd;
    struct question question;
    if (!wire_receive(socket, &question, sizeof question, NULL)) {
        if (errno != EAGAIN && errno != ENOMEM && errno != ENOBUFS)
            see_off(place);
        return;
    }
    struct answer answer;
    int descriptor;
    if (export_answer(&server.importers[place].holds, &question, &answer, &descriptor) &&
        !wire_send(socket, &answer, sizeof answer, descriptor) &&
        !wire_send(socket, &answer, sizeof answer, NO_DESCRIPTOR))
        shutdown(socket, SHUT_WR);
    if (descriptor != NO_DESCRIPTOR)
        close(descriptor);
}

/* Returns the socket, or -1. */
static int open_listener(uint64_t name) {
    struct sockaddr_un address;
    socklen_t length = wire_address(name, &address);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 || (bind(listener, (struct sockaddr *)&address, length) == 0 &&
                         listen(listener, SOMAXCONN) == 0))
        return listener;
    int error = errno;
    close(listener);
    errno = error;
    return -1;
}

/* Closing the listener ends the connections in its queue, and is the one answer that needs no
 * descriptor. A new listener takes its place and its name. */
static bool renew_listener(void) {
    lock_acquire(&server_lock);
    if (server.sockets[0].fd >= 0)
        close(server.sockets[0].fd);
    server.sockets[0].fd = open_listener(server.name);
    lock_release(&server_lock);
    return server.sockets[0].fd >= 0;
}

/* poll() refuses more descriptors than the limit allows, which may have been lowered. No socket
 * blocks, so then each is simply tried. */
static void wait_for_news(int milliseconds) {
    if (poll(server.sockets, server.count, milliseconds) >= 0)
        return;
    poll(NULL, 0, RETRY_MILLISECONDS);
    for (size_t place = 0; place < server.count; place++)
        server.sockets[place].revents = server.importers[place].dying ? 0 : POLLIN;
}

static void *listen_for_ever(void *unused) {
    for (uint64_t deadline = 0;
         ;) { /* for the importers in the queue, once one could not be admitted */
        server.sockets[0].events = deadline ? 0 : POLLIN;
        wait_for_news(deadline ? RETRY_MILLISECONDS : -1);
        for (size_t place = server.count - 1; place > 0; place--)
            if (server.sockets[place].revents)
                (server.importers[place].dying ? dismiss : serve)(place);
        if (!deadline && server.sockets[0].revents && !admit())
            deadline = clock_milliseconds() + PATIENCE_MILLISECONDS;
        else if (deadline && (admit() || (clock_milliseconds() >= deadline && renew_listener())))
            deadline = 0;
    }
    return unused;
}

static tenure_status start_thread(void) {
    pthread_t thread;
    int error = thread_start(&thread, listen_for_ever, NULL);
    if (error) {
        errno = error;
        return fail_system("start the thread that serves importers");
    }
    pthread_setname_np(thread, "tenure-export");
    pthread_detach(thread);
    return TENURE_OK;
}

static tenure_status start(void) {
    uint64_t name;
    if (getrandom(&name, sizeof name, 0) != sizeof name)
        return fail_system("name the socket for importers");
    name |= 1;
    if (!make_room())
        return fail_bookkeeping();
    int listener = open_listener(name);
    if (listener < 0)
        return fail_system("listen for importers");
    add_socket(listener, 0);
    tenure_status status = start_thread();
    if (status) {
        close(listener);
        server.count = 0;
    } else {
        server.name = name;
    }
    return status;
}

tenure_status server_start(uint64_t *name) {
    PUT_OFF_CANCELLING();
    lock_acquire(&server_lock);
    tenure_status status = server.name ? TENURE_OK : start();
    *name = server.name;
    lock_release(&server_lock);
    return status;
}
