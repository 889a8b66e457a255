#include "base/peer.h"

#include <sys/socket.h>
#include <unistd.h>

bool peer_is_own_user(int socket, pid_t *process) {
    struct ucred peer = {0};
    socklen_t length = sizeof peer;
    bool known = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0;
    *process = peer.pid;
    return known && peer.uid == geteuid();
}
