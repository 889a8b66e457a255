#include "residency/neighbours.h"

#include "backing/backing.h"
#include "base/options.h"
#include "base/peer.h"
#include "base/thread.h"
#include "residency/lodge.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* An offer comes at once, unless the process is stopped. A lender takes up to a second to find that
 * it is at rest, and then has to wait for its device. */
enum { OFFER_MILLISECONDS = 500, LOAN_MILLISECONDS = 3000 };

/* For the gaps between blocks, and for the margin of a process that spills. */
#define ROOM_TO_SPARE (2 * GIB)

enum { MOST_NEIGHBOURS = 256, NAME_BYTES = 64, ANSWER_BYTES = 256 };

static _Atomic uint64_t own_number;

static socklen_t address_for(const char *name, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, NAME_BYTES, "%s", name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                       smaller((size_t)length, NAME_BYTES - 1));
}

/* Processes of different PID namespaces can share the sockets, so the name has a random part. */
socklen_t neighbours_own_address(struct sockaddr_un *address) {
    uint64_t number = 0;
    if (!atomic_load(&own_number) && getrandom(&number, sizeof number, 0) == sizeof number)
        atomic_compare_exchange_strong(&own_number, &(uint64_t){0}, number);
    char name[NAME_BYTES];
    (void)snprintf(name, sizeof name, "tenure-control/%u/%d.%llx", geteuid(), getpid(),
                   (unsigned long long)atomic_load(&own_number));
    return address_for(name, address);
}

/* Each process has simulated cards of its own, unless it has been told otherwise. */
bool neighbours_share_cards(void) {
    uint64_t choice = option_value(OPTION_LEND);
    return choice == LEND_AUTO ? option_value(OPTION_DRIVER) == DRIVER_CUDA : choice == LEND_ON;
}

struct card_name neighbours_name_card(int device) {
    struct card_name name = {""};
    CUuuid uuid;
    if (device_uuid(device, &uuid) == TENURE_OK)
        for (size_t i = 0; i < sizeof uuid.bytes; i++)
            (void)snprintf(name.text + 2 * i, 3, "%02x", (unsigned char)uuid.bytes[i]);
    return name;
}

/* Returns the socket, or -1. Anyone can take such a name, so its holder is checked. */
static int ask(const char *name, const char *order) {
    struct sockaddr_un address, own;
    socklen_t length = address_for(name, &address);
    if (length == neighbours_own_address(&own) && memcmp(&address, &own, length) == 0)
        return -1;
    int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    pid_t process;
    if (link < 0 ||
        (connect(link, (struct sockaddr *)&address, length) == 0 &&
         peer_is_own_user(link, &process) && send(link, order, strlen(order), MSG_NOSIGNAL) > 0))
        return link;
    close(link);
    return -1;
}

/* A socket's connections are listed under its name too, but only it has the flag of a listener. */
static size_t ask_all(const char *order, struct pollfd links[MOST_NEIGHBOURS]) {
    FILE *sockets = fopen("/proc/net/unix", "re");
    if (!sockets)
        return 0;
    char start[NAME_BYTES], line[512];
    (void)snprintf(start, sizeof start, "@tenure-control/%u/", geteuid());
    size_t count = 0;
    while (count < MOST_NEIGHBOURS && fgets(line, sizeof line, sockets)) {
        char *name = strstr(line, " 00010000 ") ? strstr(line, start) : NULL;
        if (!name)
            continue;
        name[strcspn(name, "\n")] = 0;
        links[count] = (struct pollfd){.fd = ask(name + 1, order), .events = POLLIN};
        count += links[count].fd >= 0;
    }
    (void)fclose(sockets);
    return count;
}

struct answers {
    uint64_t bytes;      /* their sum */
    uint64_t host_lacks; /* the least that stopped a lender, or zero */
};

static void add_answer(struct answers *all, struct answers more) {
    all->bytes += more.bytes;
    if (more.host_lacks && (!all->host_lacks || more.host_lacks < all->host_lacks))
        all->host_lacks = more.host_lacks;
}

static uint64_t number_after(const char *answer, const char *key) {
    const char *found = strstr(answer, key);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

/* Zeros if the answer has not come. */
static struct answers hear(int link) {
    char answer[ANSWER_BYTES] = "";
    (void)recv(link, answer, sizeof answer - 1, 0);
    return (struct answers){number_after(answer, "\"bytes\":"),
                            lodge_host_lacks(number_after(answer, "\"host_wanted\":"))};
}

/* Only the links whose answer is not zero stay open, and in the list. */
static struct answers hear_all(struct pollfd *links, size_t *count, uint64_t milliseconds) {
    struct answers answers = {0};
    size_t waiting = *count; /* those come first */
    for (uint64_t end = clock_milliseconds() + milliseconds; waiting;) {
        int left = (int)excess(end, clock_milliseconds());
        bool over = !left || (poll(links, waiting, left) < 0 && errno != EINTR);
        for (size_t i = waiting; i--;) {
            struct pollfd link = links[i];
            if (!over && !link.revents)
                continue;
            struct answers answer = hear(link.fd);
            add_answer(&answers, answer);
            links[i] = links[--waiting];
            links[waiting] = answer.bytes ? link : links[--*count];
            if (!answer.bytes)
                close(link.fd);
        }
    }
    return answers;
}

/* Without a context that cannot be read. */
static size_t free_bytes_or(int device, size_t guess) {
    struct context *context = context_in_use(device);
    return context ? device_free_bytes(context) : guess;
}

/* A lender that has to copy its pages gives them a part at a time. Returns what the host lacked. */
static uint64_t take_loans(int device, const struct card_name *card, size_t needed,
                           uint64_t offered, struct pollfd *links, size_t *count) {
    char order[NAME_BYTES];
    int length = snprintf(order, sizeof order, "lend %s\n", card->text);
    struct answers lent = {0};
    do {
        for (size_t i = 0; i < *count; i++)
            (void)send(links[i].fd, order, (size_t)length, MSG_NOSIGNAL);
        add_answer(&lent, hear_all(links, count, LOAN_MILLISECONDS));
    } while (*count && lent.bytes < offered &&
             free_bytes_or(device, lent.bytes) < needed + ROOM_TO_SPARE);
    return lent.host_lacks;
}

static bool borrow_once(int device, size_t needed, enum borrower borrower, uint64_t *host_lacks) {
    struct card_name card = neighbours_name_card(device);
    char order[NAME_BYTES];
    (void)snprintf(order, sizeof order, "offer %s\n", card.text);
    struct pollfd links[MOST_NEIGHBOURS];
    size_t count = ask_all(order, links);
    bool any = count;
    uint64_t offered = hear_all(links, &count, OFFER_MILLISECONDS).bytes;
    /* What is free is read after the offers, since another borrower may be turning those into it.
     */
    if (count && excess(needed, free_bytes_or(device, needed)) <= offered) {
        if (borrower == BORROWER_WORKS)
            lodge_make_way(needed);
        *host_lacks = take_loans(device, &card, needed, offered, links, &count);
    }
    while (count)
        close(links[--count].fd);
    return any;
}

bool neighbours_borrow(int device, size_t needed, enum borrower borrower) {
    if (!neighbours_share_cards())
        return false;
    PUT_OFF_CANCELLING();
    uint64_t host_lacks = 0;
    bool any = borrow_once(device, needed, borrower, &host_lacks);
    if (host_lacks && free_bytes_or(device, needed) < needed && lodge_give_way(host_lacks))
        borrow_once(device, needed, borrower, &host_lacks);
    return any;
}
