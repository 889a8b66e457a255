#include "share/export.h"

#include "base/thread.h"
#include "driver/gate.h"
#include "pool/lane.h"
#include "pool/region.h"
#include "residency/marks.h"
#include "reuse/loan.h"
#include "share/shared.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

struct hold {
    struct loan *loan; /* NULL if it is unused */
    uintptr_t first_page, start, end;
    size_t next_spare;
};

static tenure_status check_exportable(const struct range *range, const struct block *block) {
    const void *address = (void *)block_address(block);
    tenure_kind kind = range->account->kind;
    if (kind == TENURE_SHARED)
        return TENURE_OK;
    if (kind != TENURE_DEVICE)
        return fail(TENURE_UNSUPPORTED,
                    "cannot export %p: it is %s memory. Allocate TENURE_SHARED or TENURE_DEVICE",
                    address, kind_name(kind));
    if (block->in_heap)
        return fail(TENURE_UNSUPPORTED,
                    "cannot export a block of the in-kernel heap. Copy it to one of the host's");
    if (range->adopted || range->imported)
        return fail(TENURE_UNSUPPORTED,
                    "cannot export %p: it is %s. Copy it to a block of Tenure's", address,
                    range->imported ? "an import itself" : "adopted, or its context has died");
    const struct backing *backing = lane_of(block)->pool->backing;
    if (backing->pages && !backing->exportable)
        return fail(
            TENURE_UNSUPPORTED,
            "cannot export %p: device %d cannot share its pages. Allocate with TENURE_CLASSIC",
            address, backing->device);
    return driver_start();
}

static bool lies_in(const struct block *block, uintptr_t address, size_t bytes) {
    return bytes && bytes <= excess(block_address(block) + block_bytes(block), address);
}

tenure_status export_block(uintptr_t address, size_t bytes, struct token *token) {
    PUT_OFF_CANCELLING();
    tenure_address_info info = ledger_query(address);
    if (info.state != TENURE_ADDRESS_LIVE)
        return ledger_refuse("export", address, ANY_GENERATION);
    tenure_status status = ledger_check_extent("export", address, bytes, &info);
    if (status)
        return status;
    struct range *range;
    struct block *block = ledger_lock_block(address, &range);
    if (!block)
        return ledger_refuse("export", address, ANY_GENERATION);
    if (!(status = check_exportable(range, block))) {
        block->exported = true;
        *token = (struct token){.address = address, .bytes = bytes, .generation = info.generation};
    }
    lock_release(&range->account->lock);
    return status;
}

static tenure_status refuse_as_stale(void) {
    return fail(TENURE_STALE_TOKEN,
                "the token is stale: its block has been freed. Keep it until the import is done");
}

static struct hold *spare_hold(struct holds *holds) {
    if (!holds->spare) {
        size_t count = 2 * holds->count + 1;
        struct hold *items = realloc(holds->items, count * sizeof *items);
        if (!items)
            return NULL;
        for (; holds->count < count; holds->spare = ++holds->count)
            items[holds->count] = (struct hold){.next_spare = holds->spare};
        holds->items = items;
    }
    return &holds->items[holds->spare - 1];
}

static struct hold *hold_at(const struct holds *holds, uint64_t place) {
    return place < holds->count && holds->items[place].loan ? &holds->items[place] : NULL;
}

static void close_hold(struct holds *holds, struct hold *hold) {
    loan_close(hold->loan);
    holds->open--;
    *hold = (struct hold){.next_spare = holds->spare};
    holds->spare = (size_t)(hold - holds->items) + 1;
}

static tenure_status describe_slab(struct lent_piece slab, struct answer *answer) {
    struct context_scope scope;
    if (!context_enter(slab.context, &scope))
        return refuse_as_stale();
    CUresult result = cuda.slab_export(&answer->slab, slab.start);
    context_leave(&scope);
    answer->form = FORM_SLAB;
    return driver_check(result, "cuIpcGetMemHandle");
}

