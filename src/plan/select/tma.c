// Fits a copy to TMA.
//
// The shared side's digits, in order of stride, say how memory is filled. A box covers them for as long as they stay
// contiguous and each starts a dimension of the tensor; every digit left over repeats the instruction. So a 128 x 128
// float16 tile in two swizzled panels is a 64 x 128 box, issued twice. A bulk copy is the same with one dimension, and
// needs the far side to be contiguous too.
#include "ir/print.h"
#include "plan/select/select.h"

typedef struct {
    Planner *planner;
    const Copy *copy;
    const Region *near, *far; // this block's shared memory, and the other side
    bool is_load;
    int bits;
    Layout window;
    int count;
    Digit digits[MAX_DIGITS]; // the window's by rising stride, with `dim` renamed to the far side's
} Fitting;

#define REFUSE(fitting, ...) format_string((fitting)->planner->context, __VA_ARGS__)

int64_t issue_count(const CopyPlan *plan) {
    int64_t count = 1;
    for (int i = 0; i < plan->repeat_count; i++) count *= plan->repeats[i].extent;
    return count;
}

static int far_dimension(const Fitting *fitting, int near_dim) {
    const Region *near = fitting->near, *far = fitting->far;
    if (fitting->copy->im2col.kernel || fitting->copy->rows[0]) return near_dim - near->buffer->rank + 2;
    int position = 0, dim = -1;
    for (int i = 0; i <= near_dim; i++) position += !expr_is(near->extent[i], 1);
    while (position && dim + 1 < far->buffer->rank) position -= !expr_is(far->extent[++dim], 1);
    return dim;
}

static void sort_digits(Fitting *fitting) {
    for (int i = 0; i < fitting->window.count; i++) {
        Digit digit = fitting->window.digits[i];
        digit.dim = far_dimension(fitting, digit.dim);
        int at = fitting->count++;
        for (; at > 0 && fitting->digits[at - 1].stride > digit.stride; at--)
            fitting->digits[at] = fitting->digits[at - 1];
        fitting->digits[at] = digit;
    }
}

static void add_repeat(CopyPlan *plan, Digit digit) {
    if (digit.extent > 1)
        plan->repeats[plan->repeat_count++] = (Repeat){digit.dim, digit.extent, digit.place, digit.stride};
}

static const char *why_misplaced(const Fitting *fitting, const CopyPlan *plan, int bytes) {
    const Region *near = fitting->near;
    int bits = dtype_bits(near->buffer->type);
    if (!is_multiple(unswizzled_offset(fitting->planner->ir, near->buffer, near->origin), bits, bytes))
        return REFUSE(fitting, "its start in `%s` is not known to be a multiple of %d bytes", near->buffer->name,
                      bytes);
    for (int i = 0; i < plan->repeat_count; i++)
        if (plan->repeats[i].stride * bits % (INT64_C(8) * bytes))
            return REFUSE(fitting, "its parts lie %lld bytes apart in `%s`, which is no multiple of %d",
                          (long long)(plan->repeats[i].stride * bits / 8), near->buffer->name, bytes);
    return NULL;
}

// How many elements apart a digit's steps lie on the far side; NULL if that is not one distance.
static Expr *far_stride(const Fitting *fitting, const Digit *digit) {
    Ir *ir = fitting->planner->ir;
    Buffer *far = fitting->far->buffer;
    if (far->space == SPACE_GLOBAL) return ix_times(ir, far->strides[digit->dim], digit->place);
    int64_t stride = digit->place;
    for (int dim = digit->dim + 1; dim < far->rank; dim++) stride *= far->shape[dim]->max;
    return expr_int(ir, stride);
}

static const char *why_not_inside(const Fitting *fitting) {
    Ir *ir = fitting->planner->ir;
    const Region *far = fitting->far;
    for (int dim = 0; far->buffer->space == SPACE_GLOBAL && dim < far->buffer->rank; dim++)
        if (far->origin[dim]->min < 0 ||
            ix_sub(ir, far->buffer->shape[dim], ix_add(ir, far->origin[dim], far->extent[dim]))->min < 0)
            return REFUSE(fitting, "it may hang over the edge of `%s`", far->buffer->name);
    return NULL;
}

