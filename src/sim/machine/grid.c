// Spreads a launch's clusters over host threads.
//
// A worker runs one cluster to its end and uses the memory again for the next. Only when all of its clusters wait on
// global memory does it keep them and start another, up to as many as a GPU could hold.
#define _GNU_SOURCE // NOLINT: for sched_getaffinity
#include "base/integer.h"
#include "sim/machine/report.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { MAX_WORKERS = 256, STACK_BYTES = 2 << 20 };
#define TICK_NANOSECONDS INT64_C(100000000)

typedef struct Grid Grid;

typedef struct {
    Grid *grid;
    pthread_t thread;
    Cluster *live, *spare;
    bool leader; // it is the launching thread
    bool counted_stuck;
    uint64_t stuck_epoch;
} Worker;

struct Grid {
    Launch *launch;
    uint64_t count, most_resident;
    int64_t next_tick;

    pthread_mutex_t lock; // guards the rest
    pthread_cond_t worker_ended;
    uint64_t started, finished;
    uint64_t epoch; // advances whenever any cluster does something
    int workers, stuck_workers;
    bool deadlocked;
    uint64_t failed_index; // the fault of the lowest cluster is reported, so that every run reports the same one
    tilecc_sim_error *error;
};

static int64_t nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// A fault of cluster i has the index i + 1, so that 0 stops them all.
static void record_failure(Grid *grid, uint64_t index, const tilecc_sim_error *error) {
    pthread_mutex_lock(&grid->lock);
    if (index < grid->failed_index) {
        grid->failed_index = index;
        *grid->error =
            error->status ? *error : (tilecc_sim_error){TILECC_SIM_NO_MEMORY, "the simulator ran out of memory"};
    }
    pthread_mutex_unlock(&grid->lock);
}

static void tick(Grid *grid) {
    const tilecc_sim_launch *request = grid->launch->request;
    if (!request->progress || nanoseconds(CLOCK_MONOTONIC) < grid->next_tick) return;
    pthread_mutex_lock(&grid->lock);
    uint64_t finished = grid->finished, blocks = (uint64_t)grid->launch->cluster_blocks;
    bool stopped = grid->failed_index == 0;
    pthread_mutex_unlock(&grid->lock);
    if (!stopped && !request->progress(request->user, finished * blocks, grid->count * blocks))
        record_failure(grid, 0, &(tilecc_sim_error){TILECC_SIM_INTERRUPTED, "the launch was interrupted"});
    grid->next_tick = nanoseconds(CLOCK_MONOTONIC) + TICK_NANOSECONDS;
}

typedef struct {
    Cluster *cluster;
    uint64_t index;
    const char *hint;
    ClusterState state;
} Job;

static void start_job(void *data) {
    Job *job = data;
    sim_start_cluster(job->cluster, job->index);
}

static void run_job(void *data) {
    Job *job = data;
    job->state = sim_run_cluster(job->cluster);
}

static void report_job(void *data) {
    Job *job = data;
    sim_report_deadlock(job->cluster, job->hint);
}

static bool attempt(Grid *grid, void (*body)(void *), Job *job) {
    if (context_protect(&job->cluster->context, body, job)) return true;
    while (job->cluster->lock_count) sim_unlock(job->cluster);
    record_failure(grid, job->index + 1, &job->cluster->error);
    return false;
}

static bool start_another(Worker *worker) {
    Grid *grid = worker->grid;
    pthread_mutex_lock(&grid->lock);
    Job job = {.index = grid->started};
    bool possible = grid->started < grid->count && grid->failed_index == UINT64_MAX &&
                    grid->started - grid->finished < grid->most_resident;
    grid->started += possible;
    pthread_mutex_unlock(&grid->lock);
    if (!possible) return false;

    job.cluster = worker->spare ? worker->spare : calloc(1, sizeof(Cluster));
    if (!job.cluster) {
        record_failure(grid, 0, &(tilecc_sim_error){0});
        return false;
    }
    worker->spare = job.cluster->next;
    job.cluster->launch = grid->launch;
    bool started = attempt(grid, start_job, &job);
    Cluster **list = started ? &worker->live : &worker->spare;
    job.cluster->next = *list;
    *list = job.cluster;
    return started;
}

// Returns whether the cluster is still wanted. After a fault, only those before it that can end by themselves are.
static bool note_state(Grid *grid, const Job *job) {
    pthread_mutex_lock(&grid->lock);
    grid->finished += job->state == CLUSTER_FINISHED;
    if (job->state != CLUSTER_STUCK) {
        grid->epoch++;
        grid->stuck_workers = 0;
    }
    bool wanted =
        job->state != CLUSTER_FINISHED &&
        (grid->failed_index == UINT64_MAX || (job->state == CLUSTER_RUNNING && job->index + 1 < grid->failed_index));
    pthread_mutex_unlock(&grid->lock);
    return wanted;
}

// Gives each live cluster a slice. Returns the state of the most active.
static ClusterState run_live(Worker *worker) {
    ClusterState best = CLUSTER_STUCK;
    for (Cluster **link = &worker->live; *link;) {
        Job job = {.cluster = *link, .index = (*link)->index};
        bool wanted = attempt(worker->grid, run_job, &job) && note_state(worker->grid, &job);
        if (job.state < best) best = job.state;
        if (wanted) {
            link = &job.cluster->next;
        } else {
            *link = job.cluster->next;
            job.cluster->next = worker->spare;
            worker->spare = job.cluster;
        }
        if (worker->leader) tick(worker->grid);
    }
    return best;
}

