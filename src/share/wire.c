#include "share/wire.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A lost answer ends the connection, and a lost close keeps the exporter's block from reuse. So a
 * shortage of the system's buffers is waited out, for up to a second. */
enum { SHORTAGE_TRIES = 50, SHORTAGE_MILLISECONDS = 20 };

union envelope {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

socklen_t wire_address(uint64_t server, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length =
        snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "tenure/%016" PRIx64, server);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

bool wire_send(int socket, const void *message, size_t bytes, int descriptor) {
    union envelope envelope = {.bytes = {0}};
    struct iovec text = {(void *)message, bytes};
    struct msghdr letter = {.msg_iov = &text, .msg_iovlen = 1};
    if (descriptor != NO_DESCRIPTOR) {
        letter.msg_control = &envelope;
        letter.msg_controllen = sizeof envelope;
        envelope.header.cmsg_len = CMSG_LEN(sizeof descriptor);
        envelope.header.cmsg_level = SOL_SOCKET;
        envelope.header.cmsg_type = SCM_RIGHTS;
        memcpy(envelope.bytes + CMSG_LEN(0), &descriptor, sizeof descriptor);
    }
    ssize_t sent;
    for (int tries = 0; (sent = sendmsg(socket, &letter, MSG_NOSIGNAL)) < 0;) {
        if ((errno == ENOBUFS || errno == ENOMEM) && ++tries < SHORTAGE_TRIES)
            poll(NULL, 0, SHORTAGE_MILLISECONDS);
        else if (errno != EINTR)
            break;
    }
    return sent == (ssize_t)bytes;
}

bool wire_receive(int socket, void *message, size_t bytes, int *descriptor) {
    union envelope envelope = {.bytes = {0}};
    struct iovec text = {message, bytes};
    /* This length leaves room for one descriptor and no more. */
    struct msghdr letter = {.msg_iov = &text,
                            .msg_iovlen = 1,
                            .msg_control = &envelope,
                            .msg_controllen = descriptor ? CMSG_LEN(sizeof(int)) : 0};
    ssize_t received;
    do {
        errno = 0;
        received = recvmsg(socket, &letter, MSG_CMSG_CLOEXEC);
    } while (received < 0 && errno == EINTR);

    int arrived = NO_DESCRIPTOR;
    if (received >= 0 && letter.msg_controllen >= CMSG_LEN(sizeof(int)) &&
        envelope.header.cmsg_type == SCM_RIGHTS)
        memcpy(&arrived, envelope.bytes + CMSG_LEN(0), sizeof arrived);
    bool whole = received == (ssize_t)bytes && !(letter.msg_flags & MSG_TRUNC);
    if (!whole && arrived != NO_DESCRIPTOR)
        close(arrived);
    if (descriptor)
        *descriptor = whole ? arrived : NO_DESCRIPTOR;
    return whole;
}
