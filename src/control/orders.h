/* What the control socket is asked, and answers: see docs/sharing-a-card.md. An order is a line of
 * text, and its answer a line of JSON. */
#ifndef TENURE_CONTROL_ORDERS_H
#define TENURE_CONTROL_ORDERS_H

#include <stdbool.h>

/* Carries out the orders of one connection, until that ends. */
void orders_serve(int link);

/* The driver is torn down as the process exits, so Tenure's own threads make their calls to it
 * between these two. The first fails once the exit has begun. */
bool orders_begin_work(void);
void orders_end_work(void);

/* Lets no more such work begin, and waits a while for what has. */
void orders_stop(void);

#endif
