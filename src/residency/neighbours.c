#include "residency/neighbours.h"

#include "base/options.h"
#include "base/peer.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* A lender takes up to a second to find that it is idle, and then has to wait for its device. */
enum { PATIENCE_MILLISECONDS = 3000, MOST_NEIGHBOURS = 256, NAME_BYTES = 64 };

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

static bool has_given(int link) {
    static const char start[] = "{\"released_bytes\":";
    char answer[NAME_BYTES] = "";
    return recv(link, answer, sizeof answer - 1, 0) > 0 &&
           strncmp(answer, start, strlen(start)) == 0 && answer[strlen(start)] != '0';
}

bool neighbours_borrow(int device) {
    if (!neighbours_share_cards())
        return false;
    char order[NAME_BYTES];
    (void)snprintf(order, sizeof order, "lend %s\n", neighbours_name_card(device).text);
    struct pollfd links[MOST_NEIGHBOURS];
    size_t count = ask_all(order, links);
    bool given = false;
    for (uint64_t end = clock_milliseconds() + PATIENCE_MILLISECONDS; count;) {
        int left = (int)excess(end, clock_milliseconds());
        bool over = !left || (poll(links, count, left) < 0 && errno != EINTR);
        for (size_t i = count; i--;) {
            if (!over && !links[i].revents)
                continue;
            given |= has_given(links[i].fd);
            close(links[i].fd);
            links[i] = links[--count];
        }
    }
    return given;
}
