/* One head of scaled dot-product attention. The values are the query, key, value and output. On the
 * way back the weights are computed again. */
enum { IS_CAUSAL, BREAKS_STICK, ALIBI_SLOPE, DROPOUT, HEAD };

static inline Vec dropout_scale(BitsVec stream, BitsVec index, double rate) {
    BitsVec x = stream + index * 0x9E3779B9u; /* MurmurHash3's finaliser, as a counter's hash */
    x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
    x = (x ^ (x >> 13)) * 0xC2B2AE35u;
    return where((x ^ (x >> 16)) >= (uint32_t)(rate * 4294967296.0), splat(1 / (1 - rate)), splat(0));
}

/* Neighbouring steps attend to nearly the same keys, so they share the loads of those. */
#define QUERIES 4
#define PRODUCT_COLUMNS (WIDTH == 16 ? 2 : 1) /* With four rows, they fill the registers. */

/* A matrix in each lane. */
typedef struct {
    Row *at;
    Int row_step, column_step;
} Matrix;
static inline Matrix matrix_of(Row *rows, Int step) { return (Matrix){rows, step, 1}; }
static inline Matrix transposed(Matrix m) { return (Matrix){m.at, m.column_step, m.row_step}; }

/* Sets `out`, (rows, columns), to the product of `left` and `right`, or adds that if `adds`. A short
 * last group of rows or columns repeats one. */
INLINED void matrix_product(
    Matrix out, const int adds, Matrix left, Matrix right, Int rows, Int columns, Int depth) {
#define EACH_SUM UNROLLED EACH_HALF UNROLLED for (int i = 0; i < 4; i++) UNROLLED for (int j = 0; j < PRODUCT_COLUMNS; j++)
    for (Int i0 = 0; i0 < rows; i0 += 4) {
        Row *out_row[4];
        const Row *left_row[4];
        UNROLLED for (int i = 0; i < 4; i++) {
            out_row[i] = out.at + smaller(i0 + i, rows - 1) * out.row_step;
            left_row[i] = left.at + smaller(i0 + i, rows - 1) * left.row_step;
        }
        for (Int j0 = 0; j0 < columns; j0 += PRODUCT_COLUMNS) {
            const Int column[2] = {j0, smaller(j0 + 1, columns - 1)};
            Vec sum[4][PRODUCT_COLUMNS][2];
            EACH_SUM sum[i][j][s] = adds ? out_row[i][column[j]].v[s] : splat(0);
            _Pragma("GCC unroll 1") EACH(k, depth) EACH_SUM
                sum[i][j][s] += left_row[i][k * left.column_step].v[s] *
                                right.at[k * right.row_step + column[j] * right.column_step].v[s];
            EACH_SUM out_row[i][column[j]].v[s] = sum[i][j][s];
        }
    }
}

/* Some neighbouring steps, and the steps that any of them attends to. */
typedef struct {
    Int first_query, queries, first_key, keys;
} Tile;

static inline Tile tile_at(const Block *b, const Call *c, Int first_query) {
    const Int queries = smaller(QUERIES, b->count - first_query);
    Int first = first_query, last = first_query;
    for (Int t = first_query; t < first_query + queries; t++) {
        first = smaller(first, t - b->steps[t].behind);
        last = larger(last, t + (c->options[IS_CAUSAL] ? 0 : b->steps[t].ahead));
    }
    return (Tile){first_query, queries, first, last + 1 - first};
}

/* Turns step t's scores `p` into its weights. `used` gets them after dropout. Under stick-breaking,
 * `taken` gets the share of the stick that each key takes. */
static inline void weigh_keys(const Block *b, const Call *c, Tile tile, Int t, Row *p, Row *used, Row *taken) {
    const Step *now = b->steps + t;
    const float scale = 1.0f / sqrtf(c->v[0].size), slope = c->options[ALIBI_SLOPE];
    const Int behind = t - tile.first_key;
    EACH_HALF {
        const Vec position = now->position.v[s];
        const Vec nearest = c->options[IS_CAUSAL] ? splat(c->options[BREAKS_STICK]) : -now->left.v[s];
        Vec top = splat(-INFINITY), sum = {0}, stick = splat(1), distance = splat(behind);
        EACH(u, tile.keys) {
            const Vec score = where(distance >= nearest, p[u].v[s] * scale - slope * distance, splat(-INFINITY));
            p[u].v[s] = where(distance <= position, score, splat(-INFINITY));
            top = where(p[u].v[s] > top, p[u].v[s], top);
            distance -= 1.0f;
        }
        if (c->options[BREAKS_STICK]) {
            for (Int u = tile.keys - 1; u >= 0; u--) {
                const IntVec is_masked = p[u].v[s] == -INFINITY;
                const Vec odds_against = bounded_exp(-p[u].v[s]);
                taken[u].v[s] = where(is_masked, splat(0), 1.0f / (1.0f + odds_against));
                p[u].v[s] = stick * taken[u].v[s];
                stick = where(is_masked, stick, stick * (taken[u].v[s] * odds_against));
            }
        } else {
            EACH(u, tile.keys) sum += p[u].v[s] = bounded_exp(p[u].v[s] - top);
            sum = 1.0f / sum;
            EACH(u, tile.keys) p[u].v[s] *= sum;
        }
        if (used == p) continue;
        BitsVec stream, own = __builtin_convertvector(position, BitsVec);
        EACH(i, WIDTH) stream[i] = b->streams[larger(0, now->record[s * WIDTH + i]) / b->time];
        own += (own + (uint32_t)(c->options[HEAD] * b->time)) * (uint32_t)b->time;
        EACH(u, tile.keys) used[u].v[s] =
            p[u].v[s] * dropout_scale(stream, own + (uint32_t)(u - behind), c->options[DROPOUT]);
    }
}

