/* The operations that have no state. Each one's values are its inputs, and then its output. */

static void linear_forward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1];
    EACH_STEP apply(X(out, t), NULL, c->w[1].x, c->w[0].x, out.size, in.size, X(in, t));
}
static void linear_backward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1];
    EACH_STEP apply_transposed(D(in, t), D(in, t), c->w[0].x, out.size, in.size, D(out, t));
    add_gradients(c->w[0].d, c->w[1].d, out.size, in.size, b->count, out.d, out.step, in.x, in.step);
}

/* A parameter at each step, or without one the constant options[0]. */
static void fill_forward(Block *b, const Call *c) {
    const Value out = c->v[0];
    EACH_STEP EACH(j, out.size) EACH_HALF
        X(out, t)[j].v[s] = splat(c->w[0].x ? c->w[0].x[j] : c->options[0]);
}
static void fill_backward(Block *b, const Call *c) {
    if (c->w[0].d) add_gradients(NULL, c->w[0].d, c->v[0].size, 0, b->count, c->v[0].d, c->v[0].step, NULL, 0);
}

static void copy_forward(Block *b, const Call *c) {
    EACH_STEP copy_rows(X(c->v[1], t), X(c->v[0], t), c->v[0].size);
}
static void copy_backward(Block *b, const Call *c) {
    EACH_STEP add_rows(D(c->v[0], t), D(c->v[1], t), c->v[0].size);
}

static void add_forward(Block *b, const Call *c) {
    EACH_STEP {
        const Row *first = X(c->v[0], t), *second = X(c->v[1], t);
        Row *out = X(c->v[2], t);
        for (Int j = c->v[2].size; j--;) EACH_HALF out[j].v[s] = first[j].v[s] + second[j].v[s];
    }
}
static void add_backward(Block *b, const Call *c) {
    EACH_STEP EACH(which, 2) add_rows(D(c->v[which], t), D(c->v[2], t), c->v[2].size);
}

/* A second factor of one row multiplies all rows of the first. */
static void multiply_forward(Block *b, const Call *c) {
    const Value first = c->v[0], second = c->v[1], out = c->v[2];
    const Int pitch = second.size > 1;
    EACH_STEP EACH(j, out.size) EACH_HALF
        X(out, t)[j].v[s] = X(first, t)[j].v[s] * X(second, t)[j * pitch].v[s];
}
static void multiply_backward(Block *b, const Call *c) {
    const Value first = c->v[0], second = c->v[1], out = c->v[2];
    const Int pitch = second.size > 1;
    EACH_STEP EACH(j, out.size) EACH_HALF {
        const Vec d = D(out, t)[j].v[s];
        D(first, t)[j].v[s] += d * X(second, t)[j * pitch].v[s];
        D(second, t)[j * pitch].v[s] += d * X(first, t)[j].v[s];
    }
}

/* outer * f(inner * x) for the function options[0]. It keeps its slope in a third value. */
enum { IDENTITY, SIGMOID, TANH, EXP, SOFTPLUS, SILU, GELU, INVERSE_OF_AT_LEAST_1, ONE_MINUS_ABS };

INLINED Vec function_at(int kind, Vec x, Vec *slope) {
    Vec y;
    switch (kind) {
    case SIGMOID: return y = sigmoid(x), *slope = y * (1.0f - y), y;
    case TANH: return y = hyperbolic_tangent(x), *slope = 1.0f - y * y, y;
    case EXP: return *slope = bounded_exp(x);
    case SOFTPLUS: return *slope = sigmoid(x), softplus(x);
    case SILU: return y = sigmoid(x), *slope = y * (1.0f + x * (1.0f - y)), x * y;
    case GELU: { /* The normal tail is Abramowitz and Stegun's 26.2.17. */
        const Vec density = 0.39894228f * bounded_exp(-0.5f * x * x);
        const Vec t = 1.0f / (1.0f + 0.2316419f * where(x < 0.0f, -x, x));
        const Vec high = 1.781477937f + t * (-1.821255978f + t * 1.330274429f);
        const Vec tail = density * t * (0.319381530f + t * (-0.356563782f + t * high));
        return y = where(x < 0.0f, tail, 1.0f - tail), *slope = y + x * density, x * y;
    }
    case INVERSE_OF_AT_LEAST_1: {
        const Vec size = where(x < 0.0f, -x, x);
        y = 1.0f / where(size < 1.0f, splat(1), size);
        return *slope = where(size < 1.0f, splat(0), -y / x), y;
    }
    case ONE_MINUS_ABS:
        *slope = where(x < 0.0f, splat(1), where(x > 0.0f, splat(-1), splat(0)));
        return 1.0f + *slope * x;
    default: return *slope = splat(1), x;
    }
}

static void function_forward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1], slopes = c->v[2];
    const float inner = c->options[1], outer = c->options[2];
    Vec slope;
