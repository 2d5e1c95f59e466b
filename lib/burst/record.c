#include "burst/record.h"

#include "base/units.h"

#include <stdio.h>
#include <string.h>

size_t gx_record_bytes(const gpuctx_launch *launch)
{
    size_t bytes = sizeof(gx_record);
    for (size_t i = 0; i < launch->argument_count; i++)
        bytes += sizeof(uint16_t) + launch->arguments[i].bytes;
    return gx_round_up(bytes, sizeof(uint64_t));
}

void gx_record_write(gx_record *record, size_t bytes, const gpuctx_launch *launch)
{
    memset((char *)record + bytes - sizeof(uint64_t), 0, sizeof(uint64_t));
    *record = (gx_record){.bytes = bytes, .launch = *launch};
    record->launch.arguments = NULL;
    char *value = (char *)&record->sizes[launch->argument_count];
    for (size_t i = 0; i < launch->argument_count; i++) {
        record->sizes[i] = (uint16_t)launch->arguments[i].bytes;
        value = mempcpy(value, launch->arguments[i].value, launch->arguments[i].bytes);
    }
}

gpuctx_launch gx_record_read(const gx_record *record, gx_arguments arguments)
{
    gpuctx_launch launch = record->launch;
    const char *value = (const char *)&record->sizes[launch.argument_count];
    for (size_t i = 0; i < launch.argument_count; value += record->sizes[i++])
        arguments[i] = (gpuctx_argument){value, record->sizes[i]};
    launch.arguments = arguments;
    return launch;
}

void gx_describe_launch(const gpuctx_launch *launch, char *text, size_t room)
{
    const char *name = gx_driver.kernel_name(launch);
    if (name)
        (void)snprintf(text, room, "the launch of %s", name);
    else
        (void)snprintf(text, room, "the launch of kernel %p", (void *)gx_kernel_of(launch));
}
