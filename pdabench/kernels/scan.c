/* linear_rnn.py's recurrence, h = a h + b. The values are a, b and h. */

static void scan_forward(Block *b, const Call *c) {
    const Value factor = c->v[0], term = c->v[1], out = c->v[2];
    EACH_STEP EACH(j, out.size) EACH_HALF {
        const Vec before = t ? carried(b, t, s, X(out, t - 1)[j].v[s]) : splat(0);
        X(out, t)[j].v[s] = X(factor, t)[j].v[s] * before + X(term, t)[j].v[s];
    }
}

static void scan_backward(Block *b, const Call *c) {
    const Value factor = c->v[0], term = c->v[1], out = c->v[2];
    EACH_STEP_BACK EACH(j, out.size) EACH_HALF {
        const Vec d = D(out, t)[j].v[s];
        D(term, t)[j].v[s] += d;
        if (!t) continue;
        D(factor, t)[j].v[s] += carried(b, t, s, d * X(out, t - 1)[j].v[s]);
        D(out, t - 1)[j].v[s] += carried(b, t, s, d * X(factor, t)[j].v[s]);
    }
}