static const char *fit_bulk(const Fitting *fitting, CopyPlan *plan) {
    Ir *ir = fitting->planner->ir;
    const Region *far = fitting->far;
    if (fitting->window.swizzle.bits || fitting->bits != dtype_bits(fitting->near->buffer->type))
        return "the shared side is swizzled or padded";
    plan->kind = MOVE_BULK;
    plan->run = 1;
    plan->repeat_count = 0;
    for (int i = 0; i < fitting->count; i++) {
        const Digit *digit = &fitting->digits[i];
        Expr *stride = far_stride(fitting, digit);
        if (!plan->repeat_count && digit->stride == plan->run && expr_is(stride, plan->run))
            plan->run *= digit->extent;
        else if (is_multiple(stride, fitting->bits, 16))
            add_repeat(plan, *digit);
        else
            return REFUSE(fitting, "its parts do not lie a multiple of 16 bytes apart in `%s`", far->buffer->name);
    }
    if (plan->run * fitting->bits % 128)
        return REFUSE(fitting, "a run of %lld bytes is no multiple of 16", (long long)(plan->run * fitting->bits / 8));
    if (!is_multiple(element_offset(ir, far->buffer, far->origin), fitting->bits, 16))
        return REFUSE(fitting, "its start in `%s` is not known to be a multiple of 16 bytes", far->buffer->name);
    const char *refusal = why_not_inside(fitting);
    return refusal ? refusal : why_misplaced(fitting, plan, 16);
}

static const char *add_map_dimension(const Fitting *fitting, CopyPlan *plan, int dim, int64_t box) {
    Ir *ir = fitting->planner->ir;
    const Buffer *tensor = fitting->far->buffer;
    TensorMapFields *fields = &plan->map.fields;
    if (fields->rank == TENSOR_MAP_RANK) return REFUSE(fitting, "`%s` has more than 5 dimensions", tensor->name);
    int at = fields->rank++;
    Expr *stride = tensor->strides[dim];
    plan->dims[at] = dim;
    plan->map.sizes[at] = tensor->shape[dim];
    fields->sizes[at] = expr_is_const(tensor->shape[dim]) ? tensor->shape[dim]->max : 1024;
    fields->box[at] = box;
    fields->element_strides[at] = 1;
    if (!at)
        return expr_is(stride, 1)
                   ? NULL
                   : REFUSE(fitting, "neighbours in shared memory are not neighbours in `%s`", tensor->name);
    if (!is_multiple(stride, fitting->bits, 16)) {
        if (!expr_is_const(stride))
            return REFUSE(fitting, "the stride %s of `%s` is not known to be a multiple of 16 bytes",
                          expr_text(ir, stride), tensor->name);
        return REFUSE(fitting, "a stride of `%s` is %lld bytes, which is no multiple of 16", tensor->name,
                      (long long)(stride->max * fitting->bits / 8));
    }
    plan->map.strides[at - 1] = ix_div(ir, ix_times(ir, expr_cast(ir, TYPE_I64, stride), fitting->bits), 8);
    fields->strides[at - 1] = expr_is_const(stride) ? plan->map.strides[at - 1]->max : 1024;
    return NULL;
}

// The greatest divisor of the extent, up to `limit`, that leaves the parts 128 bytes apart; else any.
static int64_t box_side(const Fitting *fitting, const Digit *digit, int64_t limit) {
    if (digit->extent <= limit) return digit->extent;
    for (int64_t side = limit; side > 1; side--)
        if (digit->extent % side == 0 && side * digit->stride * dtype_bits(fitting->near->buffer->type) % 1024 == 0)
            return side;
    return 1;
}

