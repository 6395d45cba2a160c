// What each unit of an SM can do in a cycle, and how long its results take.
//
// The scheduler, the choice of layouts and the predicted time all read this one table. benchmarks/units.cu measures
// a row on the card at hand.
#ifndef TILECC_TARGET_COSTS_H
#define TILECC_TARGET_COSTS_H

#include "target/target.h"

typedef struct {
    bool is_measured; // else estimated from the vendor's figures and from Hopper's row
    int sms;          // of the family's usual card
    double ghz;

    // For one SM in one cycle. Instructions are counted thread by thread.
    double instructions;        // issued, of any kind
    double specials;            // ex2, rcp and their kin
    double doubles;             // float64 operations
    double shuffles;            //
    double shared_bytes;        // read or written with no bank conflict: one wavefront
    double l2_bytes;            // delivered while every SM loads data of its own
    double l2_common_bytes;     // and while neighbouring SMs load the same, so that their requests merge
    double mma_terms;           // 16-bit multiply-adds, by the architecture's best instruction
    double mma_sync_terms;      // the same by mma.sync
    double memory_bytes_per_ns; // of the whole card, to and from DRAM
    double l2_capacity;         // in bytes

    // In cycles, from the issue to the result's first use.
    int alu_latency, shuffle_latency, shared_latency, barrier_latency, l2_latency, memory_latency;
    int mma_latency; // beyond the cycles for which it occupies the tensor cores

    double launch_us; // of a kernel that does nothing

    double tma_bytes;     // that one copy brings an SM in a cycle, once it has begun to arrive
    double atomic_cycles; // from one atomic on a word to the next
    double block_cycles;  // from the start of one block to that of the next, on the whole card
} Costs;

const Costs *target_costs(const Target *target);

#endif
