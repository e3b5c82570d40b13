/* The stack of stack_attention.py, one feature at a time. The values are the actions, what is pushed,
 * and the tops. A step's stack has the cells that can still be read, and then two of zeros. */

/* The push of all cells but the top, the pop and the no-op, each of which needs the stack before. */
static inline void carried_actions(const Block *b, const Call *c, Int t, Row actions[3]) {
    EACH(a, 3) EACH_HALF actions[a].v[s] = carried(b, t, s, X(c->v[0], t)[a].v[s]);
}

static inline void stack_step(const Block *b, const Call *c, Int t, Int j, const Row *old, Row *stack) {
    const Int cells = b->steps[t].readable;
    Row act[3];
    carried_actions(b, c, t, act);
    EACH_HALF stack[0].v[s] = X(c->v[0], t)->v[s] * X(c->v[1], t)[j].v[s] +
                              act[1].v[s] * old[1].v[s] + act[2].v[s] * old[0].v[s];
    for (Int i = 1; i < cells; i++) EACH_HALF
        stack[i].v[s] = act[0].v[s] * old[i - 1].v[s] + act[1].v[s] * old[i + 1].v[s] + act[2].v[s] * old[i].v[s];
    stack[cells] = stack[cells + 1] = (Row){0};
}

static void superposition_forward(Block *b, const Call *c) {
    const Int widest = b->time / 2 + 3;
    EACH(j, c->v[1].size) {
        Row *stacks = scratch(b, 2 * widest);
        if (!stacks) return;
        EACH_STEP {
            Row *stack = stacks + (t + 1) % 2 * widest;
            stack_step(b, c, t, j, stacks + t % 2 * widest, stack);
            X(c->v[2], t)[j] = stack[0];
        }
    }
}

static void superposition_backward(Block *b, const Call *c) {
    const Value actions = c->v[0], pushed = c->v[1], tops = c->v[2];
    const Int widest = b->time / 2 + 3;
    Row *d_stacks = scratch(b, (b->count + 3) * widest), *history = d_stacks + 2 * widest;
    if (!d_stacks) return;
    EACH(j, pushed.size) {
        EACH_STEP stack_step(b, c, t, j, history + t * widest, history + (t + 1) * widest);
        clear_rows(d_stacks, 2 * widest);
        EACH_STEP_BACK {
            const Int cells = b->steps[t].readable, before = t ? b->steps[t - 1].readable : 0;
            const Row *old = history + t * widest;
            Row *d = d_stacks + t % 2 * widest, *d_old = d_stacks + (t + 1) % 2 * widest;
            Row act[3], d_act[3] = {0};
            carried_actions(b, c, t, act);
            d[cells] = d[cells + 1] = (Row){0};
            add_rows(d, D(tops, t) + j, 1);
            EACH(i, cells) EACH_HALF {
                if (i) d_act[0].v[s] += d[i].v[s] * old[i - 1].v[s];
                d_act[1].v[s] += d[i].v[s] * old[i + 1].v[s];
                d_act[2].v[s] += d[i].v[s] * old[i].v[s];
            }
            EACH_HALF {
                EACH(a, 3) D(actions, t)[a].v[s] += carried(b, t, s, d_act[a].v[s]);
                D(actions, t)->v[s] += d[0].v[s] * X(pushed, t)[j].v[s];
                D(pushed, t)[j].v[s] += d[0].v[s] * X(actions, t)->v[s];
            }
            EACH(i, before) EACH_HALF
                d_old[i].v[s] = act[0].v[s] * d[i + 1].v[s] + act[2].v[s] * d[i].v[s] +
                                (i ? act[1].v[s] * d[i - 1].v[s] : splat(0));
        }
    }
}