static const char *start_map(const Fitting *fitting, CopyPlan *plan) {
    Swizzle swizzle = fitting->window.swizzle;
    const Buffer *near = fitting->near->buffer;
    if (buffer_root(fitting->far->buffer)->pointer) return "its tensor is made from a pointer";
    if (tensor_has_operands(fitting->far->buffer)) return "its tensor's shape is not known at launch";
    if (swizzle.bits && (swizzle.bits > 3 || swizzle.shift != 3 || dtype_bits(near->type) << swizzle.base != 128))
        return REFUSE(fitting, "TMA has no swizzle like that of `%s`", near->name);
    if (!fitting->count || fitting->digits[0].stride != 1 || fitting->digits[0].place != 1)
        return REFUSE(fitting, "neighbouring elements are not neighbours in `%s`", near->name);
    plan->repeat_count = 0;
    plan->map = (TensorMapRecipe){.fields = {.type = tensor_map_type(near->type), .l2_promotion = 128}};
    plan->map.fields.swizzle = swizzle.bits ? 16 << swizzle.bits : 0;
    plan->eighths = (int)min64(dtype_bits(near->type), 8);
    return NULL;
}

static const char *finish_map(const Fitting *fitting, CopyPlan *plan, Expr *inner_origin) {
    const Buffer *tensor = fitting->far->buffer;
    TensorMapFields *fields = &plan->map.fields;
    int64_t row = fields->box[0] * dtype_bits(fitting->near->buffer->type) / 8;
    if (plan->eighths < 8) {
        if (!is_multiple(plan->map.sizes[0], plan->eighths, 1) || fields->box[0] * plan->eighths % 8)
            return REFUSE(fitting, "the rows of `%s` are not whole bytes", tensor->name);
        fields->type = MAP_UINT8;
        fields->box[0] = row;
        fields->sizes[0] = fields->sizes[0] * plan->eighths / 8;
        plan->map.sizes[0] = ix_eighths(fitting->planner->ir, plan->map.sizes[0], plan->eighths);
    }
    if (fields->swizzle && row != fields->swizzle)
        return REFUSE(fitting, "its rows of %lld bytes do not fill the %d-byte swizzle", (long long)row,
                      fields->swizzle);
    const char *refusal = tensor_map_why_unusable(fitting->planner->context, fields);
    if (refusal) return refusal;
    // T.tma_copy is the user's word for a start that only the launch knows; the hardware faults if it is wrong.
    plan->start_on_trust =
        fitting->copy->mode == COPY_TMA && inner_origin->uses & USES_BOUND && inner_origin->divisor == 1;
    if (!plan->start_on_trust && !is_multiple(inner_origin, fitting->bits, 16))
        return REFUSE(fitting, "its start within a row of `%s` is not known to be a multiple of 16 bytes",
                      tensor->name);
    if (!fitting->is_load && !is_multiple(tensor->shape[plan->dims[0]], fitting->bits, 16))
        return REFUSE(fitting, "the rows of `%s` do not end on a multiple of 16 bytes", tensor->name);
    return why_misplaced(fitting, plan, 128);
}

static const char *fit_tiled(const Fitting *fitting, CopyPlan *plan) {
    const Region *far = fitting->far;
    const char *refusal = start_map(fitting, plan);
    plan->kind = MOVE_TILED;
    int64_t covered = 1, span = plan->map.fields.swizzle * 8 / dtype_bits(fitting->near->buffer->type);
    unsigned mapped = 0;
    for (int i = 0; i < fitting->count && !refusal; i++) {
        Digit digit = fitting->digits[i];
        if (!plan->repeat_count && digit.stride == covered && digit.place == 1) {
            int64_t side = box_side(fitting, &digit,
                                    i      ? TENSOR_MAP_BOX_LIMIT
                                    : span ? span
                                           : TENSOR_MAP_BOX_LIMIT * 8 / plan->eighths);
            refusal = add_map_dimension(fitting, plan, digit.dim, side);
            mapped |= 1U << digit.dim;
            covered *= side;
            digit = (Digit){digit.dim, side, digit.extent / side, digit.stride * side, digit.axis};
        }
        add_repeat(plan, digit);
    }
    for (int dim = far->buffer->rank - 1; dim >= 0 && !refusal; dim--) {
        bool is_trivial =
            expr_is(far->buffer->shape[dim], 1) && expr_is(far->origin[dim], 0) && expr_is(far->extent[dim], 1);
        if (!(mapped >> dim & 1) && !is_trivial) refusal = add_map_dimension(fitting, plan, dim, 1);
    }
    return refusal ? refusal : finish_map(fitting, plan, far->origin[plan->dims[0]]);
}