static uint64_t current_epoch(Grid *grid) {
    pthread_mutex_lock(&grid->lock);
    uint64_t epoch = grid->epoch;
    pthread_mutex_unlock(&grid->lock);
    return epoch;
}

// Called when all the worker's clusters were stuck in a pass that began at `epoch`.
static bool is_deadlocked(Worker *worker, uint64_t epoch) {
    Grid *grid = worker->grid;
    pthread_mutex_lock(&grid->lock);
    if (grid->epoch == epoch && !(worker->counted_stuck && worker->stuck_epoch == epoch)) {
        worker->counted_stuck = true;
        worker->stuck_epoch = epoch;
        grid->stuck_workers++;
    }
    bool deadlocked = grid->deadlocked |= grid->stuck_workers == grid->workers;
    pthread_mutex_unlock(&grid->lock);
    return deadlocked;
}

static void report_deadlock(Worker *worker) {
    Job job = {.cluster = worker->live, .hint = ""};
    while (job.cluster->next) job.cluster = job.cluster->next;
    job.index = job.cluster->index;
    if (worker->grid->started < worker->grid->count)
        job.hint = ", and a GPU cannot hold all the blocks of this grid at once";
    attempt(worker->grid, report_job, &job);
}

static void release_clusters(Cluster *cluster) {
    for (Cluster *next; cluster; cluster = next) {
        next = cluster->next;
        context_release(&cluster->context);
        free(cluster);
    }
}

static void *work(void *data) {
    Worker *worker = data;
    Grid *grid = worker->grid;
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    while (worker->live || start_another(worker)) {
        uint64_t epoch = current_epoch(grid);
        ClusterState state = run_live(worker);
        if (state < CLUSTER_WAITING || !worker->live || start_another(worker)) continue;
        if (state == CLUSTER_STUCK && is_deadlocked(worker, epoch)) {
            report_deadlock(worker);
            break;
        }
        sched_yield();
    }
    fesetenv(&callers);
    pthread_mutex_lock(&grid->lock);
    grid->workers--;
    pthread_cond_signal(&grid->worker_ended);
    pthread_mutex_unlock(&grid->lock);
    return NULL;
}

static int core_count(void) {
#ifdef __linux__
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
    return (int)max64(1, sysconf(_SC_NPROCESSORS_ONLN));
}

static uint64_t most_resident(const Launch *launch) {
    enum { SM_BLOCKS = 32, SM_WARPS = 64, SM_SHARED = 228 * 1024 };
    int64_t per_sm = min64(min64(SM_BLOCKS, SM_WARPS / launch->block_warps), max64(1, SM_SHARED / launch->shared_end));
    return (uint64_t)(per_sm * SM_COUNT / launch->cluster_blocks);
}

// Returns how many workers there are, the launching thread included.
static int start_workers(Grid *grid, Worker *workers) {
    int asked = grid->launch->request->threads > 0 ? grid->launch->request->threads : core_count();
    int wanted =
        (int)min64(min64(asked, MAX_WORKERS), (int64_t)(grid->count < MAX_WORKERS ? grid->count : MAX_WORKERS));
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_mutex_lock(&grid->lock);
    workers[0] = (Worker){.grid = grid, .leader = true};
    for (grid->workers = 1; grid->workers < wanted; grid->workers++) {
        Worker *worker = &workers[grid->workers];
        *worker = (Worker){.grid = grid};
        if (pthread_create(&worker->thread, &attributes, work, worker) != 0) break;
    }
    int count = grid->workers;
    pthread_mutex_unlock(&grid->lock);
    pthread_attr_destroy(&attributes);
    return count;
}

static void wait_for_workers(Grid *grid) {
    for (bool running = true; running; tick(grid)) {
        int64_t deadline = nanoseconds(CLOCK_REALTIME) + TICK_NANOSECONDS;
        pthread_mutex_lock(&grid->lock);
        if (grid->workers)
            pthread_cond_timedwait(&grid->worker_ended, &grid->lock,
                                   &(struct timespec){deadline / 1000000000, deadline % 1000000000});
        running = grid->workers > 0;
        pthread_mutex_unlock(&grid->lock);
    }
}

void sim_run_grid(Launch *launch, tilecc_sim_error *error) {
    Grid grid = {
        .launch = launch,
        .count = launch->cluster_count,
        .most_resident = most_resident(launch),
        .next_tick = nanoseconds(CLOCK_MONOTONIC) + TICK_NANOSECONDS,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .worker_ended = PTHREAD_COND_INITIALIZER,
        .failed_index = UINT64_MAX,
        .error = error,
    };
    Worker workers[MAX_WORKERS];
    int count = start_workers(&grid, workers);
    work(&workers[0]);
    wait_for_workers(&grid);
    for (int i = 1; i < count; i++) pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < count; i++) {
        release_clusters(workers[i].live);
        release_clusters(workers[i].spare);
    }
    pthread_mutex_destroy(&grid.lock);
    pthread_cond_destroy(&grid.worker_ended);
}
