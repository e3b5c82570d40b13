/* `count` classifiers with a softmax cross-entropy: of two layers, or linear if `hidden` is 0. Head g
 * reads `inputs` features from start + g * shift of each token, and has the weights of g % `copies`. */

#define TILE 24 /* groups of tokens whose activations stay in the cache until their gradients are summed */

typedef struct {
    Int tokens, width, start, shift, count, copies, inputs, hidden, classes;
    const float *x, *w1, *b1, *w2, *b2;
    const Int *targets;
} Heads;

static inline Int last_inputs(const Heads *p) { return p->hidden ? p->hidden : p->inputs; }

static void head_logits(const Heads *p, Int copy, const Row *in, Row *middle, Row *logits) {
    apply(middle, NULL, p->b1 + copy * p->hidden, p->w1 + copy * p->hidden * p->inputs, p->hidden,
          p->inputs, in);
    for (Int j = 0; j < p->hidden; j++) EACH_HALF middle[j].v[s] = sigmoid(middle[j].v[s]);
    apply(logits, NULL, p->b2 + copy * p->classes, p->w2 + copy * p->classes * last_inputs(p),
          p->classes, last_inputs(p), p->hidden ? middle : in);
}

/* Turn logits into probabilities, and give each lane's loss and first likeliest class. */
static void softmax_loss(Row *logits, Int classes, const Row *target, Row *loss, Row *best) {
    EACH_HALF {
        Vec top = logits[0].v[s], sum = {0}, wanted = {0};
        best->v[s] = splat(0);
        for (Int c = 1; c < classes; c++) {
            IntVec higher = logits[c].v[s] > top;
            best->v[s] = where(higher, splat(c), best->v[s]);
            top = where(higher, logits[c].v[s], top);
        }
        for (Int c = 0; c < classes; c++) {
            wanted = where(target->v[s] == (float)c, logits[c].v[s], wanted);
            sum += logits[c].v[s] = bounded_exp(logits[c].v[s] - top);
        }
        loss->v[s] = logarithm(sum) + (top - wanted);
        sum = 1.0f / sum;
        for (Int c = 0; c < classes; c++) logits[c].v[s] *= sum;
    }
}

static Row targets_of(const Heads *p, Int head, const int32_t *tokens) {
    Row target = {0};
    for (Int lane = 0; lane < LANES && tokens[lane] >= 0; lane++)
        target.f[lane] = (int32_t)p->targets[head * p->tokens + tokens[lane]];
    return target;
}

/* `probabilities` is (count, classes, tokens) or NULL; `losses` and `best` are (count, tokens). */
Int heads_score(Int parts, const Heads *p, float *probabilities, float *losses, Int *best) {
    const Int groups = groups_of(p->tokens);
    int failed = 0;
    IN_PARALLEL EACH_PART {
        Row *in = rows_of(p->width + p->hidden + p->classes);
        if (!in) { failed = 1; continue; }
        const unsigned mode = drop_denormals();
        Row *middle = in + p->width, *logits = middle + p->hidden, loss, likeliest;
        for (Int group = SHARE_START(groups); group < SHARE_END(groups); group++) {
            const Int first = group * LANES, lanes = smaller(LANES, p->tokens - first);
            int32_t tokens[LANES];
            for (Int lane = 0; lane < LANES; lane++) tokens[lane] = lane < lanes ? first + lane : -1;
            gather(in, p->x, tokens, p->width, p->width);
            for (Int g = 0; g < p->count; g++) {
                const Row target = targets_of(p, g, tokens);
                head_logits(p, g % p->copies, in + p->start + g * p->shift, middle, logits);
                softmax_loss(logits, p->classes, &target, &loss, &likeliest);
                memcpy(losses + g * p->tokens + first, &loss, lanes * sizeof(float));
                for (Int lane = 0; lane < lanes; lane++)
                    best[g * p->tokens + first + lane] = (int32_t)likeliest.f[lane];
                for (Int c = 0; probabilities && c < p->classes; c++)
                    memcpy(probabilities + (g * p->classes + c) * p->tokens + first, logits + c,
                           lanes * sizeof(float));
            }
        }
        restore_denormals(mode);
        free(in);
    }
    return failed;
}

