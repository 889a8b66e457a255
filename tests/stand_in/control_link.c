#include "stand_in/control_link.h"

#include "support/harness.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

void share_a_card(const char *size) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), memfd_create("card", 0));
    CHECK(!setenv("TENURE_CPU_CARD", path, 1) && !setenv("TENURE_CPU_MEMORY", size, 1) &&
          !setenv("TENURE_CONTROL", "on", 1) && !setenv("TENURE_LEND", "on", 1));
}

FILE *connect_to(pid_t process) {
    char start[64], line[512];
    snprintf(start, sizeof start, "@tenure-control/%u/%d.", geteuid(), process);
    FILE *sockets = fopen("/proc/net/unix", "r");
    CHECK(sockets);
    const char *name = NULL;
    while (!name && fgets(line, sizeof line, sockets))
        name = strstr(line, start);
    fclose(sockets);
    CHECK(name);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strcspn(name, "\n");
    memcpy(address.sun_path + 1, name + 1, length - 1);
    int link = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(link >= 0);
    CHECK_EQUAL(connect(link, (struct sockaddr *)&address,
                        (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)),
                0);
    return fdopen(link, "r");
}

const char *ask(FILE *link, const char *order) {
    static char answer[4096];
    CHECK(dprintf(fileno(link), "%s\n", order) > 0 && fgets(answer, sizeof answer, link));
    return answer;
}

bool is_paused(FILE *link) {
    return strstr(ask(link, "counts"), "\"state\":\"paused\"");
}
