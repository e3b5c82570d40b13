/* One head of slstm.py's recurrence, with values as the LSTM's. A step keeps the previous output,
 * the gates and the cell. The gate i holds the candidate's share of the cell, and f 1 - sigmoid(f). */

static void scalar_memory_forward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1], kept = c->v[2];
    const Int size = out.size;
    Row *log_n = scratch(b, size);
    if (!log_n) return;
    EACH_STEP {
        Row *before = X(kept, t), *i = before + size, *f = i + size, *z = f + size, *o = z + size;
        Row *cell = o + size;
        carry(b, t, before, X(out, t - 1), size);
        carry(b, t, cell, cell - kept.step, size);
        apply(i, X(in, t), NULL, c->w[0].x, 4 * size, size, before);
        EACH(j, size) EACH_HALF {
            const Vec old = where(b->steps[t].position.v[s] > 0.0f, log_n[j].v[s], splat(-1e4f));
            log_n[j].v[s] = old - softplus(-f[j].v[s]) - i[j].v[s];
        }
        EACH(j, size) EACH_HALF f[j].v[s] = sigmoid(-f[j].v[s]), o[j].v[s] = sigmoid(o[j].v[s]);
        EACH(j, size) EACH_HALF {
            const Vec odds_against = log_n[j].v[s];
            log_n[j].v[s] = i[j].v[s] + softplus(odds_against);
            i[j].v[s] = sigmoid(-odds_against);
        }
        EACH(j, size) EACH_HALF {
            z[j].v[s] = hyperbolic_tangent(z[j].v[s]);
            cell[j].v[s] += i[j].v[s] * (z[j].v[s] - cell[j].v[s]);
            X(out, t)[j].v[s] = o[j].v[s] * cell[j].v[s];
        }
    }
}

static void scalar_memory_backward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1], kept = c->v[2];
    const Int size = out.size;
    Row *d_h = scratch(b, 3 * size), *d_cell = d_h + size, *d_log_n = d_cell + size;
    if (!d_h) return;
    EACH_STEP_BACK {
        const Row *gates = X(kept, t) + size, *cell = gates + 4 * size;
        Row *d = D(in, t);
        EACH(j, size) EACH_HALF {
            const Vec share = gates[j].v[s], z = gates[2 * size + j].v[s], o = gates[3 * size + j].v[s];
            const Vec before = t ? carried(b, t, s, cell[j - kept.step].v[s]) : splat(0);
            const Vec d_output = D(out, t)[j].v[s] + d_h[j].v[s], d_c = d_cell[j].v[s] + d_output * o;
            const Vec d_odds = d_c * (z - before) * share * (1.0f - share);
            d[j].v[s] = d_log_n[j].v[s] * share + d_odds;
            d_log_n[j].v[s] = d_log_n[j].v[s] * (1.0f - share) - d_odds;
            d[size + j].v[s] = gates[size + j].v[s] * d_log_n[j].v[s];
            d[2 * size + j].v[s] = d_c * share * (1.0f - z * z);
            d[3 * size + j].v[s] = d_output * cell[j].v[s] * o * (1.0f - o);
            d_cell[j].v[s] = d_c * (1.0f - share);
        }
        apply_transposed(d_h, NULL, c->w[0].x, 4 * size, size, d);
        carry(b, t, d_h, d_h, 3 * size);
    }
    add_gradients(c->w[0].d, NULL, 4 * size, size, b->count, in.d, in.step, kept.x, kept.step);
}
