#include "misuse/refused.h"

#include <string.h>

scene s;
static unsigned char remembered[sizeof s];

void remember_scene(void)
{
    memcpy(remembered, &s, sizeof s);
}

void check_refused(const char *file, int line, const char *text, gpuctx_status status)
{
    if (!test_check_status(file, line, text, status, GPUCTX_ERR_INVALID))
        return;
    const char *message = gpuctx_last_error();
    size_t name = strcspn(text, "(");
    if (strncmp(message, text, name) != 0 || message[name] != ':' || strlen(message) < name + 8)
        test_fail(file, line, "%s says \"%s\"", text, message);
    if (memcmp(remembered, (unsigned char *)&s, sizeof s) != 0)
        test_fail(file, line, "%s wrote an output", text);
}

void finish_scene(void)
{
    scene_verify(&s);
    scene_close(&s, false);
}
