/* A whole pre-norm Transformer block with causal attention, LayerNorm, GELU and no dropout.
 * `turns` is (time, size / 2, 2), the sines and cosines of rotary positions, or NULL. */

typedef struct {
    Int batch, time, width, heads, size, middle, breaks_stick;
} BlockSizes;

/* The parameters, or their gradients, as they lie in one array. */
typedef struct {
    float *norm1, *qkv, *qkv_bias, *out, *out_bias, *norm2, *up, *up_bias, *down, *down_bias, *end;
} BlockWeights;

static BlockWeights weights_in(float *at, const BlockSizes *n) {
    const Int inner = n->heads * n->size;
    BlockWeights w;
    w.norm1 = at, w.qkv = w.norm1 + 2 * n->width, w.qkv_bias = w.qkv + 3 * inner * n->width;
    w.out = w.qkv_bias + 3 * inner, w.out_bias = w.out + n->width * inner;
    w.norm2 = w.out_bias + n->width, w.up = w.norm2 + 2 * n->width;
    w.up_bias = w.up + n->middle * n->width, w.down = w.up_bias + n->middle;
    w.down_bias = w.down + n->width * n->middle, w.end = w.down_bias + n->width;
    return w;
}

/* Where the rows lie that a position keeps for the backward pass. A norm keeps its output, then
 * the same before its gain and bias, and then 1 / the standard deviation. */
typedef struct {
    Int norm1, qkv, mixed, norm2, active, slope, step;
} BlockRows;

static BlockRows rows_in(const BlockSizes *n) {
    const Int inner = n->heads * n->size, norm = 2 * n->width + 1;
    BlockRows at = {0, norm, norm + 3 * inner, norm + 4 * inner, 2 * norm + 4 * inner};
    /* An odd step, so that positions do not fall on the same cache sets. */
    at.slope = at.active + n->middle, at.step = (at.slope + n->middle) | 1;
    return at;
}

static void normalise(Row *kept, const Row *x, const float *gain, Int width) {
    Row *plain = kept + width, *scale = plain + width;
    EACH_HALF {
        Vec mean = {0}, variance = {0};
        for (Int j = 0; j < width; j++) mean += x[j].v[s];
        mean /= (float)width;
        for (Int j = 0; j < width; j++) variance += (x[j].v[s] - mean) * (x[j].v[s] - mean);
        for (int i = 0; i < WIDTH; i++) scale->v[s][i] = 1.0f / sqrtf(variance[i] / width + 1e-5f);
        for (Int j = 0; j < width; j++) {
            plain[j].v[s] = (x[j].v[s] - mean) * scale->v[s];
            kept[j].v[s] = plain[j].v[s] * gain[j] + gain[width + j];
        }
    }
}

/* Adds to `d_x`, and to the lanes of `d_gain`, which goes on with the bias's. */
static void normalise_backward(Row *d_x, Row *d_gain, const Row *d, const Row *kept,
                               const float *gain, Int width) {
    const Row *plain = kept + width, *scale = plain + width;
    EACH_HALF {
        Vec mean = {0}, along = {0};
        for (Int j = 0; j < width; j++) {
            d_gain[j].v[s] += d[j].v[s] * plain[j].v[s];
            d_gain[width + j].v[s] += d[j].v[s];
            mean += d[j].v[s] * gain[j];
            along += d[j].v[s] * gain[j] * plain[j].v[s];
        }
        mean /= (float)width, along /= (float)width;
        for (Int j = 0; j < width; j++)
            d_x[j].v[s] += scale->v[s] * (d[j].v[s] * gain[j] - mean - plain[j].v[s] * along);
    }
}

/* GELU in place, and its derivative. The normal tail is Abramowitz and Stegun's 26.2.17. */
static void gelu(Row *x, Row *slope, Int count) {
    for (Int j = 0; j < count; j++) EACH_HALF {
        const Vec value = x[j].v[s], density = 0.39894228f * bounded_exp(-0.5f * value * value);
        const Vec t = 1.0f / (1.0f + 0.2316419f * where(value < 0.0f, -value, value));
        const Vec high = 1.781477937f + t * (-1.821255978f + t * 1.330274429f);
        const Vec tail = density * t * (0.319381530f + t * (-0.356563782f + t * high));
        const Vec below = where(value < 0.0f, tail, 1.0f - tail);
        x[j].v[s] = value * below;
        slope[j].v[s] = below + value * density;
    }
}

