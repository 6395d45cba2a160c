// Integer helpers that C lacks.
#ifndef TILECC_BASE_INTEGER_H
#define TILECC_BASE_INTEGER_H

#include <stdbool.h>
#include <stdint.h>

static inline int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

// Division and remainder as in Python. b is not 0.
static inline int64_t floor_div(int64_t a, int64_t b) {
    if (b == -1) return (int64_t)(0 - (uint64_t)a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline int64_t floor_mod(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a - (uint64_t)floor_div(a, b) * (uint64_t)b);
}

static inline int64_t ceil_div(int64_t a, int64_t b) {
    return floor_div(a, b) + (floor_mod(a, b) != 0);
}

static inline int64_t round_up(int64_t a, int64_t multiple) {
    return ceil_div(a, multiple) * multiple;
}

// gcd(0, n) is |n|, so 0 stands for "a multiple of everything".
static inline int64_t gcd64(int64_t a, int64_t b) {
    uint64_t x = a < 0 ? 0 - (uint64_t)a : (uint64_t)a, y = b < 0 ? 0 - (uint64_t)b : (uint64_t)b;
    while (y) {
        uint64_t rest = x % y;
        x = y;
        y = rest;
    }
    return x > INT64_MAX ? INT64_C(1) << 62 : (int64_t)x;
}

static inline bool is_power_of_two(int64_t a) {
    return a > 0 && (a & (a - 1)) == 0;
}

// a is positive.
static inline int floor_log2(int64_t a) {
    return 63 - __builtin_clzll((uint64_t)a);
}

static inline int64_t next_power_of_two(int64_t a) {
    return a <= 1 ? 1 : INT64_C(2) << floor_log2(a - 1);
}

#endif
