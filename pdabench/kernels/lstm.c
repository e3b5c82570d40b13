/* One LSTM layer, with torch's gate order. The values are the input's share of the gates, which no
 * other operation may read; the output; and what a step keeps: the previous output, the gates, the
 * cell and its tanh. */

static void lstm_forward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1], kept = c->v[2];
    const Int size = out.size;
    EACH_STEP {
        Row *before = X(kept, t), *i = before + size, *f = i + size, *g = f + size, *o = g + size;
        Row *cell = o + size, *squashed = cell + size, *h = X(out, t);
        carry(b, t, before, X(out, t - 1), size);
        carry(b, t, cell, cell - kept.step, size);
        apply(i, X(in, t), c->w[1].x, c->w[0].x, 4 * size, size, before);
        EACH(j, 2 * size) EACH_HALF i[j].v[s] = sigmoid(i[j].v[s]);
        EACH(j, size) EACH_HALF o[j].v[s] = sigmoid(o[j].v[s]);
        EACH(j, size) EACH_HALF {
            g[j].v[s] = hyperbolic_tangent(g[j].v[s]);
            cell[j].v[s] = f[j].v[s] * cell[j].v[s] + i[j].v[s] * g[j].v[s];
        }
        EACH(j, size) EACH_HALF {
            squashed[j].v[s] = hyperbolic_tangent(cell[j].v[s]);
            h[j].v[s] = o[j].v[s] * squashed[j].v[s];
        }
    }
}

static void lstm_backward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1], kept = c->v[2];
    const Int size = out.size;
    Row *d_h = scratch(b, 2 * size), *d_cell = d_h + size;
    if (!d_h) return;
    EACH_STEP_BACK {
        const Row *gates = X(kept, t) + size, *cell = gates + 4 * size, *d_out = D(out, t);
        Row *d = D(in, t);
        EACH(j, size) EACH_HALF {
            const Vec i = gates[j].v[s], f = gates[size + j].v[s];
            const Vec g = gates[2 * size + j].v[s], o = gates[3 * size + j].v[s];
            const Vec before = t ? carried(b, t, s, cell[j - kept.step].v[s]) : splat(0);
            const Vec squashed = cell[size + j].v[s], output = d_out[j].v[s] + d_h[j].v[s];
            const Vec memory = d_cell[j].v[s] + output * o * (1.0f - squashed * squashed);
            d[j].v[s] = memory * g * i * (1.0f - i);
            d[size + j].v[s] = memory * before * f * (1.0f - f);
            d[2 * size + j].v[s] = memory * i * (1.0f - g * g);
            d[3 * size + j].v[s] = output * squashed * o * (1.0f - o);
            d_cell[j].v[s] = memory * f;
        }
        if (!t) break;
        apply_transposed(d_h, NULL, c->w[0].x, 4 * size, size, d);
        carry(b, t, d_h, d_h, 2 * size);
    }
    add_gradients(c->w[0].d, c->w[1].d, 4 * size, size, b->count, in.d, in.step, kept.x, kept.step);
}
