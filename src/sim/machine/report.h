// Faults, in the user's terms.
#ifndef TILECC_SIM_MACHINE_REPORT_H
#define TILECC_SIM_MACHINE_REPORT_H

#include "sim/machine/machine.h"

// Ends the launch, blaming the instruction that the warp is at. `lane` may be NO_LANE.
_Noreturn void sim_fault(const Warp *warp, int lane, tilecc_sim_status status, const char *format, ...) PRINTF_LIKE(4);

_Noreturn void sim_report_deadlock(Cluster *cluster, const char *hint);

// "gemm.py:12", or "ptx:340" without a .loc.
const char *sim_name_line(Cluster *cluster, const Instruction *in);

// "ld.shared at gemm.py:12"
const char *sim_name_instruction(Cluster *cluster, const Instruction *in);

// "thread 37 of block (1, 0, 0)", or "warp 1 of ..." for NO_LANE.
const char *sim_name_thread(const Warp *warp, int lane);

// The element at a shared address. `in`, which may be NULL, says which of several overlapping buffers is meant.
const char *sim_name_shared(Cluster *cluster, const Instruction *in, uint32_t offset);
const char *sim_name_global(Cluster *cluster, uintptr_t address);

#endif
