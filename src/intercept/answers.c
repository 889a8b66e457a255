/* The hooks on questions about addresses. The driver knows Tenure's pages and slabs, so it is asked
 * first, and what it says of those is then replaced by what holds for the block. */
#include "backing/transport.h"
#include "base/map.h"
#include "intercept/alloc.h"
#include "intercept/attach.h"
#include "intercept/counted.h"
#include "intercept/default_pool.h"
#include "order/stream.h"
#include "residency/marks.h"

#include <string.h>

/* An address that the driver knows nothing of. */
#define NOWHERE ((CUdeviceptr)1)

static bool is_block(const struct known *known) {
    return (known->is == IN_A_BLOCK && !known->in_classic_slab) || known->is == IMPORTED;
}

/* The generations of the blocks that have been made synchronous, by address; under counted_lock().
 */
static struct map synchronous;

static bool is_synchronous(const struct known *block) {
    counted_lock();
    const uint64_t *generation = map_find(&synchronous, block->start);
    bool is = generation && *generation == block->generation;
    counted_unlock();
    return is;
}

static CUresult note_synchronous(const struct known *block, bool is) {
    counted_lock();
    uint64_t *generation = map_add(&synchronous, block->start);
    if (generation)
        *generation = is ? block->generation : ANY_GENERATION;
    counted_unlock();
    return generation ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

#define ANSWER(type, answer) (memcpy(value, &(type){answer}, sizeof(type)), true)

static bool answer_for_device(void *value, CUpointer_attribute attribute,
                              const struct known *block) {
    bool ordered = known_is_ordered(block);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return ANSWER(unsigned, !ordered);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return ANSWER(unsigned, CU_MEM_HANDLE_TYPE_NONE);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return ANSWER(uintptr_t,
                      (uintptr_t)(ordered ? default_pool_of(block->account->device) : NULL));
    default:
        return false;
    }
}

/* Whether the attribute is one that differs between a block and the memory around it. A
 * stream-ordered block has no context, and neither has one that has outlived its own. */
static bool answer(void *value, CUpointer_attribute attribute, const struct known *block) {
    bool has_context =
        block->context && !known_is_ordered(block) && !context_was_found_dead(block->context);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(uintptr_t, (uintptr_t)(has_context ? block->context->handle : NULL));
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return ANSWER(unsigned, is_synchronous(block));
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return ANSWER(unsigned long long, block->generation);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER(CUdeviceptr, block->start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER(size_t, block->bytes);
    default:
        return block->account->kind == TENURE_DEVICE && answer_for_device(value, attribute, block);
    }
}

/* The driver calls a spilled page host memory, also one that another process has spilled. */
static bool answer_for_page(void *value, CUpointer_attribute attribute, const struct known *known) {
    if (known->is == THE_DRIVERS || known->is == PASSED_ON || known_is_unused(known) ||
        known->account->kind != TENURE_DEVICE)
        return false;
    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && *(unsigned *)value == CU_MEMORYTYPE_HOST)
        return ANSWER(unsigned, CU_MEMORYTYPE_DEVICE);
    return attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL && is_block(known) &&
           ANSWER(int, known->account->device);
}

/* Whoever asks for such things is about to give the block to another device's driver. */
static void anchor_if(bool condition, const struct known *block) {
    if (condition && block->is == IN_A_BLOCK)
        marks_anchor(block->start, block->bytes);
}

CUresult hook_range_export(range_export_call *pass_on, void *handle, CUdeviceptr address,
                           size_t bytes, CUmemRangeHandleType type, unsigned long long flags) {
    marks_anchor(address, bytes);
    return pass_on(handle, address, bytes, type, flags);
}

CUresult hook_attribute(attribute_call *pass_on, void *value, CUpointer_attribute attribute,
                        CUdeviceptr address) {
    struct known known = known_at(address);
    anchor_if(attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS, &known);
    CUresult result = pass_on(value, attribute, known_is_unused(&known) ? NOWHERE : address);
    if (value && !result)
        answer_for_page(value, attribute, &known);
    if (!value || !is_block(&known))
        return result;
    if (!result)
        answer(value, attribute, &known);
    /* The driver may have no answer for a page where it has one for a block of its own. */
    else if (result == CUDA_ERROR_INVALID_VALUE && answer(value, attribute, &known))
        result = CUDA_SUCCESS;
    return result;
}

