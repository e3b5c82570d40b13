/* One head of scaled dot-product attention. The values are the query, key, value and output. On the
 * way back the weights are computed again. */
enum { IS_CAUSAL, BREAKS_STICK, ALIBI_SLOPE, DROPOUT, HEAD };

static inline Vec dropout_scale(BitsVec stream, BitsVec index, double rate) {
    BitsVec x = stream + index * 0x9E3779B9u; /* MurmurHash3's finaliser, as a counter's hash */
    x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
    x = (x ^ (x >> 13)) * 0xC2B2AE35u;
    return where((x ^ (x >> 16)) >= (uint32_t)(rate * 4294967296.0), splat(1 / (1 - rate)), splat(0));
}

/* out[u] is the dot product of `one` with the u-th of `count` vectors that lie `step` apart. */
static inline void dot_each(Row *out, const Row *one, const Row *many, Int step, Int count, Int size) {
    for (Int first = 0; first < count; first += 4) {
        const Row *other[4];
        Row sum[4] = {0};
        UNROLLED for (int i = 0; i < 4; i++) other[i] = many + smaller(first + i, count - 1) * step;
        EACH(j, size) UNROLLED EACH_HALF UNROLLED for (int i = 0; i < 4; i++)
            sum[i].v[s] += one[j].v[s] * other[i][j].v[s];
        UNROLLED for (int i = 0; i < 4; i++) EACH_HALF out[first + i].v[s] = sum[i].v[s];
    }
}

/* Adds the weighted sum of those vectors to `out`. */
static inline void add_mixture(Row *out, const Row *weights, const Row *many, Int step, Int count, Int size) {
    for (Int first = 0; first < size; first += 4) {
        const Row *feature[4];
        Row sum[4] = {0};
        UNROLLED for (int i = 0; i < 4; i++) feature[i] = many + smaller(first + i, size - 1);
        EACH(u, count) UNROLLED EACH_HALF UNROLLED for (int i = 0; i < 4; i++)
            sum[i].v[s] += weights[u].v[s] * feature[i][u * step].v[s];
        UNROLLED for (int i = 0; i < 4; i++)
            if (first + i < size) EACH_HALF out[first + i].v[s] += sum[i].v[s];
    }
}

/* Adds `one`, times a weight, to each of those vectors. */
static inline void add_to_each(Row *many, const Row *weights, const Row *one, Int step, Int count, Int size) {
    EACH(u, count) {
        const Row weight = weights[u];
        EACH(j, size) EACH_HALF many[u * step + j].v[s] += weight.v[s] * one[j].v[s];
    }
}

/* Step t's weights of the `count` keys from step t - behind on: before dropout in `p`, and after it
 * in `used`. Under stick-breaking, `taken` has the share of the stick that each key takes. */
static void attention_weights(const Block *b, const Call *c, const Value key, Int t, Int count,
                              Row *p, Row *used, Row *taken) {
    const Step *now = b->steps + t;
    const float scale = 1.0f / sqrtf(key.size), slope = c->options[ALIBI_SLOPE];
    dot_each(p, X(c->v[0], t), X(key, t - now->behind), key.step, count, key.size);
    EACH_HALF {
        const Vec position = now->position.v[s], left = now->left.v[s];
        Vec top = splat(-INFINITY), sum = {0}, stick = splat(1);
#define DISTANCE ((float)(now->behind - u))
#define IS_OWN ((position >= DISTANCE) & (left >= -DISTANCE))
        EACH(u, count) {
            p[u].v[s] = where(IS_OWN, p[u].v[s] * scale - slope * DISTANCE, splat(-INFINITY));
            top = where(p[u].v[s] > top, p[u].v[s], top);
        }
        if (c->options[BREAKS_STICK]) {
            for (Int u = count - 1; u >= 0; u--) {
                const Vec odds_against = bounded_exp(-p[u].v[s]);
                taken[u].v[s] = where(IS_OWN, 1.0f / (1.0f + odds_against), splat(0));
                p[u].v[s] = stick * taken[u].v[s];
                stick *= taken[u].v[s] * odds_against;
            }
        } else {
            EACH(u, count) sum += p[u].v[s] = where(IS_OWN, bounded_exp(p[u].v[s] - top), splat(0));
            sum = 1.0f / sum;
            EACH(u, count) p[u].v[s] *= sum;
        }
        if (used == p) continue;
        BitsVec stream, own = __builtin_convertvector(position, BitsVec);
        EACH(i, WIDTH) stream[i] = b->streams[larger(0, now->record[s * WIDTH + i]) / b->time];
        own += (own + (uint32_t)(c->options[HEAD] * b->time)) * (uint32_t)b->time;
        EACH(u, count) used[u].v[s] =
            p[u].v[s] * dropout_scale(stream, own + (uint32_t)(u - now->behind), c->options[DROPOUT]);
    }
}

static inline Int key_count(const Block *b, const Call *c, Int t) {
    return b->steps[t].behind + !c->options[BREAKS_STICK] + (c->options[IS_CAUSAL] ? 0 : b->steps[t].ahead);
}

static void attention_forward(Block *b, const Call *c) {
    const Int size = c->v[0].size, most = 2 * b->time + 4;
    Row *p = scratch(b, 3 * most + 2 * b->count * size), *used = c->options[DROPOUT] ? p + most : p;
    if (!p) return;
    const Value key = gathered(b, c->v[1], p + 3 * most), value = gathered(b, c->v[2], key.d);
    EACH_STEP {
        const Int count = key_count(b, c, t);
        attention_weights(b, c, key, t, count, p, used, p + 2 * most);
        clear_rows(X(c->v[3], t), size);
        add_mixture(X(c->v[3], t), used, X(value, t - b->steps[t].behind), size, count, size);
    }
}

static void attention_backward(Block *b, const Call *c) {
    const Value query = c->v[0], out = c->v[3];
    const Int size = query.size, most = 2 * b->time + 4, span = b->count * size;
    const float scale = 1.0f / sqrtf(size);
    Row *p = scratch(b, 4 * most + 4 * span), *used = c->options[DROPOUT] ? p + most : p;
    if (!p) return;
    Row *taken = p + 2 * most, *d_p = taken + most;
    const Value key = gathered(b, c->v[1], d_p + most), value = gathered(b, c->v[2], key.d + span);
    EACH_STEP {
        const Int count = key_count(b, c, t), first = t - b->steps[t].behind;
        attention_weights(b, c, key, t, count, p, used, taken);
        dot_each(d_p, D(out, t), X(value, first), size, count, size);
        add_to_each(D(value, first), used, D(out, t), size, count, size);
        EACH_HALF {
            Vec sum = {0};
            if (c->options[BREAKS_STICK]) { /* A key takes its share from itself and all before it. */
                EACH(u, count) {
                    const Vec own = d_p[u].v[s] * used[u].v[s];
                    d_p[u].v[s] = (own - taken[u].v[s] * (sum += own)) * scale;
                }
            } else {
                EACH(u, count) sum += d_p[u].v[s] *= used[u].v[s];
                EACH(u, count) d_p[u].v[s] = (d_p[u].v[s] - p[u].v[s] * sum) * scale;
            }
        }
        add_mixture(D(query, t), d_p, X(key, first), size, count, size);
        add_to_each(D(key, first), d_p, X(query, t), size, count, size);
    }
    EACH_STEP add_rows(D(c->v[1], t), D(key, t), size), add_rows(D(c->v[2], t), D(value, t), size);
}
