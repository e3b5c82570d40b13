/* One layer of torch's GRU, with values as the LSTM's. A step keeps the previous output, the two
 * gates, the candidate, and the previous output's product for the candidate. */

static void gru_forward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1], kept = c->v[2];
    const Int size = out.size;
    EACH_STEP {
        Row *before = X(kept, t), *reset = before + size, *keep = reset + size;
        Row *recalled = keep + size, *candidate = recalled + size;
        const Row *x = X(in, t);
        carry(b, t, before, X(out, t - 1), size);
        apply(reset, NULL, c->w[1].x, c->w[0].x, 3 * size, size, before);
        EACH(j, 2 * size) EACH_HALF reset[j].v[s] = sigmoid(reset[j].v[s] + x[j].v[s]);
        EACH(j, size) EACH_HALF {
            const Vec fresh = hyperbolic_tangent(x[2 * size + j].v[s] + reset[j].v[s] * recalled[j].v[s]);
            candidate[j].v[s] = fresh;
            X(out, t)[j].v[s] = fresh + keep[j].v[s] * (before[j].v[s] - fresh);
        }
    }
}

static void gru_backward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1], kept = c->v[2];
    const Int size = out.size;
    Row *d_h = scratch(b, size);
    if (!d_h) return;
    EACH_STEP_BACK {
        const Row *before = X(kept, t);
        Row *d = D(in, t), *d_recalled = D(kept, t);
        EACH(j, size) EACH_HALF {
            const Vec reset = before[size + j].v[s], keep = before[2 * size + j].v[s];
            const Vec recalled = before[3 * size + j].v[s], fresh = before[4 * size + j].v[s];
            const Vec output = D(out, t)[j].v[s] + d_h[j].v[s];
            const Vec d_fresh = output * (1.0f - keep) * (1.0f - fresh * fresh);
            d[j].v[s] = d_recalled[j].v[s] = d_fresh * recalled * reset * (1.0f - reset);
            d[size + j].v[s] = d_recalled[size + j].v[s] =
                output * (before[j].v[s] - fresh) * keep * (1.0f - keep);
            d[2 * size + j].v[s] = d_fresh;
            d_recalled[2 * size + j].v[s] = d_fresh * reset;
            d_h[j].v[s] = output * keep;
        }
        apply_transposed(d_h, d_h, c->w[0].x, 3 * size, size, d_recalled);
        carry(b, t, d_h, d_h, size);
    }
    add_gradients(c->w[0].d, c->w[1].d, 3 * size, size, b->count, kept.d, kept.step, kept.x, kept.step);
}
