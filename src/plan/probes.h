// Where a profiled kernel reads the clock. base/trace.h says how it records the readings.
#ifndef TILECC_PLAN_PROBES_H
#define TILECC_PLAN_PROBES_H

#include "plan/planner.h"

typedef struct {
    Position at;
    const char *what;
    bool is_wait;
    const Stmt *loop;     // the innermost around it, or NULL
    bool opens_iteration; // it is that loop's first
    int number;

    // A run is probes that always follow one another. Their numbers are consecutive.
    int place_in_run;
    int run_length; // in the first
} Probe;

// A thread that records.
typedef struct {
    int thread; // as launched
    const char *role;
} Track;

typedef struct Probes {
    Vec(Probe *) all; // the first stands for the kernel's start
    Map before;       // statement -> Probe
    Vec(Track) tracks;
} Probes;

void plan_probes(Planner *planner);

#endif
