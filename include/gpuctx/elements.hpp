/* For the other C++ headers: what a type must be to lie in device memory, and how much it takes. */
#ifndef GPUCTX_ELEMENTS_HPP
#define GPUCTX_ELEMENTS_HPP

#include <gpuctx/error.hpp>

#include <type_traits>

namespace gpuctxx::detail
{

constexpr size_t block_alignment = 512;

template <typename T> size_t bytes_of(size_t count)
{
    /* Not is_trivially_copyable, which CUDA's own __half2 fails. */
    static_assert(std::is_trivially_destructible_v<T> && !std::is_polymorphic_v<T>,
                  "values are copied byte by byte, and never destroyed");
    static_assert(alignof(T) <= 256, "scratch is only 256-byte aligned");

    size_t bytes = 0;
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer */
    constexpr size_t each = sizeof(T);
    if (__builtin_mul_overflow(count, each, &bytes))
        throw_last(gpuctx_fail(GPUCTX_ERR_INVALID, 0,
                               "%zu elements of %zu bytes overflow size_t; is the count negative?",
                               count, each));
    return bytes;
}

} // namespace gpuctxx::detail

#endif
