// The checks of global memory that reach beyond one cluster. sim_record calls them, with the access's place filled in.
#ifndef TILECC_SIM_MACHINE_GRID_RACE_H
#define TILECC_SIM_MACHINE_GRID_RACE_H

#include "sim/machine/race.h"

void sim_prepare_grid_races(Context *context, Launch *launch);
void sim_record_in_grid(Access *access, size_t bytes);
void sim_check_earlier_kernels(Access *access, size_t bytes);

#endif