/* Does that for a tile. `p`, `used` and `taken` are (queries, keys). */
static void attention_weights(const Block *b, const Call *c, const Value key, Tile tile, Row *p, Row *used, Row *taken) {
    const Value query = c->v[0];
    matrix_product(matrix_of(p, tile.keys), 0, matrix_of(X(query, tile.first_query), query.step),
                   transposed(matrix_of(X(key, tile.first_key), key.step)), tile.queries, tile.keys, key.size);
    EACH(i, tile.queries)
        weigh_keys(b, c, tile, tile.first_query + i, p + i * tile.keys, used + i * tile.keys, taken + i * tile.keys);
}

static inline Int most_weights(const Block *b) { return QUERIES * smaller(b->count, 2 * b->time + QUERIES); }

static void attention_forward(Block *b, const Call *c) {
    const Value out = c->v[3];
    const Int size = out.size, most = most_weights(b);
    Row *p = unset_scratch(b, 3 * most + 2 * b->count * size), *used = c->options[DROPOUT] ? p + most : p;
    if (!p) return;
    const Value key = gathered(b, c->v[1], p + 3 * most), value = gathered(b, c->v[2], key.d);
    for (Int t = 0; t < b->count; t += QUERIES) {
        const Tile tile = tile_at(b, c, t);
        attention_weights(b, c, key, tile, p, used, p + 2 * most);
        matrix_product(matrix_of(X(out, t), out.step), 0, matrix_of(used, tile.keys),
                       matrix_of(X(value, tile.first_key), size), tile.queries, size, tile.keys);
    }
}

/* Turns the gradient of one step's weights into that of its scores. */
static inline void through_weights(const Call *c, Int keys, Row *d, const Row *p, const Row *used, const Row *taken) {
    const float scale = 1.0f / sqrtf(c->v[0].size);
    Row sum = {0};
    if (c->options[BREAKS_STICK]) { /* A key takes its share from itself and all before it. */
        EACH(u, keys) EACH_HALF {
            const Vec own = d[u].v[s] * used[u].v[s];
            d[u].v[s] = (own - taken[u].v[s] * (sum.v[s] += own)) * scale;
        }
    } else {
        EACH(u, keys) EACH_HALF sum.v[s] += d[u].v[s] *= used[u].v[s];
        EACH(u, keys) EACH_HALF d[u].v[s] = (d[u].v[s] - p[u].v[s] * sum.v[s]) * scale;
    }
}

static void attention_backward(Block *b, const Call *c) {
    const Value query = c->v[0], out = c->v[3];
    const Int size = query.size, most = most_weights(b), span = b->count * size;
    Row *p = unset_scratch(b, 4 * most + 2 * span), *used = c->options[DROPOUT] ? p + most : p;
    if (!p) return;
    Row *taken = p + 2 * most, *d_p = taken + most;
    const Value key = gathered(b, c->v[1], d_p + most), value = gathered(b, c->v[2], key.d);
    for (Int t = 0; t < b->count; t += QUERIES) {
        const Tile tile = tile_at(b, c, t);
        const Int first = tile.first_key, keys = tile.keys, queries = tile.queries;
        const Matrix d_out = matrix_of(D(out, t), out.step), d_scores = matrix_of(d_p, keys);
        attention_weights(b, c, key, tile, p, used, taken);
        matrix_product(d_scores, 0, d_out, transposed(matrix_of(X(value, first), size)), queries, keys, size);
        matrix_product(matrix_of(D(c->v[2], first), c->v[2].step), 1, transposed(matrix_of(used, keys)), d_out,
                       keys, size, queries);
        EACH(i, queries) through_weights(c, keys, d_p + i * keys, p + i * keys, used + i * keys, taken + i * keys);
        matrix_product(matrix_of(D(query, t), query.step), 1, d_scores, matrix_of(X(key, first), size),
                       queries, size, keys);
        matrix_product(matrix_of(D(c->v[1], first), c->v[1].step), 1, transposed(d_scores),
                       matrix_of(X(query, t), query.step), keys, size, queries);
    }
}
