// Any text is refused with a message, or gives a module.
#include "tilecc/sim.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = calloc(size + 1, 1);
    if (!text) return 0;
    memcpy(text, data, size);
    tilecc_sim_error error;
    tilecc_sim_module *module = tilecc_sim_parse(text, &error);
    free(text);
    if (module) tilecc_sim_free(module);
    if (!module && (error.status == TILECC_SIM_OK || !*error.message)) abort();
    return 0;
}
