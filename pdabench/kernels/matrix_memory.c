/* One head of matrix_memory.py's recurrence. The values are the query, keys, values, strengths, decay
 * and output. A step decays the memory once, writes once for each strength, and then reads.
 *
 * The memory's columns evolve by themselves, so a few are followed through all steps at a time. On
 * the way back their steps are taken again, which is faster than to keep all states. */
#define COLUMNS (WIDTH == 16 ? 6 : 3)
#define EACH_COLUMN UNROLLED for (int g = 0; g < COLUMNS; g++)
#define MATRIX_MEMORY_SIZES \
    const Value query = c->v[0], key = c->v[1], value = c->v[2], strength = c->v[3]; \
    const Value decay = c->v[4], out = c->v[5]; \
    const Int keys = query.size, writes = strength.size, pitch = (keys + 1) * COLUMNS

/* A state is (keys, COLUMNS), and then what was to be written, before its strength. */
INLINED void take_steps(
    Block *b, const Call *c, Int first, int s, Vec *state, const int keeps, const int erases) {
    MATRIX_MEMORY_SIZES;
    EACH_STEP EACH(r, writes) {
        const Row *k = X(key, t) + r * keys, *v = X(value, t) + r * out.size + first, *q = X(query, t);
        const Vec a = r ? splat(1) : carried(b, t, s, X(decay, t)->v[s]);
        Vec *after = keeps ? state + pitch : state, held[COLUMNS] = {0}, read[COLUMNS] = {0};
        Vec written[COLUMNS];
        if (erases) EACH(i, keys) EACH_COLUMN held[g] += k[i].v[s] * state[i * COLUMNS + g];
        EACH_COLUMN {
            const Vec error = first + g < out.size ? v[g].v[s] - a * held[g] : splat(0);
            written[g] = X(strength, t)[r].v[s] * error;
            if (keeps) after[keys * COLUMNS + g] = error;
        }
        EACH(i, keys) {
            const Vec own = k[i].v[s], asked = q[i].v[s];
            EACH_COLUMN {
                const Vec now = after[i * COLUMNS + g] = a * state[i * COLUMNS + g] + own * written[g];
                if (!keeps) read[g] += asked * now;
            }
        }
        if (!keeps) EACH_COLUMN if (first + g < out.size) X(out, t)[first + g].v[s] = read[g];
        state = after;
    }
}

INLINED void take_steps_back(
    Block *b, const Call *c, Int first, int s, const Vec *history, Vec *d_state, const int erases) {
    MATRIX_MEMORY_SIZES;
    EACH_STEP_BACK for (Int r = writes - 1; r >= 0; r--) {
        const Vec *before = history + (t * writes + r) * pitch, *after = before + pitch;
        const Row *k = X(key, t) + r * keys, *q = X(query, t);
        const Vec a = r ? splat(1) : carried(b, t, s, X(decay, t)->v[s]), beta = X(strength, t)[r].v[s];
        Row *d_k = D(key, t) + r * keys, *d_q = D(query, t);
        Vec d_read[COLUMNS], d_written[COLUMNS] = {0}, written[COLUMNS], d_held[COLUMNS];
        Vec d_a[COLUMNS] = {0}, d_beta = {0};
        EACH_COLUMN {
            d_read[g] = r == writes - 1 && first + g < out.size ? D(out, t)[first + g].v[s] : splat(0);
            written[g] = beta * after[keys * COLUMNS + g];
        }
        EACH(i, keys) {
            const Vec own = k[i].v[s], asked = q[i].v[s];
            Vec d_asked = d_q[i].v[s], d_own = d_k[i].v[s];
            EACH_COLUMN {
                const Vec d = d_state[i * COLUMNS + g] + d_read[g] * asked;
                d_asked += d_read[g] * after[i * COLUMNS + g];
                d_written[g] += own * d, d_own += d * written[g];
                if (!erases) d_a[g] += d * before[i * COLUMNS + g];
                d_state[i * COLUMNS + g] = erases ? d : a * d;
            }
            d_q[i].v[s] = d_asked, d_k[i].v[s] = d_own;
        }
        EACH_COLUMN {
            d_beta += d_written[g] * after[keys * COLUMNS + g], d_held[g] = beta * d_written[g];
            if (first + g < out.size) D(value, t)[r * out.size + first + g].v[s] += d_held[g];
        }
        if (erases) EACH(i, keys) {
            const Vec own = k[i].v[s];
            Vec erased = {0};
            EACH_COLUMN {
                const Vec old = before[i * COLUMNS + g], d = d_state[i * COLUMNS + g] - d_held[g] * own;
                erased += d_held[g] * old, d_a[g] += d * old;
                d_state[i * COLUMNS + g] = a * d;
            }
            d_k[i].v[s] -= a * erased;
        }
        D(strength, t)[r].v[s] += d_beta;
        if (!r) EACH_COLUMN D(decay, t)->v[s] += carried(b, t, s, d_a[g]);
    }
}

static void matrix_memory_forward(Block *b, const Call *given) {
    const Int state_rows = given->v[0].size * COLUMNS;
    Row *rows = unset_scratch(b, state_rows + b->count * (given->v[0].size + given->v[1].size));
    if (!rows) return;
    Call own = *given, *c = &own;
    c->v[0] = gathered(b, c->v[0], rows + state_rows), c->v[1] = gathered(b, c->v[1], c->v[0].d);
    for (Int first = 0; first < c->v[5].size; first += COLUMNS) EACH_HALF {
        clear_rows(rows, state_rows);
        if (c->options[0]) take_steps(b, c, first, s, (Vec *)rows, 0, 1);
        else take_steps(b, c, first, s, (Vec *)rows, 0, 0);
    }
}

static void matrix_memory_backward(Block *b, const Call *given) {
    const Int pitch = (given->v[0].size + 1) * COLUMNS;
    const Int state_rows = (b->count * given->v[3].size + 3) * pitch / 2;
    Int input_rows = 0;
    EACH(i, 5) input_rows += 2 * b->count * given->v[i].size;
    Row *rows = unset_scratch(b, state_rows + input_rows);
    if (!rows) return;
    Vec *d_state = (Vec *)rows, *history = d_state + pitch;
    Call own = *given, *c = &own;
    rows += state_rows;
    EACH(i, 5) {
        c->v[i] = gathered(b, c->v[i], rows), rows += 2 * b->count * c->v[i].size;
        clear_rows(c->v[i].d, b->count * c->v[i].size);
    }
    for (Int first = 0; first < c->v[5].size; first += COLUMNS) EACH_HALF {
        memset(d_state, 0, 2 * pitch * sizeof(Vec)); /* And the state before the first step. */
        if (c->options[0]) {
            take_steps(b, c, first, s, history, 1, 1);
            take_steps_back(b, c, first, s, history, d_state, 1);
        } else {
            take_steps(b, c, first, s, history, 1, 0);
            take_steps_back(b, c, first, s, history, d_state, 0);
        }
    }
    EACH(i, 5) EACH_STEP add_rows(D(given->v[i], t), D(c->v[i], t), c->v[i].size);
}
