/* Who is at the other end of a Unix socket. */
#ifndef TENURE_BASE_PEER_H
#define TENURE_BASE_PEER_H

#include <stdbool.h>
#include <sys/types.h>

/* Whether that process is this user's. Its id is zero if it has none here. */
bool peer_is_own_user(int socket, pid_t *process);

#endif
