// Assigns the producer's loads to pipelines.
//
// Loads with the same live range travel together. Where the same buffers are loaded again in another block, as in a
// second loop or a last iteration that is written out, the two places take turns in one set of stages. Both roles meet
// them in the same order, so that needs nothing more.
#include "plan/memory/memory.h"
#include "plan/schedule/pipeline.h"
#include "plan/select/select.h"

enum { STAGES_TO_SPARE = 4 };

typedef Vec(Pipeline *) Pipelines;

static bool holds_nothing_up(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM || is_brief_read(stmt);
}

// MMAs in a row are issued together, so they count as one user, with any brief reads among them.
static int end_of_run(Block block, int index, int step) {
    while (holds_nothing_up(block.items[index]) && index + step >= 0 && index + step < block.count &&
           holds_nothing_up(block.items[index + step]))
        index += step;
    return index;
}

// Where issue slots bound a loop that has stages to spare, barriers cost more than holding a stage a little longer.
static bool saves_by_one_barrier(Planner *planner, const Stmt *loop) {
    return loop && stages_of(planner, loop) >= STAGES_TO_SPARE &&
           has_idle_tensor_cores(block_work(planner, loop->body));
}

// A small load rides with a large one that lives at least as long, to save its barriers.
static bool can_join(const Pipeline *pipeline, const Load *load) {
    Block block = *load->block;
    int first = end_of_run(block, load->first_use, -1) - end_of_run(block, pipeline->first_use, -1);
    int last = end_of_run(block, load->last_use, 1) - end_of_run(block, pipeline->last_use, 1);
    bool is_small = 8 * load_bytes(load) <= load_bytes(pipeline->loads.items[0]);
    return load->position < pipeline->first_use && ((!first && !last) || (is_small && first >= 0 && last <= 0) ||
                                                    saves_by_one_barrier(pipeline->planner, load->loop));
}

static Pipelines group_loads(Planner *planner, const Map *loads, Block block) {
    Pipelines pipelines = {0};
    int open_from = 0; // a load may be put off to a later one's place, past lets and other loads
    for (int i = 0; i < block.count; i++) {
        Load *load = map_get(loads, block.items[i]);
        if (!load && block.items[i]->kind != STMT_LET) open_from = pipelines.count;
        if (!load || load->position != i) continue;
        int which = open_from;
        while (which < pipelines.count && !can_join(pipelines.items[which], load)) which++;
        if (which == pipelines.count) {
            Pipeline fresh = {planner, load->parts.items[0]->at, load->buffer->name, .blocks = 1,
                              .first_use = load->first_use};
            vec_push(planner->context, &pipelines, duplicate(planner->context, &fresh, sizeof fresh));
        }
        Pipeline *pipeline = pipelines.items[which];
        vec_push(planner->context, &pipeline->loads, load);
        pipeline->position = i;
        pipeline->first_use = (int)min64(pipeline->first_use, load->first_use);
        pipeline->last_use = (int)max64(pipeline->last_use, load->last_use);
    }
    return pipelines;
}

// Every phase of a stage's barrier takes the same arrivals.
static bool carries_the_same(const Pipeline *a, const Pipeline *b) {
    if (a->loads.count != b->loads.count || a->fillers != b->fillers) return false;
    for (int i = 0; i < a->loads.count; i++)
        if (a->loads.items[i]->buffer != b->loads.items[i]->buffer) return false;
    return true;
}

typedef struct {
    Planner *planner;
    const Map *loads;
    int loaders;
    const GridPlan *grid;
    int stages_across_tiles;
    Pipelines all;
} Assigner;

static void measure(const Assigner *assigner, Pipeline *pipeline) {
    Planner *planner = assigner->planner;
    const Load *first = pipeline->loads.items[0];
    bool has_boxes = false;
    pipeline->stages = first->loop      ? stages_of(planner, first->loop)
                       : first->repeats ? 1
                                        : assigner->stages_across_tiles;
    vec_each (load, pipeline->loads)
        vec_each (part, (*load)->parts) {
            if ((*part)->copy.cluster_mask) pipeline->blocks = kernel_cluster_size(planner->kernel);
            if (!uses_tma(*part)) pipeline->loaders = assigner->loaders;
            has_boxes |= uses_tma(*part);
        }
    pipeline->fillers = has_boxes + pipeline->loaders;
    pipeline->is_refilled = assigner->grid->order != TILES_ONE_EACH || first->repeats;
}