CUresult hook_attributes(attributes_call *pass_on, unsigned count, CUpointer_attribute *attributes,
                         void **values, CUdeviceptr address) {
    struct known known = known_at(address);
    CUresult result =
        pass_on(count, attributes, values, known_is_unused(&known) ? NOWHERE : address);
    for (unsigned i = 0; !result && i < count; i++)
        if (values[i] && !answer_for_page(values[i], attributes[i], &known) && is_block(&known))
            answer(values[i], attributes[i], &known);
    return result;
}

/* Mapped pages have no such setting, but a context has one for all of its memory. */
static CUresult make_context_synchronous(struct context *context, CUresult refusal) {
    struct context_scope scope;
    if (!cuda.context_set_flags || !context || !context_enter(context, &scope))
        return refusal;
    unsigned flags;
    CUresult result = cuda.context_flags(&flags);
    if (!result)
        result = cuda.context_set_flags(flags | CU_CTX_SYNC_MEMOPS);
    context_leave(&scope);
    return result;
}

CUresult hook_set_attribute(set_attribute_call *pass_on, const void *value,
                            CUpointer_attribute attribute, CUdeviceptr address) {
    struct known known = known_at(address);
    if (!is_block(&known))
        return pass_on(value, attribute, known_is_unused(&known) ? NOWHERE : address);
    if (!value || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    /* The driver's setting is never switched off, since the block's neighbours may rely on it. */
    bool on = *(const unsigned *)value;
    anchor_if(on, &known);
    CUresult result = on ? pass_on(value, attribute, address) : CUDA_SUCCESS;
    if (result)
        result = make_context_synchronous(known.context, result);
    return result ? result : note_synchronous(&known, on);
}

CUresult hook_address_range(address_range_call *pass_on, CUdeviceptr *start, size_t *bytes,
                            CUdeviceptr address) {
    if (own_slab_call)
        return pass_on(start, bytes, address);
    struct known known = known_at(address);
    CUresult result = pass_on(start, bytes, known_is_unused(&known) ? NOWHERE : address);
    if (!result && is_block(&known) && start)
        *start = known.start;
    if (!result && is_block(&known) && bytes)
        *bytes = known.bytes;
    return result;
}

/* Pinned memory can always be reached from kernels, where addresses are unified. */
CUresult hook_host_flags(host_flags_call *pass_on, unsigned *flags, void *address) {
    struct known known = known_at((uintptr_t)address);
    CUresult result = pass_on(flags, known_is_unused(&known) ? (void *)NOWHERE : address);
    if (!result && known.is == IN_A_BLOCK && known.client)
        *flags = known.client->manner.host_flags | CU_MEMHOSTALLOC_DEVICEMAP;
    return result;
}

/* The driver attaches only whole allocations. Blocks are served only where any stream and the CPU
 * may use managed memory at any time, whatever it is attached to. */
CUresult hook_attach_managed(attach_managed_call *pass_on, CUstream stream, CUdeviceptr block,
                             size_t bytes, unsigned flags) {
    struct known known = known_at(block);
    alloc_stop_serving_managed();
    if (known.is != IN_A_BLOCK || !known.client || known.account->kind != TENURE_MANAGED)
        return pass_on(stream, block, bytes, flags);
    bool valid = known.start == block && (!bytes || bytes == known.bytes) &&
                 (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST ||
                  (flags == CU_MEM_ATTACH_SINGLE && !stream_is_legacy(stream)));
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult hook_advise(advise_call *pass_on, CUdeviceptr address, size_t bytes, CUmem_advise advice,
                     CUdevice device) {
    alloc_stop_serving_managed();
    return pass_on(address, bytes, advice, device);
}

CUresult hook_advise_place(advise_place_call *pass_on, CUdeviceptr address, size_t bytes,
                           CUmem_advise advice, CUmemLocation place) {
    alloc_stop_serving_managed();
    return pass_on(address, bytes, advice, place);
}
