/* Scaled dot-product attention with dropout, for the few dimensions a head has here.
 * `qkv` is (batch, time, 3, heads, size), and keys from lengths[b] on are hidden from string b.
 * With `d_out` it writes the gradient of `qkv` to `out`, computing the weights again. */

static inline Vec kept_scale(BitsVec stream, uint32_t index, uint32_t threshold, float scale) {
    BitsVec x = stream + index * 0x9E3779B9u; /* MurmurHash3's finaliser, as a counter's hash */
    x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
    x = (x ^ (x >> 13)) * 0xC2B2AE35u;
    return where((x ^ (x >> 16)) >= threshold, splat(scale), splat(0));
}

/* Products of such numbers would be denormal, and slow. */
static inline Vec unless_tiny(Vec x) { return where(x < 1e-12f, splat(0), x); }

/* `dropped` is a share of 2^32. `slopes` are ALiBi's, or NULL. With `breaks_stick`, stick-breaking
 * takes the place of the softmax. */
typedef struct {
    Int time, size, causal, breaks_stick, dropped;
    const float *slopes;
} Attention;

/* One head of LANES strings. `q` is the start of a scratch space of (time, size) blocks: queries,
 * keys, values, their three gradients, and the output; or the output's gradient, if `backward`. */
#define HEAD_SCRATCH(time, size) (7 * (time) * (size) + 4 * (time))

static void attend(Attention kind, Int head, const Row *length, const BitsVec *stream, Int backward,
                   Row *q) {
    const Int time = kind.time, size = kind.size, span = time * size, dropped = kind.dropped;
    const Int causal = kind.causal, breaks_stick = kind.breaks_stick;
    const float scale = 1.0f / sqrtf(size), boost = 1.0 / (1.0 - dropped / 4294967296.0);
    const float *slopes = kind.slopes;
    Row *k = q + span, *v = k + span, *d_q = v + span, *d_k = d_q + span, *d_v = d_k + span;
    Row *o = d_v + span, *p = o + span, *used = p + time, *d_p = used + time, *taken = d_p + time;
    if (backward) memset(d_q, 0, 3 * span * sizeof(Row));
    for (Int t = 0; t < time; t++) EACH_HALF {
        const Int keys = breaks_stick ? t : causal ? t + 1 : time, at = t * size;
        Vec top = splat(-INFINITY), sum = {0}, mean = {0};
        for (Int u = 0; u < keys; u++) {
            Vec score = {0};
            for (Int j = 0; j < size; j++) score += q[at + j].v[s] * k[u * size + j].v[s];
            score = slopes ? score * scale - slopes[head] * (t - u) : score * scale;
            p[u].v[s] = score = where(length->v[s] > (float)u, score, splat(-INFINITY));
            top = where(score > top, score, top);
        }
        if (breaks_stick) {
            Vec left = splat(1);
            for (Int u = keys - 1; u >= 0; u--) {
                Vec odds_against = bounded_exp(-p[u].v[s]);
                taken[u].v[s] = 1.0f / (1.0f + odds_against);
                Vec weight = left * taken[u].v[s];
                p[u].v[s] = unless_tiny(weight);
                left = unless_tiny(weight * odds_against);
            }
        } else {
            for (Int u = 0; u < keys; u++)
                sum += p[u].v[s] = where(length->v[s] > (float)u, bounded_exp(p[u].v[s] - top), splat(0));
            sum = 1.0f / sum;
            for (Int u = 0; u < keys; u++) p[u].v[s] *= sum;
        }
        for (Int u = 0; u < keys; u++) {
            used[u].v[s] = p[u].v[s];
            if (dropped)
                used[u].v[s] *= kept_scale(stream[s], (head * time + t) * time + u, dropped, boost);
        }
        if (!backward) {
            for (Int j = 0; j < size; j++) {
                Vec mixed = {0};
                for (Int u = 0; u < keys; u++) mixed += used[u].v[s] * v[u * size + j].v[s];
                o[at + j].v[s] = mixed;
            }
            continue;
        }
        for (Int u = 0; u < keys; u++) {
            Vec d_used = {0}, weight = used[u].v[s];
            for (Int j = 0; j < size; j++) {
                d_used += o[at + j].v[s] * v[u * size + j].v[s];
                d_v[u * size + j].v[s] += weight * o[at + j].v[s];
            }
            mean += d_p[u].v[s] = d_used * weight;
        }
        Vec earlier = {0}; /* A key takes its share from itself and all before it. */
        for (Int u = 0; breaks_stick && u < keys; u++) {
            earlier += d_p[u].v[s];
            d_p[u].v[s] = (d_p[u].v[s] - taken[u].v[s] * earlier) * scale;
        }
        for (Int u = 0; !breaks_stick && u < keys; u++)
            d_p[u].v[s] = (d_p[u].v[s] - p[u].v[s] * mean) * scale;
        for (Int j = 0; j < size; j++) {
            Vec d_query = {0}, query = q[at + j].v[s];
            for (Int u = 0; u < keys; u++) {
                d_query += d_p[u].v[s] * k[u * size + j].v[s];
                d_k[u * size + j].v[s] += d_p[u].v[s] * query;
            }
            d_q[at + j].v[s] = d_query;
        }
    }
}

/* `streams` holds a random 32-bit number for each string. */
Int attention(Int parts, Int batch, Int time, Int heads, Int size, Int causal, Int breaks_stick,
              Int dropped, const float *qkv, const Int *lengths, const float *slopes,
              const Int *streams, const float *d_out, float *out) {
    const Int inner = heads * size, wide = 3 * inner, blocks = blocks_of(batch);
    const Int span = time * size;
    const Attention kind = {time, size, causal, breaks_stick, dropped, slopes};
    int failed = 0;
    IN_PARALLEL EACH_PART {
        Row *q = rows_of(HEAD_SCRATCH(time, size));
        if (!q) { failed = 1; continue; }
        Row *d_q = q + 3 * span, *o = q + 6 * span;
        for (Int item = SHARE_START(blocks * heads); item < SHARE_END(blocks * heads); item++) {
            const Int head = item % heads, first = item / heads * LANES;
            const Int lanes = smaller(LANES, batch - first);
            const Int narrow_at = first * time * inner + head * size;
            const Int wide_at = first * time * wide + head * size;
            Row length = {0};
            union { BitsVec v[2]; uint32_t f[LANES]; } stream = {0};
            for (Int lane = 0; lane < LANES; lane++) {
                length.f[lane] = lane < lanes ? lengths[first + lane] : time;
                stream.f[lane] = lane < lanes && dropped ? streams[first + lane] : 0;
            }
            for (Int t = 0; t < time; t++) {
                for (Int which = 0; which < 3; which++)
                    gather(q + which * span + t * size, qkv + wide_at + t * wide + which * inner,
                           time * wide, size, lanes);
                if (d_out) gather(o + t * size, d_out + narrow_at + t * inner, time * inner, size, lanes);
            }
            attend(kind, head, &length, stream.v, d_out != NULL, q);
            for (Int t = 0; t < time; t++) {
                if (!d_out) scatter(o + t * size, out + narrow_at + t * inner, time * inner, size, lanes);
                for (Int which = 0; d_out && which < 3; which++)
                    scatter(d_q + which * span + t * size, out + wide_at + t * wide + which * inner,
                            time * wide, size, lanes);
            }
        }
        free(q);
    }
    return failed;
}
