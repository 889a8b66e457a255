#include "control/orders.h"

#include "base/parse.h"
#include "control/counts.h"
#include "control/lend.h"
#include "residency/lodge.h"
#include "residency/pause.h"
#include "share/mapping.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

enum { ORDER_BYTES = 128, LONGEST_HOLD_MILLISECONDS = 60000, EXIT_WAIT_MILLISECONDS = 10000 };

/* A command that has been stopped between its two orders must not hold the process for ever. */
enum { HELD_MILLISECONDS = 30000 };

static _Atomic unsigned working;
static _Atomic bool exiting;

bool orders_begin_work(void) {
    atomic_fetch_add(&working, 1);
    if (!atomic_load(&exiting))
        return true;
    orders_end_work();
    return false;
}

void orders_end_work(void) {
    atomic_fetch_sub(&working, 1);
}

void orders_stop(void) {
    atomic_store(&exiting, true);
    lodge_stop();
    uint64_t end = clock_milliseconds() + EXIT_WAIT_MILLISECONDS;
    for (unsigned round = 0;
         atomic_load(&working) && driver_is_ready() && clock_milliseconds() < end;)
        back_off(&round);
    pause_set_waker(ANY_CALL); /* for the exit handlers that are left, as no order will come */
}

struct connection {
    int link;
    bool holds; /* the process, by pause_hold() */
    /* From before its pause. */
    bool was_paused;
    enum waker waker;
};

/* An order whose sender has gone, as after a wait for a stopped process, is not carried out. */
static bool receive(const struct connection *connection, char order[ORDER_BYTES]) {
    struct pollfd news = {.fd = connection->link, .events = POLLIN};
    for (size_t length = 0; length < ORDER_BYTES; length++) {
        if (poll(&news, 1, connection->holds ? HELD_MILLISECONDS : -1) != 1 ||
            news.revents & POLLHUP || recv(connection->link, order + length, 1, 0) != 1)
            return false;
        if (order[length] == '\n') {
            order[length] = 0;
            return true;
        }
    }
    return false;
}

static void let_go(struct connection *connection) {
    if (connection->holds)
        pause_let_go();
    connection->holds = false;
}

static size_t trim(void) {
    size_t bytes = mappings_end_kept();
    for (struct account *each = account_first(); each && !pause_is_on(); each = account_next(each))
        bytes += each->kind == TENURE_DEVICE ? lend_all(each) : 0;
    return bytes;
}

/* A closed import costs nothing to give up, and may be all that keeps some pages. */
static size_t lend_from(const char *card_name, size_t (*act)(struct account *)) {
    mappings_end_kept();
    int device = counts_find_device(card_name);
    bool lends = device != NO_DEVICE && neighbours_share_cards() && !pause_is_on();
    return lends ? act(account_at(account_number(TENURE_DEVICE, device))) : 0;
}

static tenure_status undo_pause(const struct connection *connection) {
    if (!connection->was_paused)
        return pause_end();
    pause_set_waker(connection->waker);
    return TENURE_OK;
}

/* What follows the word, or NULL if the order starts otherwise. */
static const char *after(const char *order, const char *word) {
    return strncmp(order, word, strlen(word)) == 0 ? order + strlen(word) : NULL;
}

static tenure_status carry_out(struct connection *connection, const char *order, size_t *bytes) {
    if (connection->holds && strcmp(order, "pause") == 0) {
        connection->holds = false;
        connection->was_paused = pause_is_on();
        connection->waker = pause_waker();
        return pause_held(NO_CALL);
    }
    let_go(connection);
    uint64_t milliseconds;
    tenure_status status = TENURE_OK;
    if (after(order, "hold ") && parse_count(after(order, "hold "), &milliseconds))
        connection->holds =
            !(status = pause_hold(smaller(milliseconds, LONGEST_HOLD_MILLISECONDS)));
    else if (after(order, "lend "))
        *bytes = lend_from(after(order, "lend "), lend);
    else if (after(order, "offer "))
        *bytes = lend_from(after(order, "offer "), lend_at_most);
    else if (strcmp(order, "undo") == 0)
        status = undo_pause(connection);
    else if (strcmp(order, "wake") == 0)
        pause_set_waker(ANY_CALL);
    else if (strcmp(order, "trim") == 0)
        *bytes = trim();
    else if (strcmp(order, "resume") == 0)
        status = pause_end();
    else if (strcmp(order, "release") != 0)
        status = fail(TENURE_INVALID_ARGUMENT, "the order is unknown, or out of turn");
    return status;
}

static _Thread_local struct {
    tenure_status status;
    size_t bytes, host_wanted;
} outcome;

static void print_outcome(FILE *line) {
    (void)fprintf(line, "{\"bytes\":%zu,\"status\":\"%s\",\"cause\":", outcome.bytes,
                  tenure_status_name(outcome.status));
    counts_print_text(line, outcome.status ? error_message() : "");
    if (outcome.host_wanted)
        (void)fprintf(line, ",\"host_wanted\":%zu", outcome.host_wanted);
    (void)fprintf(line, "}\n");
}

static char *answer_to(struct connection *connection, const char *order) {
    if (strcmp(order, "counts") == 0)
        return counts_capture(counts_print_all);
    if (!orders_begin_work())
        return NULL;
    outcome.bytes = 0;
    outcome.status = carry_out(connection, order, &outcome.bytes);
    outcome.host_wanted = lodge_take_want();
    orders_end_work();
    return counts_capture(print_outcome);
}

void orders_serve(int link) {
    struct connection connection = {.link = link};
    char order[ORDER_BYTES];
    for (bool open = true; open && receive(&connection, order);) {
        char *answer = answer_to(&connection, order);
        open =
            answer && send(link, answer, strlen(answer), MSG_NOSIGNAL) == (ssize_t)strlen(answer);
        free(answer);
    }
    let_go(&connection);
}
