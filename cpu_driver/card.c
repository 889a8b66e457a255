#include "card.h"

#include "settings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The byte after the rows' is locked while one changes. */
enum { ROWS = 64, TURN = ROWS };

static int file = -1, own_row;
static uint64_t number;

static int lock_byte(int command, short type, int byte) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    int result;
    while ((result = fcntl(file, command, &lock)) != 0 && errno == EINTR) {
    }
    return result ? -1 : lock.l_type;
}

static off_t place_of(int row, CUdevice device) {
    return ((off_t)row * MAX_DEVICES + device) * (off_t)sizeof(size_t);
}

bool card_join(void) {
    const char *path = getenv("TENURE_CPU_CARD");
    if (!path || !*path)
        return true;
    struct stat facts;
    if ((file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0 || fstat(file, &facts))
        return false;
    number = facts.st_ino;
    lock_byte(F_SETLKW, F_WRLCK, TURN);
    while (own_row < ROWS && lock_byte(F_SETLK, F_WRLCK, own_row) < 0)
        own_row++;
    static const size_t nothing[MAX_DEVICES];
    bool joined = own_row < ROWS && pwrite(file, nothing, sizeof nothing, place_of(own_row, 0)) > 0;
    lock_byte(F_SETLK, F_UNLCK, TURN);
    return joined;
}

size_t card_taken_by_others(CUdevice device) {
    size_t sum = 0, bytes;
    for (int row = 0;
         file >= 0 && pread(file, &bytes, sizeof bytes, place_of(row, device)) == sizeof bytes;
         row++)
        if (bytes && lock_byte(F_GETLK, F_WRLCK, row) == F_WRLCK)
            sum += bytes;
    return sum;
}

bool card_take(CUdevice device, size_t bytes) {
    if (file < 0)
        return true;
    lock_byte(F_SETLKW, F_WRLCK, TURN);
    bool taken = bytes + card_taken_by_others(device) <= settings()->device_bytes &&
                 pwrite(file, &bytes, sizeof bytes, place_of(own_row, device)) == sizeof bytes;
    lock_byte(F_SETLK, F_UNLCK, TURN);
    return taken;
}

uint64_t card_number(void) {
    return number;
}
