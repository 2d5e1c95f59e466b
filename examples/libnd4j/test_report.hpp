/* What the tests read from gpuctx_report. */
#ifndef LIBND4J_TEST_REPORT_HPP
#define LIBND4J_TEST_REPORT_HPP

#include "support/support.h"

#include <cstdlib>
#include <cstring>

/* The launches and library calls that have gone through a graph, on all devices. */
inline size_t graph_launches()
{
    static const char key[] = "\"graph_launches\":";
    char *report = nullptr;
    size_t total = 0;

    REQUIRE_OK(gpuctx_report(GPUCTX_JSON, &report));
    for (const char *at = std::strstr(report, key); at; at = std::strstr(at + 1, key))
        total += std::strtoull(at + std::strlen(key), nullptr, 10);
    std::free(report);
    return total;
}

#endif
