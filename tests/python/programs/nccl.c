/* The calls of NCCL that `tenure check-gpus` makes, on the CPU driver, whose device memory the host
 * can touch. The macro ERROR is added to one word of each sum. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { MOST_RANKS = 64, INVALID_ARGUMENT = 4, UINT32 = 3 };

struct rank {
    const uint32_t *addend, *sent;
    uint32_t *sum, *received;
    int sends_to, receives_from;
};

static struct rank ranks[MOST_RANKS];
static int rank_count;
static size_t word_count;

const char *ncclGetErrorString(int result) {
    return result ? "invalid argument" : "no error";
}

int ncclCommInitAll(struct rank **made, int count, const int *devices) {
    for (rank_count = 0; rank_count < count; rank_count++)
        made[rank_count] = &ranks[rank_count];
    return devices ? INVALID_ARGUMENT : 0;
}

int ncclCommDestroy(struct rank *rank) {
    return rank ? 0 : INVALID_ARGUMENT;
}

static int note(size_t count, int type, const void *stream) {
    word_count = count;
    return type == UINT32 && !stream ? 0 : INVALID_ARGUMENT;
}

int ncclAllReduce(const void *addend, void *sum, size_t count, int type, int operation,
                  struct rank *rank, void *stream) {
    rank->addend = addend;
    rank->sum = sum;
    return operation ? INVALID_ARGUMENT : note(count, type, stream);
}

int ncclSend(const void *words, size_t count, int type, int peer, struct rank *rank, void *stream) {
    rank->sent = words;
    rank->sends_to = peer;
    return note(count, type, stream);
}

int ncclRecv(void *words, size_t count, int type, int peer, struct rank *rank, void *stream) {
    rank->received = words;
    rank->receives_from = peer;
    return note(count, type, stream);
}

int ncclGroupStart(void) {
    memset(ranks, 0, sizeof ranks);
    return 0;
}

int ncclGroupEnd(void) {
    for (struct rank *rank = ranks; rank < ranks + rank_count; rank++) {
        const struct rank *sender = &ranks[rank->receives_from];
        if (rank->received && &ranks[sender->sends_to] != rank)
            return INVALID_ARGUMENT;
        if (rank->received)
            memcpy(rank->received, sender->sent, word_count * sizeof(uint32_t));
        for (size_t i = 0; rank->sum && i < word_count; i++) {
            rank->sum[i] = i == 1 ? ERROR : 0;
            for (int other = 0; other < rank_count; other++)
                rank->sum[i] += ranks[other].addend[i];
        }
    }
    return 0;
}
