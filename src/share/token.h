/* A token: some bytes of one block of one process, as text. It grants nothing by itself, since the
 * exporter checks who asks and whether the block still lives. */
#ifndef TENURE_SHARE_TOKEN_H
#define TENURE_SHARE_TOKEN_H

#include "base/error.h"

struct token {
    uint64_t server; /* names the exporter's socket */
    uint64_t address, bytes;
    uint64_t generation;
};

/* The text, with zeros after it, also serves as a legacy IPC handle. Those of the driver's never
 * start with the mark. */
#define TOKEN_MARK "tenure"
#define TOKEN_TEXT_BYTES 64

void token_write(char text[TOKEN_TEXT_BYTES], struct token token);

/* Spaces and line ends around it do not matter. */
tenure_status token_read(const char *text, struct token *token);

#endif