#define FOR_KIND(kind) \
    if (c->options[0] == kind) EACH_STEP EACH(j, in.size) UNROLLED EACH_HALF { \
        X(out, t)[j].v[s] = outer * function_at(kind, inner * X(in, t)[j].v[s], &slope); \
        X(slopes, t)[j].v[s] = inner * outer * slope; \
    }
    FOR_KIND(IDENTITY) FOR_KIND(SIGMOID) FOR_KIND(TANH) FOR_KIND(EXP) FOR_KIND(SOFTPLUS)
    FOR_KIND(SILU) FOR_KIND(GELU) FOR_KIND(INVERSE_OF_AT_LEAST_1) FOR_KIND(ONE_MINUS_ABS)
}
static void function_backward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1], slopes = c->v[2];
    EACH_STEP EACH(j, in.size) EACH_HALF
        D(in, t)[j].v[s] += D(out, t)[j].v[s] * X(slopes, t)[j].v[s];
}

static inline void softmax_of(Row *out, const Row *in, Int size) {
    EACH_HALF {
        Vec top = in[0].v[s], sum = {0};
        EACH(j, size) top = where(in[j].v[s] > top, in[j].v[s], top);
        EACH(j, size) sum += out[j].v[s] = bounded_exp(in[j].v[s] - top);
        EACH(j, size) out[j].v[s] /= sum;
    }
}
static void softmax_forward(Block *b, const Call *c) {
    EACH_STEP softmax_of(X(c->v[1], t), X(c->v[0], t), c->v[0].size);
}
static void softmax_backward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1];
    EACH_STEP EACH_HALF {
        Vec mean = {0};
        EACH(j, in.size) mean += D(out, t)[j].v[s] * X(out, t)[j].v[s];
        EACH(j, in.size) D(in, t)[j].v[s] += X(out, t)[j].v[s] * (D(out, t)[j].v[s] - mean);
    }
}

/* (x - mean) / sqrt(squares / divisor + epsilon) * gain + bias. The options say whether to take
 * the mean, and give the divisor and epsilon. A third value keeps the mean and 1 / the root. */
static void norm_forward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1], kept = c->v[2];
    const float *gain = c->w[0].x, *bias = c->w[1].x, divisor = c->options[1], epsilon = c->options[2];
    const int is_centred = c->options[0];
    EACH_STEP {
        const Row *x = X(in, t);
        Row mean = {0}, scale = {0};
        if (is_centred) EACH(j, in.size) EACH_HALF mean.v[s] += x[j].v[s];
        EACH_HALF mean.v[s] /= (float)in.size;
        EACH(j, in.size) EACH_HALF scale.v[s] += (x[j].v[s] - mean.v[s]) * (x[j].v[s] - mean.v[s]);
        EACH(lane, LANES) scale.f[lane] = 1.0f / sqrtf(scale.f[lane] / divisor + epsilon);
        EACH(j, in.size) {
            const float times = gain ? gain[j] : 1.0f, plus = bias ? bias[j] : 0.0f;
            EACH_HALF X(out, t)[j].v[s] = (x[j].v[s] - mean.v[s]) * scale.v[s] * times + plus;
        }
        X(kept, t)[0] = mean, X(kept, t)[1] = scale;
    }
}
static void norm_backward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1], kept = c->v[2];
    const float *gain = c->w[0].x, divisor = c->options[1], share = c->options[0] / in.size;
    Row *d_gain = scratch(b, 2 * in.size), *d_bias = d_gain + in.size;
    if (!d_gain) return;
    EACH_STEP {
        const Row *x = X(in, t), *d = D(out, t), centre = X(kept, t)[0], scale = X(kept, t)[1];
        Row mean = {0}, along = {0};
        EACH(j, in.size) EACH_HALF {
            const Vec plain = (x[j].v[s] - centre.v[s]) * scale.v[s];
            const Vec d_plain = d[j].v[s] * (gain ? gain[j] : 1.0f);
            d_gain[j].v[s] += d[j].v[s] * plain, d_bias[j].v[s] += d[j].v[s];
            mean.v[s] += d_plain, along.v[s] += d_plain * plain;
        }
        EACH_HALF mean.v[s] *= share, along.v[s] *= scale.v[s] / divisor;
        EACH(j, in.size) EACH_HALF {
            const Vec d_plain = d[j].v[s] * (gain ? gain[j] : 1.0f);
            D(in, t)[j].v[s] += scale.v[s] * (d_plain - mean.v[s] - (x[j].v[s] - centre.v[s]) * along.v[s]);
        }
    }
    if (c->w[0].d) EACH(j, in.size) c->w[0].d[j] += lane_total(d_gain + j);
    if (c->w[1].d) EACH(j, in.size) c->w[1].d[j] += lane_total(d_bias + j);
}

/* Each channel's own causal filter. The weight is (options[0], channels), with the present last.
 * One pass applies TAPS of its rows. */
#define TAPS 4
#define EACH_TAP UNROLLED for (int i = 0; i < TAPS; i++)

/* The step at a distance `lag` from step t, which lies before it for a `direction` of -1. `reaches`
 * says in which lanes that is the same string. It is nowhere for a lag past the filter. */
typedef struct {
    Int step, row;
    IntVec reaches[2];
} Tap;

