/* One layer of the stack RNN; with no stacks, of Elman's network. Its values are as the LSTM's. The
 * first weight maps the previous output and the `read` top cells of each stack. A step keeps those,
 * each stack's three actions and pushed cell, and the stacks before it. The third weight is the
 * bias of the controls, or with no stacks that of the hidden units. */
#define STACK_RNN_SIZES \
    const Value in = c->v[0], out = c->v[1], kept = c->v[2]; \
    const Int stacks = c->options[0], size = c->options[2], cells = c->options[1] * size; \
    const Int hidden = out.size, tops = c->options[3] * size, joined = hidden + stacks * tops; \
    const Int controls = stacks * (3 + size)

static void stack_rnn_forward(Block *b, const Call *c) {
    STACK_RNN_SIZES;
    Row *state = scratch(b, stacks * cells + 1);
    if (!state) return;
    EACH_STEP {
        Row *read = X(kept, t), *control = read + joined, *before = control + controls, *h = X(out, t);
        carry(b, t, read, X(out, t - 1), hidden);
        carry(b, t, before, state, stacks * cells);
        EACH(k, stacks) copy_rows(read + hidden + k * tops, before + k * cells, tops);
        apply(h, X(in, t), stacks ? NULL : c->w[2].x, c->w[0].x, hidden, joined, read);
        EACH(j, hidden) EACH_HALF h[j].v[s] = hyperbolic_tangent(h[j].v[s]);
        apply(control, NULL, c->w[2].x, c->w[1].x, controls, hidden, h);
        EACH(k, stacks) {
            Row *action = control + k * (3 + size), *pushed = action + 3, *after = state + k * cells;
            const Row *old = before + k * cells;
            softmax_of(action, action, 3);
            EACH(j, size) EACH_HALF pushed[j].v[s] = sigmoid(pushed[j].v[s]);
            const Row push = action[0], pop = action[1], stay = action[2];
            EACH(j, cells) EACH_HALF {
                const Vec above = j < size ? pushed[j].v[s] : old[j - size].v[s];
                const Vec below = j + size < cells ? old[j + size].v[s] : splat(0);
                after[j].v[s] = push.v[s] * above + pop.v[s] * below + stay.v[s] * old[j].v[s];
            }
        }
    }
}

static void stack_rnn_backward(Block *b, const Call *c) {
    STACK_RNN_SIZES;
    Row *d_read = scratch(b, joined + (stacks + 1) * cells), *d_state = d_read + joined;
    if (!d_read) return;
    Row *d_after = d_state + stacks * cells;
    EACH_STEP_BACK {
        const Row *control = X(kept, t) + joined, *h = X(out, t);
        Row *d = D(in, t), *d_control = D(kept, t);
        EACH(k, stacks) {
            const Row *action = control + k * (3 + size), *pushed = action + 3;
            const Row *old = control + controls + k * cells;
            const Row push = action[0], pop = action[1], stay = action[2];
            Row *d_old = d_state + k * cells, *d_action = d_control + k * (3 + size);
            Row d_push = {0}, d_pop = {0}, d_stay = {0};
            copy_rows(d_after, d_old, cells);
            add_rows(d_after, d_read + hidden + k * tops, tops);
            EACH(j, cells) EACH_HALF {
                const Vec after = d_after[j].v[s];
                Vec sum = stay.v[s] * after;
                d_push.v[s] += after * (j < size ? pushed[j].v[s] : old[j - size].v[s]);
                d_stay.v[s] += after * old[j].v[s];
                if (j + size < cells) {
                    d_pop.v[s] += after * old[j + size].v[s];
                    sum += push.v[s] * d_after[j + size].v[s];
                }
                d_old[j].v[s] = j < size ? sum : sum + pop.v[s] * d_after[j - size].v[s];
            }
            EACH_HALF {
                const Vec mean = push.v[s] * d_push.v[s] + pop.v[s] * d_pop.v[s] + stay.v[s] * d_stay.v[s];
                d_action[0].v[s] = push.v[s] * (d_push.v[s] - mean);
                d_action[1].v[s] = pop.v[s] * (d_pop.v[s] - mean);
                d_action[2].v[s] = stay.v[s] * (d_stay.v[s] - mean);
                EACH(j, size) d_action[3 + j].v[s] =
                    push.v[s] * d_after[j].v[s] * pushed[j].v[s] * (1.0f - pushed[j].v[s]);
            }
        }
        apply_transposed(d, d_read, c->w[1].x, controls, hidden, d_control);
        EACH(j, hidden) EACH_HALF
            d[j].v[s] = (d[j].v[s] + D(out, t)[j].v[s]) * (1.0f - h[j].v[s] * h[j].v[s]);
        apply_transposed(d_read, NULL, c->w[0].x, hidden, joined, d);
        carry(b, t, d_read, d_read, joined + stacks * cells);
    }
    add_gradients(c->w[0].d, stacks ? NULL : c->w[2].d, hidden, joined, b->count, in.d, in.step, kept.x, kept.step);
    add_gradients(c->w[1].d, c->w[2].d, controls, hidden, b->count, kept.d, kept.step, out.x, out.step);
}
