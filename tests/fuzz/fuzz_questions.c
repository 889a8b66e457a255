/* The messages of an importer that keeps to no protocol, sent to this process's own exporter. */
#include "fuzz/subjects.h"

#include "share/wire.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { HOLDS = 16 };

struct importer {
    int socket;
    /* From the start of a hold's first page to the end of its bytes; zero if it is not open. */
    uint64_t spans[HOLDS];
    size_t open;
};

static void tell(const struct importer *importer, struct question question) {
    CHECK(wire_send(importer->socket, &question, sizeof question, NO_DESCRIPTOR));
}

/* Returns whether a descriptor came with the answer. */
static bool ask(const struct importer *importer, struct question question, struct answer *answer) {
    int descriptor;
    tell(importer, question);
    CHECK(wire_receive(importer->socket, answer, sizeof *answer, &descriptor));
    CHECK(memchr(answer->message, 0, sizeof answer->message));
    CHECK_EQUAL(*answer->message != 0, answer->status != TENURE_OK);
    return descriptor != NO_DESCRIPTOR && close(descriptor) == 0;
}

static uint64_t pick_hold(void) {
    return one_in(8) ? pick_edge(0) : pick(HOLDS >> pick(4));
}

static uint64_t span_of(const struct importer *importer, uint64_t hold) {
    return hold < HOLDS ? importer->spans[hold] : 0;
}

static void open_hold(struct importer *importer) {
    struct question question = {.verb = VERB_OPEN, .token = pick_token()};
    tenure_kind kind = granted_kind(question.token);
    struct answer answer;
    CHECK_EQUAL(ask(importer, question, &answer), kind == TENURE_SHARED);
    CHECK_EQUAL(answer.status, kind ? TENURE_OK : TENURE_STALE_TOKEN);
    if (kind != TENURE_DEVICE)
        return;
    CHECK(answer.hold < HOLDS && !importer->spans[answer.hold]);
    importer->spans[answer.hold] = answer.offset + question.token.bytes;
    importer->open++;
    CHECK(importer->spans[answer.hold] <= answer.bytes);
}

/* An unknown verb is taken for this one. */
static void fetch_page(const struct importer *importer) {
    struct question question = {.verb = one_in(8) ? VERB_CLOSE + 1 + pick(1000) : VERB_FETCH};
    question.hold = pick_hold();
    uint64_t span = span_of(importer, question.hold);
    question.offset = one_in(2) ? pick_edge(0) : span + 1 - pick(4);
    struct answer answer;
    CHECK_EQUAL(ask(importer, question, &answer), question.offset < span);
    CHECK_EQUAL(answer.status, question.offset < span ? TENURE_OK : TENURE_INVALID_ARGUMENT);
}

static void close_hold(struct importer *importer, uint64_t hold) {
    tell(importer, (struct question){.verb = VERB_CLOSE, .hold = hold});
    if (span_of(importer, hold)) {
        importer->spans[hold] = 0;
        importer->open--;
    }
}

/* A message of another length ends the connection. Nothing may be open by then, since the exporter
 * would keep that until this process had ended. */
static void hang_up(struct importer *importer) {
    static const char message[2 * sizeof(struct question)];
    for (uint64_t hold = 0; hold < HOLDS; hold++)
        if (importer->spans[hold])
            close_hold(importer, hold);
    size_t bytes = pick(sizeof message);
    bytes += bytes == sizeof(struct question);
    CHECK(wire_send(importer->socket, message, bytes, one_in(2) ? STDERR_FILENO : NO_DESCRIPTOR));
    struct answer answer;
    CHECK(!wire_receive(importer->socket, &answer, sizeof answer, NULL) && !errno);
    close(importer->socket);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input_begin(data, size);
    struct sockaddr_un address;
    socklen_t length = wire_address(own_server(), &address);
    struct importer importer = {.socket = socket(AF_UNIX, SOCK_SEQPACKET, 0)};
    CHECK(importer.socket >= 0);
    CHECK_EQUAL(connect(importer.socket, (struct sockaddr *)&address, length), 0);
    while (!input_is_over()) {
        uint64_t step = pick(4);
        if (step == 0)
            close_hold(&importer, pick_hold());
        else if (step == 1)
            fetch_page(&importer);
        else if (importer.open < HOLDS - 1)
            open_hold(&importer);
    }
    hang_up(&importer);
    CHECK_OK(tenure_check());
    return 0;
}

TEST(random_questions_reach_only_what_was_exported) {
    run_and_count_descriptors(100, 400);
}