static inline Tap tap_at(const Block *b, Int t, Int lag, Int direction, Int taps) {
    const Row *room = direction < 0 ? &b->steps[t].position : &b->steps[t].left;
    const float needed = lag < taps ? lag : INFINITY;
    return (Tap){larger(0, smaller(t + direction * lag, b->count - 1)), larger(0, taps - 1 - lag),
                 {room->v[0] >= needed, room->v[1] >= needed}};
}

static void convolution_forward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1];
    const Int taps = c->options[0], size = in.size;
    const float *filters = c->w[0].x, *bias = c->w[1].x;
    EACH_STEP for (Int lag = 0; lag < taps; lag += TAPS) {
        Tap tap[TAPS];
        EACH_TAP tap[i] = tap_at(b, t, lag + i, -1, taps);
        EACH(j, size) EACH_HALF {
            Vec sum = lag ? X(out, t)[j].v[s] : splat(bias ? bias[j] : 0.0f);
            EACH_TAP sum += filters[tap[i].row * size + j] * where(tap[i].reaches[s], X(in, tap[i].step)[j].v[s], splat(0));
            X(out, t)[j].v[s] = sum;
        }
    }
}
static void convolution_backward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1];
    const Int taps = c->options[0], size = in.size;
    const float *filters = c->w[0].x;
    for (Int lag = 0; lag < taps; lag += TAPS) {
        /* For each channel, the gradients of the taps and of the bias. */
        Vec(*sums)[TAPS + 1] = (void *)scratch(b, size * (TAPS + 2) / 2);
        if (!sums) return;
        EACH_STEP {
            Tap tap[TAPS];
            EACH_TAP tap[i] = tap_at(b, t, lag + i, 1, taps);
            EACH(j, size) {
                const Vec x[2] = {X(in, t)[j].v[0], X(in, t)[j].v[1]};
                Vec d_x[2] = {D(in, t)[j].v[0], D(in, t)[j].v[1]};
                EACH_TAP {
                    Vec sum = sums[j][i];
                    EACH_HALF {
                        const Vec d = where(tap[i].reaches[s], D(out, tap[i].step)[j].v[s], splat(0));
                        d_x[s] += filters[tap[i].row * size + j] * d, sum += d * x[s];
                    }
                    sums[j][i] = sum;
                }
                sums[j][TAPS] += D(out, t)[j].v[0] + D(out, t)[j].v[1];
                EACH_HALF D(in, t)[j].v[s] = d_x[s];
            }
        }
        EACH(j, size) {
            EACH(i, smaller(TAPS, taps - lag)) c->w[0].d[(taps - 1 - lag - i) * size + j] += total(sums[j][i]);
            if (c->w[1].d && !lag) c->w[1].d[j] += total(sums[j][TAPS]);
        }
    }
}

/* The sine and cosine of each position times each of the weight's rates. */
static void sinusoids_forward(Block *b, const Call *c) {
    const Value out = c->v[0];
    float *table = (float *)scratch(b, groups_of(b->time * out.size));
    if (!table) return;
    EACH(position, b->time) EACH(j, out.size / 2) {
        const float angle = position * c->w[0].x[j];
        table[position * out.size + 2 * j] = sinf(angle);
        table[position * out.size + 2 * j + 1] = cosf(angle);
    }
    EACH_STEP {
        int32_t positions[LANES];
        EACH(lane, LANES) positions[lane] = b->steps[t].position.f[lane];
        gather(X(out, t), table, positions, out.size, out.size);
    }
}
static void sinusoids_backward(Block *b, const Call *c) {}

/* Turns each pair of rows by an angle of the sinusoids, which repeat for each head. */
static void rotate_forward(Block *b, const Call *c) {
    const Value in = c->v[0], turns = c->v[1], out = c->v[2];
    EACH_STEP for (Int head = 0; head < in.size; head += turns.size) {
        const Row *x = X(in, t) + head, *turn = X(turns, t);
        Row *y = X(out, t) + head;
        for (Int j = 0; j < turns.size; j += 2) EACH_HALF {
            y[j].v[s] = x[j].v[s] * turn[j + 1].v[s] - x[j + 1].v[s] * turn[j].v[s];
            y[j + 1].v[s] = x[j].v[s] * turn[j].v[s] + x[j + 1].v[s] * turn[j + 1].v[s];
        }
    }
}
static void rotate_backward(Block *b, const Call *c) {
    const Value in = c->v[0], turns = c->v[1], out = c->v[2];
    EACH_STEP for (Int head = 0; head < in.size; head += turns.size) {
        const Row *d_y = D(out, t) + head, *turn = X(turns, t);
        Row *d_x = D(in, t) + head;
        for (Int j = 0; j < turns.size; j += 2) EACH_HALF {
            d_x[j].v[s] += d_y[j].v[s] * turn[j + 1].v[s] + d_y[j + 1].v[s] * turn[j].v[s];
            d_x[j + 1].v[s] += d_y[j + 1].v[s] * turn[j + 1].v[s] - d_y[j].v[s] * turn[j].v[s];
        }
    }
}

/* On the way back, this comes before the first operation that adds to a value's gradient. */
static void clear_forward(Block *b, const Call *c) {}
static void clear_backward(Block *b, const Call *c) { clear_rows(c->v[0].d, b->count * c->v[0].step); }
