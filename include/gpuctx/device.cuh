/* What kernels call: publishing a result, raising an error, and finding the last block.
 * Under NVRTC include this header alone: it needs only our include path. */
#ifndef GPUCTX_DEVICE_CUH
#define GPUCTX_DEVICE_CUH

/* NVRTC has no standard headers. A JIT's own prelude may define these names, in its own way, so
 * they are lent to our headers as macros and leave no trace. */
#ifdef __CUDACC_RTC__
#define GPUCTX_WITHOUT_STANDARD_HEADERS_
#ifndef int32_t
#define int32_t int
#define GPUCTX_LENT_INT32_T_
#endif
#ifndef uint32_t
#define uint32_t unsigned
#define GPUCTX_LENT_UINT32_T_
#endif
#ifndef uint64_t
#define uint64_t unsigned long long
#define GPUCTX_LENT_UINT64_T_
#endif
#else
#include <string.h>
#include <type_traits>
#endif

#include <gpuctx/op.h>
#include <gpuctx/result.h>
#include <gpuctx/table.cuh>

#if defined(__clang__) && !defined(__NVCC__)
#define GPUCTX_HAS_TRIVIAL_DESTRUCTOR_ __is_trivially_destructible
#else
#define GPUCTX_HAS_TRIVIAL_DESTRUCTOR_ __has_trivial_destructor
#endif

/* Sends `value` to the host's gpuctx_result_wait. One thread of the kernel calls it, once. It
 * orders nothing else: the kernel's other writes may land after the host has the value. */
template <typename T>
__device__ inline void gpuctx_kernel_publish(gpuctx_result result, const T &value)
{
    static_assert(sizeof(T) <= GPUCTX_MAX_RESULT_BYTES, "a result holds at most 16 bytes");
    /* The second kind has __half2, whose copy constructor is written out. */
    static_assert(__is_trivially_copyable(T) ||
                      (__is_standard_layout(T) && GPUCTX_HAS_TRIVIAL_DESTRUCTOR_(T)),
                  "a result is copied byte by byte");

    /* Under option `debug` the tag's top bit asks for a count, in the slot's last word. */
    if (result.tag >> 31) {
        atomicAdd(reinterpret_cast<unsigned *>(result.slot + 7), 1U);
        __threadfence_system();
    }

    uint32_t parts[4] = {0, 0, 0, 0};
    memcpy(parts, static_cast<const void *>(&value), sizeof(T));

    /* Each word carries the tag, so they may arrive in any order and need no fence. */
    const uint64_t tag = static_cast<uint64_t>(result.tag) << 32;
    for (int word = 0; word < 4; word += 2)
        asm volatile("st.volatile.v2.u64 [%0], {%1, %2};" ::"l"(result.slot + word),
                     "l"(tag | parts[word]), "l"(tag | parts[word + 1])
                     : "memory");
}

namespace gpuctx_detail
{

__device__ inline void write_error(gpuctx_error_slot *slot, int code, const char *message)
{
    volatile gpuctx_error_slot *visible = slot;

    if (visible->state != 0)
        return;
    /* Of device scope: few systems have atomics between a GPU and host memory. */
    if (atomicCAS(&slot->state, 0U, 1U) != 0)
        return;

    int length = 0;
    for (; message && message[length] && length < GPUCTX_MAX_ERROR_MESSAGE; length++)
        visible->message[length] = message[length];
    visible->message[length] = '\0';
    visible->code = code;
    __threadfence_system();
    visible->state = 2;
    __threadfence_system();
}

/* Names the slot and what it holds. Each time that the library empties a slot, it leaves a new
 * 31-bit number in `code`. That comes through the cache, so a running kernel may be behind. */
__device__ inline uint32_t round_of(const gpuctx_error_slot *slot)
{
    unsigned long long state_and_code;
    asm volatile("ld.ca.u64 %0, [%1];" : "=l"(state_and_code) : "l"(slot));
    if (static_cast<uint32_t>(state_and_code) == 0)
        return static_cast<uint32_t>(state_and_code >> 32);
    return 1U << 31 | static_cast<uint32_t>(reinterpret_cast<uint64_t>(slot) / sizeof *slot);
}

/* The slot is host memory, where threads take turns at about 1 us each. So one thread goes there,
 * and tells the others through a gate in device memory. A gate holds the slot's round, the tick in
 * which that thread set out, and whether it is back. Since the round may be an old one, a gate is
 * good for one tick only. */
__device__ inline void write_error_once(gpuctx_error_slot *slot, int code, const char *message)
{
    enum { gate_count = 32, tick_shift = 16, is_back = 1, most_looks = 4096 };
    static unsigned long long gates[2][gate_count];

    const uint32_t round = round_of(slot);
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    const uint32_t tick = static_cast<uint32_t>(now >> tick_shift) << 1;
    const unsigned long long mine = static_cast<unsigned long long>(round) << 32 | tick;
    unsigned long long *gate = &gates[round >> 31][round % gate_count];

    for (int look = 0; round && look < most_looks; look++) {
        const unsigned long long seen = *static_cast<volatile unsigned long long *>(gate);
        const bool holds = seen >> 32 == round && static_cast<int32_t>(seen - mine) >= 0;
        if (holds && seen & is_back)
            return;
        if (!holds && atomicCAS(gate, seen, mine) == seen)
            break;
    }
    write_error(slot, code, message);
    atomicCAS(gate, mine, mine | is_back);
}

} // namespace gpuctx_detail

/* Raises an error in a slot from gpuctx_errors; the kernel runs on. Any number of threads may call
 * it, and the first error stays. A longer message is cut. Raise before publishing, so that the wait
 * for that result is the call that reports it. */
__device__ inline void gpuctx_kernel_raise(gpuctx_error_slot *slot, int code, const char *message)
{
    unsigned lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    const unsigned lanes = __activemask();
    const int first = __ffs(static_cast<int>(lanes)) - 1;
    const unsigned long long address = reinterpret_cast<unsigned long long>(slot);

    if (__shfl_sync(lanes, address, first) != address || static_cast<int>(lane) == first)
        gpuctx_detail::write_error_once(slot, code, message);
    __syncwarp(lanes);
}

/* True in every thread of the last of `blocks` blocks to arrive, which then sees all that the
 * others wrote before their call (but not through __ldg or a const __restrict__ pointer). Every
 * thread of those blocks calls it, as with __syncthreads. `ticket` starts at zero, as those from
 * gpuctx_tickets do, and is left at zero. */
__device__ inline bool gpuctx_last_block(unsigned *ticket, unsigned blocks)
{
    bool last = false;

    __syncthreads();
    if (threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0) {
        __threadfence();
        last = atomicInc(ticket, blocks - 1) == blocks - 1;
        if (last)
            __threadfence();
    }
    return __syncthreads_or(last);
}

/* The same for all the blocks of the grid. */
__device__ inline bool gpuctx_last_block(unsigned *ticket)
{
    return gpuctx_last_block(ticket, gridDim.x * gridDim.y * gridDim.z);
}

#ifdef GPUCTX_LENT_INT32_T_
#undef int32_t
#endif
#ifdef GPUCTX_LENT_UINT32_T_
#undef uint32_t
#endif
#ifdef GPUCTX_LENT_UINT64_T_
#undef uint64_t
#endif

#endif