// For im2col and gathers: the shared side is rows of one width, with any panels after them.
static const char *fit_rows(const Fitting *fitting, CopyPlan *plan, int64_t *rows) {
    const char *refusal = start_map(fitting, plan);
    const Digit *digits = fitting->digits;
    if (refusal) return refusal;
    if (fitting->count < 2 || digits[0].dim != 1 || digits[1].dim != 0 || digits[1].stride != digits[0].extent)
        return REFUSE(fitting, "the rows of `%s` do not follow one another", fitting->near->buffer->name);
    *rows = box_side(fitting, &digits[1], TENSOR_MAP_BOX_LIMIT);
    add_repeat(plan, (Digit){0, *rows, digits[1].extent / *rows, digits[1].stride * *rows, AXIS_MEM});
    for (int i = 2; i < fitting->count; i++) add_repeat(plan, digits[i]);
    return NULL;
}

static const char *fit_im2col(const Fitting *fitting, CopyPlan *plan) {
    const Im2col *how = &fitting->copy->im2col;
    const Buffer *tensor = fitting->far->buffer;
    int64_t rows = 0, width = fitting->digits[0].extent;
    const char *refusal = fit_rows(fitting, plan, &rows);
    for (int dim = 3; dim >= 0 && !refusal; dim--)
        refusal = add_map_dimension(fitting, plan, dim, dim == 3 ? width : rows);
    if (refusal) return refusal;
    if (tensor->shape[3]->divisor % width || how->column->divisor % width)
        return REFUSE(fitting, "a row of %lld channels may straddle two taps", (long long)width);
    Expr *taps = ix_times(fitting->planner->ir, tensor->shape[3], INT64_C(1) * how->kernel * how->kernel);
    Expr *end = ix_add(fitting->planner->ir, how->column, fitting->near->extent[fitting->near->buffer->rank - 1]);
    if (end->max > taps->max || how->column->min < 0 || how->pixel->min < 0) return "it may reach past the last tap";
    plan->kind = MOVE_IM2COL;
    TensorMapFields *fields = &plan->map.fields;
    fields->im2col = true;
    for (int i = 0; i < 2; i++) {
        fields->element_strides[1 + i] = how->stride;
        fields->lower_corner[i] = -how->pad;
        fields->upper_corner[i] = how->pad - (how->kernel - 1) * how->dilation;
    }
    return finish_map(fitting, plan, how->column);
}

static const char *fit_gather(const Fitting *fitting, CopyPlan *plan) {
    if (!fitting->planner->target->has_tmem) return "gathers and scatters need sm_100a";
    int64_t rows = 0;
    const char *refusal = fit_rows(fitting, plan, &rows);
    if (!refusal && rows != 4) refusal = "its four rows do not follow one another";
    if (!refusal) refusal = add_map_dimension(fitting, plan, 1, fitting->digits[0].extent);
    if (!refusal) refusal = add_map_dimension(fitting, plan, 0, 1);
    plan->kind = MOVE_GATHER;
    return refusal ? refusal : finish_map(fitting, plan, fitting->far->origin[1]);
}

