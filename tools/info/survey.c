#include "survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool read_options(survey *found)
{
    bool good = true;
    for (const char *name;
         found->option_count < MOST_OPTIONS && (name = gpuctx_option_name(found->option_count));) {
        gpuctx_option_info *info = &found->options[found->option_count++];
        *info = (gpuctx_option_info){sizeof *info, name, .source = GPUCTX_FROM_ENVIRONMENT};
        if (gpuctx_get_option(name, info) == GPUCTX_OK)
            continue;
        good = false;
        const char *message = gpuctx_last_error(), *cause = strstr(message, ": ");
        gx_text_add(&found->problems, "%s\n", cause ? cause + 2 : message);
    }
    return good;
}

static void explain_no_device(survey *found)
{
    gx_text_add(&found->problems, "no usable GPU: %s\n", gpuctx_last_error());
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !strchr(visible, '\n'))
        gx_text_add(&found->problems, "CUDA_VISIBLE_DEVICES is \"%s\", which may hide GPUs\n",
                    visible);
}

static void read_devices(survey *found)
{
    int count = 0;
    if (gpuctx_device_count(&count) != GPUCTX_OK) {
        explain_no_device(found);
        return;
    }
    for (int device = 0; device < count && device < MOST_DEVICES; device++) {
        gpuctx_device_info *info = &found->devices[device];
        info->struct_size = sizeof *info;
        if (gpuctx_get_device_info(device, info) != GPUCTX_OK) {
            gx_text_add(&found->problems, "device %d: %s\n", device, gpuctx_last_error());
            return;
        }
        found->device_count++;
    }
}

void survey_take(survey *found)
{
    survey_check_spelling(&found->problems);
    bool can_start = read_options(found);
    if (gpuctx_backend(&found->backend) != GPUCTX_OK)
        found->backend = NULL;
    /* Starting the library would overwrite the trace of the user's last run. */
    unsetenv("GPUCTX_TRACE");
    unsetenv("GPUCTX_REPORT");
    if (can_start)
        read_devices(found);
}