/* The sum of all losses times `weights` and `scale`, and its gradients, in one pass. Tokens with no
 * weight are skipped. It adds to `d_x`. Each part has its own `sums` entry, and its own `gradients` of
 * w1, b1, w2 and b2. */
Int heads_train(Int parts, const Heads *p, const float *weights, float scale, float *sums, float *d_x,
                float *gradients) {
    const Int inputs = p->inputs, hidden = p->hidden, classes = p->classes;
    const Int width = (p->count - 1) * p->shift + inputs; /* Of the features that a head reads. */
    const Int step = (2 * width + 2 * hidden + classes) | 1, last = last_inputs(p);
    int32_t *counted = malloc((p->tokens + LANES) * sizeof(int32_t));
    if (!counted) return 1;
    Int count = 0;
    for (Int token = 0; token < p->tokens; token++)
        if (weights[token]) counted[count++] = token;
    for (Int lane = 0; lane < LANES; lane++) counted[count + lane] = -1;
    const Int groups = groups_of(count);
    int failed = 0;
    IN_PARALLEL EACH_PART {
        Row *in = rows_of(TILE * step);
        if (!in) { failed = 1; continue; }
        const unsigned mode = drop_denormals();
        Row *d_in = in + width, *middle = d_in + width, *d_middle = middle + hidden;
        Row *d_logits = d_middle + hidden;
        float *d_w1 = gradients + part * p->copies * (hidden * (inputs + 1) + classes * (last + 1));
        float *d_b1 = d_w1 + p->copies * hidden * inputs, *d_w2 = d_b1 + p->copies * hidden;
        float *d_b2 = d_w2 + p->copies * classes * last;
        double sum = 0;
        for (Int tile = SHARE_START(groups); tile < SHARE_END(groups); tile += TILE) {
            const Int size = smaller(TILE, SHARE_END(groups) - tile);
            for (Int g = 0; g < p->count; g++) {
                const Int copy = g % p->copies, window = g * p->shift;
                const float *w2 = p->w2 + copy * classes * last;
                for (Int b = 0, at = 0; b < size; b++, at += step) {
                    const int32_t *tokens = counted + (tile + b) * LANES;
                    Row target = targets_of(p, g, tokens), weight, loss, best;
                    Row *d_window = d_in + at + window;
                    gather(&weight, weights, tokens, 1, 1);
                    EACH_HALF weight.v[s] *= scale;
                    if (g == 0) {
                        gather(in + at, p->x + p->start, tokens, width, p->width);
                        clear_rows(d_in + at, width);
                    }
                    head_logits(p, copy, in + at + window, middle + at, d_logits + at);
                    softmax_loss(d_logits + at, classes, &target, &loss, &best);
                    sum += total(loss.v[0] * weight.v[0] + loss.v[1] * weight.v[1]);
                    for (Int c = 0; c < classes; c++) EACH_HALF {
                        Vec hit = where(target.v[s] == (float)c, splat(1), splat(0));
                        d_logits[at + c].v[s] = (d_logits[at + c].v[s] - hit) * weight.v[s];
                    }
                    if (hidden) {
                        apply_transposed(d_middle + at, NULL, w2, classes, hidden, d_logits + at);
                        for (Int j = at; j < at + hidden; j++) EACH_HALF
                            d_middle[j].v[s] *= middle[j].v[s] * (1.0f - middle[j].v[s]);
                        apply_transposed(d_window, d_window, p->w1 + copy * hidden * inputs, hidden,
                                         inputs, d_middle + at);
                    } else {
                        apply_transposed(d_window, d_window, w2, classes, inputs, d_logits + at);
                    }
                    if (g == p->count - 1) scatter_add(d_in + at, d_x + p->start, tokens, width, p->width);
                }
                add_gradients(d_w1 + copy * hidden * inputs, d_b1 + copy * hidden, hidden, inputs,
                              size, d_middle, step, in + window, step);
                add_gradients(d_w2 + copy * classes * last, d_b2 + copy * classes, classes, last,
                              size, d_logits, step, hidden ? middle : in + window, step);
            }
        }
        sums[part] = sum;
        restore_denormals(mode);
        free(in);
    }
    free(counted);
    return failed;
}
