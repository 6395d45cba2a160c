// Builds the graph of a run of statements: what each costs, and what it must follow.
#include "plan/schedule/graph.h"

#include "plan/select/select.h"
#include "plan/select/tmem.h"

bool is_schedulable_mma(const Stmt *stmt) {
    if (stmt->kind != STMT_GEMM || stmt->gemm.mode != GEMM_PLAIN) return false;
    if (!runs_on_tensor_memory(stmt)) return is_wgmma_of_all(stmt);
    return !stmt->value && !stmt->gemm.barrier && !stmt->gemm.paired && group_is_aligned(stmt->group, WARP);
}

static const PipelineStep *step_of(const Scheduler *scheduler, const Stmt *stmt) {
    return map_get(&scheduler->steps, stmt);
}

static int node_end(const Scheduler *scheduler, Block stmts, int first) {
    const PipelineStep *step = step_of(scheduler, stmts.items[first]);
    int end = first + 1;
    while (step && end < stmts.count && step_of(scheduler, stmts.items[end]) == step) end++;
    return end;
}

int graph_capacity(const Scheduler *scheduler, Block stmts) {
    int end = 0;
    for (int nodes = 0; nodes < MOST_NODES && end < stmts.count; nodes++) end = node_end(scheduler, stmts, end);
    return end;
}

static bool writes_memory(const Node *node) {
    vec_each (touch, node->footprint.touches)
        if (touch->writes && touch->root->space <= SPACE_SHARED) return true;
    return false;
}

static Node new_node(Scheduler *scheduler, Block stmts) {
    Planner *planner = scheduler->planner;
    const PipelineStep *step = step_of(scheduler, stmts.items[0]);
    Node node = {is_schedulable_mma(stmts.items[0]) ? NODE_MMA : NODE_THREADS, stmts,
                 .footprint = footprint_of(planner->ir, stmts)};
    if (step) {
        node.kind = step->is_release ? NODE_RELEASE : NODE_TAKE;
        node.pipeline = step->pipeline;
        node.footprint.effects = 0; // the pipeline's own edges say what these order
        return node;
    }
    if (node.kind == NODE_THREADS && block_contains(stmts, is_wgmma)) node.footprint.effects |= EFFECT_ENDS_MMAS;
    if (uses_tma(stmts.items[0]) && stmts.items[0]->copy.barrier) node.footprint.effects |= EFFECT_ASYNC;
    node.work = block_work(planner, stmts);
    if (writes_memory(&node)) node.work.latency += scheduler->costs->barrier_latency;
    Work own = node.work;
    own.cycles[UNIT_L2] = 0; // its transfers go on behind it
    node.cycles = own.cycles[busiest_unit(own)];
    return node;
}

// ---- Edges ----

static bool holds_ring(const Pipeline *pipeline, const Buffer *buffer) {
    vec_each (ring, pipeline->rings)
        if (*ring == buffer) return true;
    return false;
}

static bool uses_stage(const Node *node, const Pipeline *pipeline) {
    vec_each (touch, node->footprint.touches)
        if (holds_ring(pipeline, touch->root)) return true;
    return false;
}

// Each iteration has a stage of its own there.
static bool is_taken_here(const Graph *graph, const Buffer *buffer) {
    vec_each (node, graph->nodes)
        if (node->kind == NODE_TAKE && holds_ring(node->pipeline, buffer)) return true;
    return false;
}

// The tensor cores keep the order of MMAs of one shape into one accumulator.
static bool is_queued(const Node *from, const Node *to, const Buffer *buffer) {
    if (from->kind != NODE_MMA || to->kind != NODE_MMA) return false;
    const Gemm *a = &from->stmts.items[0]->gemm, *b = &to->stmts.items[0]->gemm;
    return a->c.buffer == buffer && b->c.buffer == buffer && a->plan->n == b->plan->n && a->plan->k == b->plan->k;
}

static bool only_listens(Effects effects) {
    return !(effects & (EFFECT_SIGNALS | EFFECT_RELEASES | EFFECT_JUMPS | EFFECT_OPAQUE | EFFECT_ENDS_MMAS |
                        EFFECT_OUTPUT | EFFECT_PER_BLOCK));
}

static void add_edge(Graph *graph, Edge edge) {
    edge.awaits &= graph->nodes.items[edge.from].kind == NODE_MMA;
    vec_push(graph->scheduler->planner->context, &graph->edges, edge);
}

static void add_dependences(Graph *graph, int from, int to, int distance) {
    Planner *planner = graph->scheduler->planner;
    const Node *a = &graph->nodes.items[from], *b = &graph->nodes.items[to];
    Dependences found = dependences_between(planner->ir, &a->footprint, &b->footprint, distance,
                                            planner->compilation->assumptions.overlapping);
    vec_each (each, found) {
        if (distance && each->buffer && is_taken_here(graph, each->buffer)) continue;
        bool awaits = each->buffer ? !is_queued(a, b, each->buffer) : !only_listens(b->footprint.effects);
        add_edge(graph, (Edge){from, to, distance, each->buffer, awaits});
    }
}

// The producer fills stages in program order, so it cannot reach one until it has had back what all before it need.
static void add_pipeline_edges(Graph *graph, int from, int to) {
    const Node *a = &graph->nodes.items[from], *b = &graph->nodes.items[to];
    if (from < to && a->kind == NODE_TAKE && (b->pipeline == a->pipeline || uses_stage(b, a->pipeline)))
        add_edge(graph, (Edge){from, to, 0, NULL, false});
    if (from < to && b->kind == NODE_RELEASE && uses_stage(a, b->pipeline))
        add_edge(graph, (Edge){from, to, 0, NULL, true});
    if (!graph->loop || a->kind != NODE_RELEASE || b->kind != NODE_TAKE) return;
    int distance = a->pipeline->stages + (a->pipeline->position > b->pipeline->position);
    if (distance <= FARTHEST) add_edge(graph, (Edge){from, to, distance, NULL, false});
}