/* Copies a head's rows of each position, turned by `direction` times their rotary angle. */
static void copy_head(Row *to, Int to_step, const Row *from, Int from_step, const BlockSizes *n,
                      const float *turns, float direction) {
    for (Int t = 0; t < n->time; t++, to += to_step, from += from_step) {
        if (!turns) memcpy(to, from, n->size * sizeof(Row));
        for (Int j = 0; turns && j < n->size; j += 2) EACH_HALF {
            const float sine = direction * turns[t * n->size + j], cosine = turns[t * n->size + j + 1];
            to[j].v[s] = from[j].v[s] * cosine - from[j + 1].v[s] * sine;
            to[j + 1].v[s] = from[j].v[s] * sine + from[j + 1].v[s] * cosine;
        }
    }
}

/* All heads, from the `qkv` rows of `kept` to its `mixed` rows; or, with `d`, the other way there. */
static void attend_all(const BlockSizes *n, const float *turns, const float *slopes, Row *kept,
                       Row *d, Row *scratch) {
    const BlockRows at = rows_in(n);
    const Int size = n->size, span = n->time * size, inner = n->heads * size;
    const Attention kind = {n->time, size, 1, n->breaks_stick, 0, slopes};
    const Row length = {{splat(n->time), splat(n->time)}};
    for (Int head = 0; head < n->heads; head++) {
        const Int qkv = at.qkv + head * size, mixed = at.mixed + head * size;
        for (Int which = 0; which < 3; which++)
            copy_head(scratch + which * span, size, kept + qkv + which * inner, at.step, n,
                      which < 2 ? turns : NULL, 1);
        if (d) copy_head(scratch + 6 * span, size, d + mixed, at.step, n, NULL, 0);
        attend(kind, head, &length, NULL, d != NULL, scratch);
        if (!d) copy_head(kept + mixed, at.step, scratch + 6 * span, size, n, NULL, 0);
        for (Int which = 0; d && which < 3; which++)
            copy_head(d + qkv + which * inner, at.step, scratch + (3 + which) * span, size, n,
                      which < 2 ? turns : NULL, -1);
    }
}

static inline void add_rows(Row *to, const Row *from, Int count) {
    for (Int j = 0; j < count; j++) EACH_HALF to[j].v[s] += from[j].v[s];
}

/* `all_kept` is NULL where no gradient is wanted. */
Int block_forward(Int parts, const BlockSizes *n, const float *x, float *weights, const float *turns,
                  const float *slopes, float *out, Row *all_kept) {
    const Int time = n->time, width = n->width, inner = n->heads * n->size, middle = n->middle;
    const Int blocks = blocks_of(n->batch), own = time * width + width + HEAD_SCRATCH(time, n->size);
    const BlockWeights w = weights_in(weights, n);
    const BlockRows at = rows_in(n);
    int failed = 0;
    IN_PARALLEL EACH_PART {
        Row *stream = aligned_alloc(sizeof(Row), (own + !all_kept * time * at.step) * sizeof(Row));
        if (!stream) { failed = 1; continue; }
        Row *change = stream + time * width, *scratch = change + width;
        for (Int block = SHARE_START(blocks); block < SHARE_END(blocks); block++) {
            const Int first = block * LANES, lanes = smaller(LANES, n->batch - first);
            Row *kept = all_kept ? all_kept + block * time * at.step : stream + own;
            for (Int t = 0; t < time; t++) {
                Row *k = kept + t * at.step, *hidden = stream + t * width;
                gather(hidden, x + (first * time + t) * width, time * width, width, lanes);
                normalise(k + at.norm1, hidden, w.norm1, width);
                apply(k + at.qkv, w.qkv, 3 * inner, width, width, 1, w.qkv_bias, k + at.norm1);
            }
            attend_all(n, turns, slopes, kept, NULL, scratch);
            for (Int t = 0; t < time; t++) {
                Row *k = kept + t * at.step, *hidden = stream + t * width;
                apply(change, w.out, width, inner, inner, 1, w.out_bias, k + at.mixed);
                add_rows(hidden, change, width);
                normalise(k + at.norm2, hidden, w.norm2, width);
                apply(k + at.active, w.up, middle, width, width, 1, w.up_bias, k + at.norm2);
                gelu(k + at.active, k + at.slope, middle);
                apply(change, w.down, width, middle, middle, 1, w.down_bias, k + at.active);
                add_rows(hidden, change, width);
                scatter(hidden, out + (first * time + t) * width, time * width, width, lanes);
            }
        }
        free(stream);
    }
    return failed;
}

