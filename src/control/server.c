#include "control/server.h"

#include "base/options.h"
#include "base/peer.h"
#include "base/thread.h"
#include "control/counts.h"
#include "control/orders.h"
#include "control/upkeep.h"
#include "growth/source.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_CONNECTIONS = 64, RETRY_MILLISECONDS = 100 };

/* A child must close the sockets, or they would outlive this process. The lock is held while one is
 * opened or closed, and a fork waits for it. The first is the listener, and zero is none. */
STATIC_LOCK(sockets_lock, LOCK_CONTROL)
static int sockets_plus_one[1 + MOST_CONNECTIONS];

static _Atomic bool gpu_is_in_use, started;

static void after_fork_in_child(void) {
    for (size_t i = 0; i < COUNT_OF(sockets_plus_one); i++) {
        if (sockets_plus_one[i])
            close(sockets_plus_one[i] - 1);
        sockets_plus_one[i] = 0;
    }
}

static void close_socket(int *place) {
    lock_acquire(&sockets_lock);
    close(*place - 1);
    *place = 0;
    lock_release(&sockets_lock);
}

static bool start_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    if ((errno = thread_start(&thread, function, argument)))
        return false;
    pthread_setname_np(thread, "tenure-control");
    pthread_detach(thread);
    return true;
}

static void *serve(void *place) {
    orders_serve(*(int *)place - 1);
    close_socket(place);
    return NULL;
}

/* Returns where the connection is kept, or NULL. One too many, or another user's, is closed. */
static int *admit(int listener, bool *stuck) {
    lock_acquire(&sockets_lock);
    int link = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    *stuck = link < 0;
    size_t place = 1;
    while (place < COUNT_OF(sockets_plus_one) && sockets_plus_one[place])
        place++;
    pid_t process;
    bool admitted =
        !*stuck && place < COUNT_OF(sockets_plus_one) && peer_is_own_user(link, &process);
    if (admitted)
        sockets_plus_one[place] = link + 1;
    else if (!*stuck)
        close(link);
    lock_release(&sockets_lock);
    return admitted ? &sockets_plus_one[place] : NULL;
}

static bool is_the_listener(int descriptor) {
    struct sockaddr_un own, found;
    socklen_t length = sizeof found;
    return getsockname(descriptor, (struct sockaddr *)&found, &length) == 0 &&
           length == neighbours_own_address(&own) && memcmp(&own, &found, length) == 0;
}

/* It ends if the program closes descriptors that are not its own, and may reuse their numbers. */
static void *listen_for_orders(void *unused) {
    struct pollfd news = {.fd = sockets_plus_one[0] - 1, .events = POLLIN};
    while (poll(&news, 1, -1), is_the_listener(news.fd)) {
        bool stuck;
        int *place = admit(news.fd, &stuck);
        if (place && !start_thread(serve, place))
            close_socket(place);
        if (stuck)
            poll(NULL, 0, RETRY_MILLISECONDS);
    }
    lock_acquire(&sockets_lock);
    sockets_plus_one[0] = 0;
    lock_release(&sockets_lock);
    return unused;
}

static bool open_listener(void) {
    struct sockaddr_un address;
    socklen_t length = neighbours_own_address(&address);
    lock_acquire(&sockets_lock);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    sockets_plus_one[0] = listener + 1;
    lock_release(&sockets_lock);
    return listener >= 0 && bind(listener, (struct sockaddr *)&address, length) == 0 &&
           listen(listener, SOMAXCONN) == 0;
}

/* The exit handler is registered after the driver's, and so runs before it. */
void control_start_if_due(void) {
    if (!gpu_is_in_use || !driver_is_ready() || option_value(OPTION_CONTROL) != CONTROL_ON ||
        atomic_exchange(&started, true))
        return;
    option_fix(OPTION_CONTROL, CONTROL_ON);
    if (!atexit(orders_stop) && start_thread(upkeep_run, NULL) && open_listener() &&
        start_thread(listen_for_orders, NULL))
        return;
    (void)fprintf(stderr, "tenure: process %d cannot be seen or paused: %m\n", getpid());
    if (sockets_plus_one[0])
        close_socket(&sockets_plus_one[0]);
}

static void note_source(const struct account *account) {
    if (account->kind == TENURE_DEVICE)
        counts_note_device(account->device);
    if (account->kind != TENURE_HOST)
        gpu_is_in_use = true;
    control_start_if_due();
}

AT_LOAD(watch_for_a_gpu) {
    source_was_added = note_source;
    pthread_atfork(NULL, NULL, after_fork_in_child);
}
