/* libnd4j reports a failure by throwing. */
#ifndef LIBND4J_CHECK_HPP
#define LIBND4J_CHECK_HPP

#include <gpuctx/library.h>

#include <stdexcept>

namespace sd
{

inline void check(gpuctx_status status)
{
    if (status != GPUCTX_OK)
        throw std::runtime_error(gpuctx_last_error());
}

} // namespace sd

#endif