/* Gradients lie in `d` as their values do in `kept`. The stream's take the place of the norms':
 * that at the block's output is in `norm2`, and that after attention in `norm1`. */
Int block_backward(Int parts, const BlockSizes *n, const float *d_out, float *weights,
                   const float *turns, const float *slopes, Row *all_kept, float *d_x,
                   float *d_weights) {
    const Int time = n->time, width = n->width, inner = n->heads * n->size, middle = n->middle;
    const Int blocks = blocks_of(n->batch);
    const BlockWeights w = weights_in(weights, n);
    const BlockRows at = rows_in(n);
    const Int step = at.step, own = 5 * width + time * step + HEAD_SCRATCH(time, n->size);
    int failed = 0;
    IN_PARALLEL EACH_PART {
        Row *d_gains = aligned_alloc(sizeof(Row), own * sizeof(Row));
        if (!d_gains) { failed = 1; continue; }
        memset(d_gains, 0, 4 * width * sizeof(Row));
        Row *d_normed = d_gains + 4 * width, *d = d_normed + width, *scratch = d + time * step;
        const BlockWeights g = weights_in(d_weights + part * (w.end - weights), n);
        for (Int block = SHARE_START(blocks); block < SHARE_END(blocks); block++) {
            const Int first = block * LANES, lanes = smaller(LANES, n->batch - first);
            Row *kept = all_kept + block * time * step;
            for (Int t = 0; t < time; t++) {
                Row *k = kept + t * step, *e = d + t * step, *d_active = e + at.active;
                gather(e + at.norm2, d_out + (first * time + t) * width, time * width, width, lanes);
                apply(d_active, w.down, middle, width, 1, middle, NULL, e + at.norm2);
                for (Int j = 0; j < middle; j++) EACH_HALF d_active[j].v[s] *= k[at.slope + j].v[s];
                apply(d_normed, w.up, width, middle, 1, width, NULL, d_active);
                memcpy(e + at.norm1, e + at.norm2, width * sizeof(Row));
                normalise_backward(e + at.norm1, d_gains + 2 * width, d_normed, k + at.norm2, w.norm2, width);
                apply(e + at.mixed, w.out, inner, width, 1, inner, NULL, e + at.norm1);
            }
            add_gradients(g.down, g.down_bias, width, middle, time, d + at.norm2, step, kept + at.active, step);
            add_gradients(g.up, g.up_bias, middle, width, time, d + at.active, step, kept + at.norm2, step);
            add_gradients(g.out, g.out_bias, width, inner, time, d + at.norm1, step, kept + at.mixed, step);
            attend_all(n, turns, slopes, kept, d, scratch);
            add_gradients(g.qkv, g.qkv_bias, 3 * inner, width, time, d + at.qkv, step, kept + at.norm1, step);
            for (Int t = 0; t < time; t++) {
                Row *k = kept + t * step, *e = d + t * step;
                apply(d_normed, w.qkv, width, 3 * inner, 1, width, NULL, e + at.qkv);
                normalise_backward(e + at.norm1, d_gains, d_normed, k + at.norm1, w.norm1, width);
                scatter(e + at.norm1, d_x + (first * time + t) * width, time * width, width, lanes);
            }
        }
        for (Int j = 0; j < 2 * width; j++) {
            g.norm1[j] = total(d_gains[j].v[0] + d_gains[j].v[1]);
            g.norm2[j] = total(d_gains[2 * width + j].v[0] + d_gains[2 * width + j].v[1]);
        }
        free(d_gains);
    }
    return failed;
}
