// The names of the compiler's switches.
#ifndef TILECC_IR_OPTIONS_H
#define TILECC_IR_OPTIONS_H

#include "ir/function.h"

// Takes our names, and TileLang's pass options by their key ("tl.disable_wgmma") or by their name in PassConfigKey
// ("TL_DISABLE_WGMMA"). Fails at `at` on an unknown name or an unfit value.
void options_set(Context *context, Position at, Options *options, const char *name, const char *value);

// The name of a switch, counting from 0, and whether it is on. NULL past the last.
const char *options_switch(const Options *options, int index, bool *is_on);

#endif
