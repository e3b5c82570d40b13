/* A kernel is a program: a list of operations on values, which program.py writes.
 *
 * Strings lie end to end in the lanes of a block, so no work goes into padding. An operation runs
 * over all steps of a block before the next one starts. Its `backward` adds to the gradients of its
 * inputs and weights. Its last value may be scratch space, whose gradient is scratch space too. */
#define MOST_VALUES 6
#define MOST_WEIGHTS 3

/* At each step, `size` rows of a value, and of its gradient. */
typedef struct {
    Row *x, *d;
    Int step, size;
} Value;
#define X(value, t) ((value).x + (t) * (value).step)
#define D(value, t) ((value).d + (t) * (value).step)

/* A parameter and its gradient. Both are NULL if a layer has none. */
typedef struct {
    const float *x;
    float *d;
} Weight;

/* What each lane holds at one step. */
typedef struct {
    Row position, left;     /* How many positions of its string lie before this one, and after it. */
    Int behind, ahead;      /* The most of those in any lane. */
    Int readable;           /* The most cells of a stack that can be filled and still be read. */
    int32_t record[LANES];  /* string * time + position, or -1 for an idle lane. */
} Step;

typedef struct {
    Int count, time;
    const Step *steps;
    const Int *streams; /* A random 32-bit number for each string, or NULL. */
    const Int *tokens;  /* (batch, time), or NULL if the inputs are not embeddings. */
    Int vocabulary;
    Row *scratch;
    Int scratch_rows, failed;
} Block;

typedef struct {
    Value v[MOST_VALUES];
    Weight w[MOST_WEIGHTS];
    const double *options;
} Call;

#define EACH_STEP for (Int t = 0; t < b->count; t++)
#define EACH_STEP_BACK for (Int t = b->count - 1; t >= 0; t--)
#define EACH(j, count) for (Int j = 0; j < (count); j++)

/* What the step before `t` hands on, which is nothing where a string starts. */
static inline Vec carried(const Block *b, Int t, int s, Vec x) {
    return where(b->steps[t].position.v[s] > 0.0f, x, splat(0));
}
static inline void carry(const Block *b, Int t, Row *to, const Row *from, Int count) {
    if (!t) clear_rows(to, count);
    else EACH(j, count) EACH_HALF to[j].v[s] = carried(b, t, s, from[j].v[s]);
}

/* Rows that last until the next call, or NULL. Those of `scratch` are zeroed. */
static Row *unset_scratch(Block *b, Int count) {
    if (count > b->scratch_rows) {
        free(b->scratch);
        b->scratch = rows_of(count);
        b->scratch_rows = b->scratch ? count : 0;
        b->failed |= !b->scratch;
    }
    return b->scratch;
}
static Row *scratch(Block *b, Int count) {
    if (unset_scratch(b, count)) clear_rows(b->scratch, count);
    return b->scratch;
}

/* A copy of a value with its steps side by side, and after them room for its gradient. That spares
 * the cache when they are read again and again. */
static inline Value gathered(const Block *b, Value from, Row *rows) {
    const Value to = {rows, rows + b->count * from.size, from.size, from.size};
    EACH_STEP copy_rows(X(to, t), X(from, t), from.size);
    return to;
}