// A schedule counts on each of its block's pipelines having stages of its own.
static bool is_free_in(Pipelines all, const Pipeline *owner, const Block *block) {
    vec_each (each, all)
        if ((*each)->owner == owner && (*each)->loads.items[0]->block == block) return false;
    return true;
}

// Blocks that the scheduler has paired make all their loads alike. The user's clusters need not.
static void find_owner(Assigner *assigner, Pipeline *pipeline) {
    pipeline->owner = pipeline;
    vec_each (each, assigner->all) {
        Pipeline *owner = *each;
        if (owner->owner != owner || !carries_the_same(owner, pipeline) ||
            (owner->blocks != pipeline->blocks && assigner->grid->paired_axis < 0) ||
            !is_free_in(assigner->all, owner, pipeline->loads.items[0]->block))
            continue;
        pipeline->owner = owner;
        owner->is_shared = owner->is_refilled = true;
        owner->stages = (int)max64(owner->stages, pipeline->stages);
        owner->blocks = (int)max64(owner->blocks, pipeline->blocks);
        return;
    }
}

static void assign_in(Assigner *assigner, Block block) {
    Pipelines pipelines = group_loads(assigner->planner, assigner->loads, block);
    vec_each (pipeline, pipelines) {
        measure(assigner, *pipeline);
        find_owner(assigner, *pipeline);
        vec_push(assigner->planner->context, &assigner->all, *pipeline);
    }
    vec_each (stmt, block) {
        if (is_tile_operation(*stmt)) continue;
        assign_in(assigner, (*stmt)->body);
        assign_in(assigner, (*stmt)->otherwise);
    }
}

static void equip(Pipeline *pipeline, Block *producer_opening) {
    Planner *planner = pipeline->planner;
    vec_each (load, pipeline->loads) report_load(planner, *load, "producer");
    if (pipeline->owner != pipeline) {
        Pipeline own = *pipeline;
        *pipeline = *own.owner;
        pipeline->at = own.at;
        pipeline->loads = own.loads;
        pipeline->position = own.position;
        pipeline->first_use = own.first_use;
        pipeline->last_use = own.last_use;
        return;
    }
    vec_each (load, pipeline->loads) {
        vec_push(planner->context, &pipeline->rings, new_ring(planner, (*load)->buffer, pipeline->stages));
        vec_last(pipeline->rings)->plan->filled_ahead = true;
    }
    pipeline->readers = pipeline->is_refilled ? planner->kernel->threads / WARP * pipeline->blocks : 0;
    open_pipeline(pipeline, producer_opening);
}

// A load outside all loops is held to near the end of its tile, so the next tile's gets a stage of its own if it fits.
static int stages_across_tiles(Planner *planner, Loads loads) {
    int64_t more = 0;
    vec_each (load, loads) more += (*load)->repeats ? 0 : shared_bytes_of((*load)->buffer);
    return estimate_shared_bytes(planner) + more + 512 < planner->target->shared_limit ? 2 : 1;
}

void assign_pipelines(Planner *planner, Loads loads, int loaders, GridPlan *grid, Block *producer_opening) {
    Map by_part = {0};
    vec_each (load, loads)
        vec_each (part, (*load)->parts) map_put(planner->context, &by_part, *part, *load);
    Assigner assigner = {planner, &by_part, loaders, grid, .stages_across_tiles = 1};
    if (grid->order != TILES_ONE_EACH) assigner.stages_across_tiles = stages_across_tiles(planner, loads);
    assign_in(&assigner, planner->kernel->body);
    vec_each (pipeline, assigner.all) {
        equip(*pipeline, producer_opening);
        vec_push(planner->context, &grid->pipelines, *pipeline);
    }
}