static tenure_status describe(struct hold *hold, int device, struct answer *answer) {
    struct lent_piece first;
    struct lent_piece last;
    if (!loan_piece(hold->loan, hold->start, &first) ||
        !loan_piece(hold->loan, hold->end - 1, &last))
        return refuse_as_stale();
    hold->first_page = first.start;
    answer->form = FORM_PAGES;
    answer->offset = hold->start - first.start;
    answer->bytes = last.start + last.bytes - first.start;
    answer->first = first.start;
    answer->era = atomic_load(&region_era);
    tenure_status status = device_uuid(device, &answer->device);
    return status || !first.context ? status : describe_slab(first, answer);
}

/* The account's lock is held. */
static tenure_status lend_file(struct range *range, uintptr_t address, struct answer *answer,
                               int *descriptor) {
    const struct shared_file *file = shared_file_of(range);
    answer->form = FORM_SHARED_FILE;
    answer->offset = file->offset + (address - file->address);
    *descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
    return *descriptor < 0 ? fail_system("pass on shared memory in the exporting process")
                           : TENURE_OK;
}

static tenure_status open_token(struct holds *holds, struct token token, struct answer *answer,
                                int *descriptor) {
    struct hold *hold = spare_hold(holds);
    if (!hold)
        return fail_bookkeeping();
    struct range *range;
    struct block *block = ledger_lock_block(token.address, &range);
    if (!block)
        return refuse_as_stale();
    struct account *account = range->account;
    tenure_status status = TENURE_OK;
    if (!block->exported || block_generation(block) != token.generation ||
        !lies_in(block, token.address, token.bytes))
        status = refuse_as_stale();
    else if (account->kind == TENURE_SHARED)
        status = lend_file(range, token.address, answer, descriptor);
    else if (!(hold->loan = loan_open(block)))
        status = fail_bookkeeping();
    lock_release(&account->lock);
    if (!hold->loan)
        return status;

    holds->spare = hold->next_spare;
    holds->open++;
    hold->start = token.address;
    hold->end = token.address + token.bytes;
    answer->hold = (uint64_t)(hold - holds->items);
    gate_enter();
    marks_anchor(token.address, token.bytes);
    gate_leave();
    if ((status = describe(hold, account->device, answer)))
        close_hold(holds, hold);
    return status;
}

static tenure_status fetch_page(const struct hold *hold, uint64_t offset, struct answer *answer,
                                int *descriptor) {
    struct lent_piece page;
    if (!hold || offset >= hold->end - hold->first_page ||
        !loan_piece(hold->loan, larger(hold->first_page + offset, hold->start), &page) ||
        page.context)
        return fail(TENURE_INVALID_ARGUMENT, "the exporter has no such page open");
    answer->bytes = page.bytes;
    CUstreamCaptureMode mode = driver_relax();
    CUresult result =
        cuda.page_export(descriptor, page.handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    driver_unrelax(mode);
    if (result)
        *descriptor = NO_DESCRIPTOR;
    return driver_check(result, "cuMemExportToShareableHandle");
}

bool export_answer(struct holds *holds, const struct question *question, struct answer *answer,
                   int *descriptor) {
    *descriptor = NO_DESCRIPTOR;
    struct hold *hold = hold_at(holds, question->hold);
    if (question->verb == VERB_CLOSE) {
        if (hold)
            close_hold(holds, hold);
        return false;
    }
    *answer = (struct answer){0};
    answer->status = question->verb == VERB_OPEN
                         ? open_token(holds, question->token, answer, descriptor)
                         : fetch_page(hold, question->offset, answer, descriptor);
    if (answer->status)
        (void)snprintf(answer->message, sizeof answer->message, "%.255s", error_message());
    return true;
}

void export_close_all(struct holds *holds) {
    for (size_t place = 0; place < holds->count; place++)
        if (holds->items[place].loan)
            loan_close(holds->items[place].loan);
    free(holds->items);
}