// A peer's side must be row-major, with the same extents, or else one run.
static const char *fit_peer(Fitting *fitting, CopyPlan *plan) {
    Planner *planner = fitting->planner;
    const Region *far = fitting->far;
    Expr *near_extents[MAX_RANK], *far_extents[MAX_RANK];
    int64_t shape[MAX_RANK];
    buffer_shape(buffer_governor(far->buffer), shape);
    if (!layout_equal(buffer_governor(far->buffer)->layout,
                      layout_row_major(planner->context, buffer_governor(far->buffer)->rank, shape)))
        return REFUSE(fitting, "`%s` is not row-major", far->buffer->name);
    int rank = squeezed_extents(fitting->near, near_extents);
    bool alike = rank == squeezed_extents(far, far_extents);
    for (int dim = 0; alike && dim < rank; dim++) alike = near_extents[dim] == far_extents[dim];
    if (alike) return fit_bulk(fitting, plan);
    buffer_shape(fitting->near->buffer, shape);
    if (!region_is_whole(far) || !region_is_whole(fitting->near) ||
        !layout_equal(&fitting->window, layout_row_major(planner->context, fitting->window.rank, shape)))
        return "the shapes differ, and the two sides are not each one run";
    fitting->count = 1;
    fitting->digits[0] = (Digit){far->buffer->rank - 1, 1, region_elements(far), 1, AXIS_MEM};
    return fit_bulk(fitting, plan);
}

static bool reduces_in_place(Combine combine, DType type) {
    bool is_word = type == TYPE_I32 || type == TYPE_U32, is_half = type == TYPE_F16 || type == TYPE_BF16;
    return !combine || is_word || (combine <= COMBINE_MIN && is_half) || (combine == COMBINE_SUM && type == TYPE_F32);
}

static const char *why_not_these_operands(const Fitting *fitting) {
    Planner *planner = fitting->planner;
    const Buffer *near = fitting->near->buffer;
    Buffer *far = fitting->far->buffer;
    if (!planner->target->has_tma) return REFUSE(fitting, "%s has no TMA", planner->target->name);
    bool unpacks =
        far->type == TYPE_E2M1 && near->type == TYPE_E2M1_UNPACKED && fitting->is_load && planner->target->has_fp4;
    if (near->type != far->type && !unpacks &&
        !(dtype_bits(near->type) == 32 && dtype_is_float(near->type) && dtype_bits(far->type) == 32 &&
          dtype_is_float(far->type)))
        return REFUSE(fitting, "it converts %s", dtype_name(fitting->copy->source.buffer->type));
    if (!reduces_in_place(fitting->copy->combine, far->type))
        return REFUSE(fitting, "it has no such atomic on %s", dtype_name(far->type));
    if (far->space != SPACE_GLOBAL) return NULL;
    if (buffer_plan(planner->ir, far)->alignment < 16)
        return REFUSE(fitting, "the address of `%s` is not known to be a multiple of 16 bytes", far->name);
    if (planner->compilation->assumptions.empty) return "a tensor may be empty";
    if (fitting->is_load && far->safe_value && scalar_to_bits(far->safe_value->type, far->safe_value->value) &&
        why_not_inside(fitting))
        return REFUSE(fitting, "it would fill with zero, not with the safe value of `%s`", far->name);
    return NULL;
}

const char *plan_tma(Planner *planner, const Copy *copy, CopyPlan *plan) {
    bool is_load = copy->source.buffer->space == SPACE_GLOBAL;
    Fitting fitting = {planner, copy, is_load ? &copy->target : &copy->source, is_load ? &copy->source : &copy->target,
                       .is_load = is_load};
    fitting.bits = dtype_bits(fitting.far->buffer->type);
    const char *refusal = why_not_these_operands(&fitting);
    if (refusal) return refusal;
    if (!region_window(planner->ir, fitting.near, &fitting.window))
        return REFUSE(
            &fitting,
            "its part of `%s` is not regular: the layout is a table, or an extent or origin is not known well enough",
            fitting.near->buffer->name);
    sort_digits(&fitting);
    plan->bytes = region_elements(fitting.near) * fitting.bits / 8;
    if (copy->peer) return fit_peer(&fitting, plan);
    if (copy->im2col.kernel) return fit_im2col(&fitting, plan);
    if (copy->rows[0]) return fit_gather(&fitting, plan);
    if (plan->tells_leader) return fit_tiled(&fitting, plan);
    if (!fit_bulk(&fitting, plan) && !plan->repeat_count) return NULL;
    refusal = fit_tiled(&fitting, plan);
    return refusal && fit_bulk(&fitting, plan) ? refusal : NULL;
}
