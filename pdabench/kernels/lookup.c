/* A linear layer on the embeddings of a small vocabulary. It is applied once to each token, and not
 * at each position. The input has only one step, with the embedding of token n in lane n. */

/* The token in each lane. An idle lane gets the first number past the vocabulary. */
static void tokens_at(const Block *b, Int t, IntVec tokens[2]) {
    EACH(lane, LANES) {
        const Int record = b->steps[t].record[lane];
        tokens[lane / WIDTH][lane % WIDTH] = record < 0 ? b->vocabulary : b->tokens[record];
    }
}

static inline Vec lanes_picked(const Row *row, IntVec lanes) {
#ifdef __clang__
    Vec picked;
    EACH(i, WIDTH) picked[i] = row->f[lanes[i]];
    return picked;
#else
    return __builtin_shuffle(row->v[0], row->v[1], lanes);
#endif
}

static void lookup_forward(Block *b, const Call *c) {
    const Value in = c->v[0], out = c->v[1];
    Row *results = unset_scratch(b, out.size);
    if (!results) return;
    apply(results, NULL, c->w[1].x, c->w[0].x, out.size, in.size, in.x);
    EACH_STEP {
        IntVec tokens[2];
        tokens_at(b, t, tokens);
        EACH(j, out.size) EACH_HALF X(out, t)[j].v[s] = lanes_picked(results + j, tokens[s]);
    }
}

static void lookup_backward(Block *b, const Call *c) {
    const Value out = c->v[1];
    const Int vocabulary = b->vocabulary;
    Row *d_results = scratch(b, 2 * out.size + b->count * vocabulary);
    if (!d_results) return;
    Row *one_hot = d_results + 2 * out.size;
    EACH_STEP {
        IntVec tokens[2];
        tokens_at(b, t, tokens);
        EACH(n, vocabulary) EACH_HALF
            one_hot[t * vocabulary + n].v[s] = where(tokens[s] == (int32_t)n, splat(1), splat(0));
    }
    float *sums_by_token = d_results[out.size].f; /* (out.size, vocabulary) */
    add_gradients(sums_by_token, NULL, out.size, vocabulary, b->count, out.d, out.step, one_hot, vocabulary);
    EACH(j, out.size) memcpy(d_results[j].f, sums_by_token + j * vocabulary, vocabulary * sizeof(float));
    Call on_vocabulary = *c;
    on_vocabulary.v[1].d = d_results;
    linear_backward(&(Block){.count = 1}, &on_vocabulary);
}
