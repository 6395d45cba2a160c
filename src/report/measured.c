// Reads a trace, and adds up its intervals by role and source line.
#include "report/measured.h"

#include "base/trace.h"
#include "target/costs.h"

#include <stdlib.h>
#include <string.h>

// The GPU's time moves in steps of up to a microsecond, so over less than this it says little of the clock's rate.
enum { LEAST_NANOSECONDS = 20000 };

// The counter wraps round every few seconds, which no single interval is taken to last.
static MeasuredTrack read_track(Context *context, const Probes *probes, const TraceWord *words, int64_t start) {
    MeasuredTrack track = {.start = start};
    const Probe *probe = probes->all.items[0];
    uint32_t clock = words[TRACK_START + MARK_CLOCK];
    int at = TRACK_RUNS;
    while (at < TRACK_FULL && words[at]) {
        Probe *const *run = words[at] <= (uint32_t)probes->all.count ? &probes->all.items[words[at] - 1] : NULL;
        if (!run || !run[0]->run_length)
            fail_as(context, FAULT_VALUE, NOWHERE, "the trace is damaged: the kernel writes outside its tensors");
        for (int i = 0; i < run[0]->run_length; i++) {
            int64_t end = start + (uint32_t)(words[at + 1 + i] - clock);
            vec_push(context, &track.intervals, (Interval){probe, start, end});
            probe = run[i];
            clock = words[at + 1 + i];
            start = end;
        }
        at += record_words(run[0]->run_length);
    }
    track.is_full = at >= TRACK_FULL;
    bool has_ended = words[TRACK_END + MARK_BLOCK]; // a thread may exit in the user's own PTX
    track.end = start + (has_ended ? (uint32_t)(words[TRACK_END + MARK_CLOCK] - clock) : 0);
    if (!track.is_full) vec_push(context, &track.intervals, (Interval){probe, start, track.end});
    return track;
}

static MeasuredBlock read_block(Context *context, const Probes *probes, const TraceWord *words) {
    const TraceWord *first = words;
    for (ptrdiff_t i = 0; i < probes->tracks.count; i++)
        if ((int32_t)(words[i * TRACK_WORDS + MARK_CLOCK] - first[MARK_CLOCK]) < 0) first = &words[i * TRACK_WORDS];
    MeasuredBlock block = {.number = words[MARK_BLOCK] - 1, .start_time = first[MARK_TIME]};
    for (int i = 0; i < probes->tracks.count; i++, words += TRACK_WORDS) {
        MeasuredTrack track = read_track(context, probes, words, (uint32_t)(words[MARK_CLOCK] - first[MARK_CLOCK]));
        track.track = &probes->tracks.items[i];
        vec_push(context, &block.tracks, track);
        if (track.end <= block.cycles) continue;
        block.cycles = track.end;
        block.nanoseconds = (uint32_t)(words[TRACK_END + MARK_TIME] - first[MARK_TIME]);
    }
    return block;
}

// ---- Sums ----

static MeasuredRole *role_named(Context *context, MeasuredKernel *kernel, const char *name) {
    vec_each (role, kernel->roles)
        if (!strcmp(role->name, name)) return role;
    vec_push(context, &kernel->roles, (MeasuredRole){.name = name});
    return &vec_last(kernel->roles);
}

static size_t length_before_joined_lines(const char *what) {
    const char *joined = strstr(what, " + line ");
    return joined ? (size_t)(joined - what) : strlen(what);
}

// Peeling and unrolling give one statement several probes, which other lines may have joined differently.
static MeasuredLine *line_of(Context *context, MeasuredRole *role, const Probe *probe) {
    size_t length = length_before_joined_lines(probe->what);
    vec_each (line, role->lines)
        if (line->probe->at.line == probe->at.line && line->probe->at.file == probe->at.file &&
            length_before_joined_lines(line->probe->what) == length && !strncmp(line->probe->what, probe->what, length))
            return line;
    vec_push(context, &role->lines, (MeasuredLine){.probe = probe});
    return &vec_last(role->lines);
}

static void add_track(Context *context, MeasuredKernel *kernel, const MeasuredTrack *track) {
    int count = kernel->plan->probes->all.count;
    MeasuredLine *by_probe = NEW_ARRAY(context, MeasuredLine, count);
    vec_each (interval, track->intervals) {
        by_probe[interval->probe->number].cycles += (double)(interval->end - interval->start);
        by_probe[interval->probe->number].count++;
    }
    MeasuredRole *role = role_named(context, kernel, track->track->role);
    role->tracks++;
    if (track->is_full && (!kernel->cut_at || track->intervals.count < kernel->cut_at))
        kernel->cut_at = track->intervals.count;
    for (int i = 0; i < count; i++) {
        if (!by_probe[i].count) continue;
        MeasuredLine *line = line_of(context, role, kernel->plan->probes->all.items[i]);
        if (by_probe[i].count > line->count) line->probe = kernel->plan->probes->all.items[i];
        line->cycles += by_probe[i].cycles;
        line->count += by_probe[i].count;
    }
}

static int costliest_first(const void *left, const void *right) {
    const MeasuredLine *a = left, *b = right;
    return a->cycles != b->cycles ? (a->cycles < b->cycles) - (a->cycles > b->cycles)
                                  : a->probe->number - b->probe->number;
}

static void add_up(Context *context, MeasuredKernel *kernel) {
    vec_each (block, kernel->blocks) {
        kernel->block_cycles += (double)block->cycles / kernel->blocks.count;
        vec_each (track, block->tracks) add_track(context, kernel, track);
    }
    vec_each (role, kernel->roles) {
        vec_each (line, role->lines) {
            line->count /= role->tracks;
            role->cycles += line->cycles /= role->tracks;
        }
        qsort(role->lines.items, (size_t)role->lines.count, sizeof *role->lines.items, costliest_first);
    }
}

static double clock_rate(const Measured *measured) {
    double cycles = 0, nanoseconds = 0;
    vec_each (kernel, measured->kernels)
        vec_each (block, kernel->blocks) {
            cycles += (double)block->cycles;
            nanoseconds += (double)block->nanoseconds;
        }
    return nanoseconds >= LEAST_NANOSECONDS && !measured->is_simulated
               ? cycles / nanoseconds
               : target_costs(measured->compilation->target)->ghz;
}

const Measured *measure(const Compilation *compilation, const Module *module, const void *trace, bool is_simulated) {
    Context *context = compilation->ir->context;
    Measured *measured = NEW(context, Measured);
    *measured = (Measured){.compilation = compilation, .is_simulated = is_simulated};
    const TraceWord *words = trace;
    for (int i = 0; i < module->entries.count; i++) {
        MeasuredKernel kernel = {module->entries.items[i], .plan = compilation->function->kernels.items[i]->plan};
        for (int block = 0; words && block < TRACED_BLOCKS; block++) {
            if (words[MARK_BLOCK]) vec_push(context, &kernel.blocks, read_block(context, kernel.plan->probes, words));
            words += (ptrdiff_t)kernel.plan->probes->tracks.count * TRACK_WORDS;
        }
        add_up(context, &kernel);
        vec_push(context, &measured->kernels, kernel);
    }
    measured->ghz = clock_rate(measured);
    return measured;
}

const char *measured_unit(const Measured *measured) {
    return measured->is_simulated ? "instructions" : "cycles";
}