// The scalar statements and the branches around the nodes stay in their iteration, and so must what they depend on.
static void pin_nodes(Graph *graph, Block block, Block core) {
    Planner *planner = graph->scheduler->planner;
    for (int i = 0; i < block.count; i += block.items + i == core.items ? core.count : 1) {
        if (block.items + i == core.items) continue;
        Stmt *stmt = block.items[i];
        if (stmt->kind == STMT_IF) {
            pin_nodes(graph, stmt->body, core);
            pin_nodes(graph, stmt->otherwise, core);
            stmt = duplicate(planner->context, &(Stmt){STMT_IF, .value = stmt->value}, sizeof *stmt);
        }
        Footprint other = footprint_of(planner->ir, (Block){&stmt, 1, 1});
        for (int node = 0; node < graph->nodes.count; node++) {
            Dependences found = dependences_between(planner->ir, &graph->nodes.items[node].footprint, &other, 0,
                                                    planner->compilation->assumptions.overlapping);
            vec_each (each, found) graph->pinned |= each->kind == DEPENDENCE_ORDER ? 0 : bit(node);
        }
    }
}

// ---- Fragments ----

static int fragment_number(Graph *graph, Buffer *root) {
    for (int i = 0; i < graph->fragments.count; i++)
        if (graph->fragments.items[i].buffer == root) return i;
    if (root->space != SPACE_FRAGMENT || graph->fragments.count == MOST_FRAGMENTS) return -1;
    vec_push(graph->scheduler->planner->context, &graph->fragments,
             (Fragment){root, fragment_registers(buffer_governor(root)), .is_private = graph->is_counted});
    return graph->fragments.count - 1;
}

static void survey_fragments(Graph *graph, const Liveness *liveness, Block stmts) {
    vec_each (node, graph->nodes)
        vec_each (touch, node->footprint.touches) {
            int number = fragment_number(graph, touch->root);
            if (number < 0) continue;
            node->touches |= bit(number);
            node->reads |= touch->reads ? bit(number) : 0;
            node->kills |= touch->writes && !touch->reads ? bit(number) : 0;
            graph->fragments.items[number].is_private &= !touch->through_view;
        }
    const Stmt *last = vec_last(stmts);
    graph->other_registers = registers_after(liveness, last);
    for (int i = 0; i < graph->fragments.count; i++) {
        Fragment *fragment = &graph->fragments.items[i];
        bool is_live = is_live_after(liveness, last, fragment->buffer);
        graph->other_registers -= is_live ? fragment->registers : 0;
        graph->live_out |=
            (graph->loop ? is_live_after(liveness, graph->loop, fragment->buffer) : is_live) ? bit(i) : 0;
        fragment->is_private &= !is_live;
    }
}

static bool only_mmas_touch_sums(const Graph *graph, const Node *mma) {
    Buffer *sums = buffer_root(mma->stmts.items[0]->gemm.c.buffer);
    vec_each (node, graph->nodes)
        if (footprint_touch(&node->footprint, sums) && !is_queued(mma, node, sums)) return false;
    return true;
}

// A pipeline of one stage ties them together too: it is refilled only when the last of them has let go.
static int count_warpgroups(const Graph *graph, Block stmts) {
    const Planner *planner = graph->scheduler->planner;
    vec_each (node, graph->nodes)
        if (writes_memory(node) || reaches_tensor_memory(node->stmts.items[0]) ||
            keeps_its_place(node->footprint.effects) || (graph->loop && node->pipeline && node->pipeline->stages == 1))
            return 1;
    bool is_of_all =
        stmts.items[0]->group.count == planner->kernel->threads && !planner->by_hand && !planner->plan->team;
    return is_of_all ? (int)max64(planner->kernel->threads / WARPGROUP, 1) : 1;
}

Graph build_graph(Scheduler *scheduler, const Liveness *liveness, Block stmts, Stmt *loop) {
    Graph graph = {scheduler, loop,
                   .can_peel = loop && !block_contains(stmts, is_jump) && !scheduler->planner->by_hand};
    graph.is_counted = graph.can_peel && stmts.items == loop->body.items && stmts.count == loop->body.count;
    for (int first = 0, end; first < stmts.count; first = end) {
        end = node_end(scheduler, stmts, first);
        Node node = new_node(scheduler, (Block){stmts.items + first, end - first, 0});
        graph.mmas |= node.kind == NODE_MMA ? bit(graph.nodes.count) : 0;
        work_add(&graph.work, node.work, 1);
        vec_push(scheduler->planner->context, &graph.nodes, node);
    }
    for (int from = 0; graph.mmas && from < graph.nodes.count; from++)
        for (int to = 0; to < graph.nodes.count; to++) {
            if (from < to) add_dependences(&graph, from, to, 0);
            if (loop) add_dependences(&graph, from, to, 1);
            add_pipeline_edges(&graph, from, to);
        }
    vec_each (node, graph.nodes)
        node->may_outlast_pass = loop && node->kind == NODE_MMA && only_mmas_touch_sums(&graph, node);
    if (graph.can_peel && !graph.is_counted) pin_nodes(&graph, loop->body, stmts);
    survey_fragments(&graph, liveness, stmts);
    graph.warpgroups = count_warpgroups(&graph, stmts);
    return graph;
}
