/* libnd4j's AffinityManager. Option `affinity` chooses a new thread's device. */
#ifndef LIBND4J_AFFINITY_MANAGER_HPP
#define LIBND4J_AFFINITY_MANAGER_HPP

#include "check.hpp"

#include <gpuctx/gpuctx.h>

#include <string>
#include <vector>

namespace sd
{

class AffinityManager
{
  public:
    static int currentDeviceId()
    {
        gpuctx *ctx = nullptr;

        check(gpuctx_current(&ctx));
        return gpuctx_device(ctx);
    }

    static void setCurrentDevice(int device)
    {
        check(gpuctx_set_device(device));
    }

    static int numberOfDevices()
    {
        int count = 0;

        check(gpuctx_device_count(&count));
        return count;
    }

    /* Only before first use. An empty list takes the restriction away. */
    static void setAvailableDevices(const std::vector<int> &devices)
    {
        std::string list;

        for (const int device : devices)
            list += (list.empty() ? "" : ",") + std::to_string(device);
        check(gpuctx_set_option("devices", list.c_str()));
    }
};

} // namespace sd

#endif
