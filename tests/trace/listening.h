/* What Tenure prints. */
#ifndef TENURE_TESTS_LISTENING_H
#define TENURE_TESTS_LISTENING_H

/* Keeps all that goes to stderr from now on. A failed check's message does. */
void listen_to_stderr(void);

/* Stops listening, and returns the text. */
const char *heard(void);

#endif
