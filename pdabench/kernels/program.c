/* Lays a batch's strings into lanes, and runs a program over them, forward or back. */

/* In the order of `OPERATIONS` in program.py. */
#define OPERATIONS(each) \
    each(clear) each(linear) each(fill) each(copy) each(add) each(multiply) each(function) \
    each(softmax) each(norm) each(convolution) each(sinusoids) each(rotate) each(attention) each(lstm) \
    each(gru) each(stack_rnn) each(scalar_memory) each(matrix_memory) each(superposition) each(scan)
#define BOTH_WAYS(name) {name##_forward, name##_backward},
static void (*const WAYS[][2])(Block *, const Call *) = {OPERATIONS(BOTH_WAYS)};

/* Places count rows for one step. A value that the way back reads has one among the kept rows, or
 * else -1. Its `passing` rows, which later values take over, also say where its gradient lies. */
typedef struct {
    Int kept, passing, step, start, size;
} Place;

typedef struct {
    Int kind;
    Place values[MOST_VALUES];
    struct { Int number, start, gradient; } weights[MOST_WEIGHTS]; /* The number is -1 for none. */
    double options[5];
} Operation;

typedef struct {
    Int count, kept_rows, passing_rows, gradients;
    Int starts_with_linear; /* Whether the first operation is linear, and no other reads the input. */
    Place input, output;
    const Operation *operations;
} Program;

/* A string's lane, counted over all blocks, and its first step there. */
typedef struct {
    Int length, lane, start;
} Seat;

/* A block is about this many steps long. Longer ones waste fewer at their end, and miss the cache. */
#define BLOCK_STEPS 100

static int ascending(const void *a, const void *b) { return (*(Int *)a > *(Int *)b) - (*(Int *)a < *(Int *)b); }

/* Deals the strings out in rounds, the longest to the emptiest lane. Those of a round then start at
 * about the same step, which keeps attention short. `ends` gets each block's last step, counted over
 * all blocks, after the number of blocks. Without `lengths` no string is padded. Unless `packs` is
 * set, each string has a lane to itself. */
Int seat_strings(Int parts, Int batch, Int time, const Int *lengths, Int packs, Seat *seats, Int *ends) {
    Int *order = malloc((2 * batch + LANES) * sizeof(Int)), *loads = order + batch, tokens = 0;
    if (!order) return 1;
    EACH(i, batch) {
        seats[i].length = lengths ? larger(0, smaller(time, lengths[i])) : time;
        tokens += seats[i].length, order[i] = (time - seats[i].length) << 32 | i;
    }
    qsort(order, batch, sizeof(Int), ascending);
    const Int share = parts * LANES * larger(BLOCK_STEPS, time);
    const Int most_blocks = packs ? parts * larger(1, (tokens + share / 2) / share) : batch;
    const Int blocks = smaller(groups_of(batch), most_blocks);
    const Int lanes = blocks * LANES;
    EACH(lane, lanes) loads[lane] = lane;
    EACH(i, batch) {
        if (i && i % lanes == 0) qsort(loads, lanes, sizeof(Int), ascending);
        Seat *seat = seats + (uint32_t)order[i];
        seat->lane = (uint32_t)loads[i % lanes], seat->start = loads[i % lanes] >> 32;
        loads[i % lanes] += seat->length << 32;
    }
    memset(ends, 0, (blocks + 2) * sizeof(Int));
    EACH(i, lanes) {
        Int *end = ends + 2 + (uint32_t)loads[i] / LANES;
        *end = larger(*end, loads[i] >> 32);
    }
    EACH(block, blocks) ends[block + 2] += ends[block + 1];
    ends[0] = blocks;
    free(order);
    return 0;
}

static void describe_steps(Step *steps, Int count, Int block, Int batch, Int time, const Seat *seats) {
    memset(steps, 0, count * sizeof(Step));
    EACH(t, count) steps[t].readable = 1, memset(steps[t].record, -1, sizeof steps->record);
    EACH(i, batch) if (seats[i].lane / LANES == block) EACH(position, seats[i].length) {
        Step *step = steps + seats[i].start + position;
        const Int lane = seats[i].lane % LANES, left = seats[i].length - 1 - position;
        step->position.f[lane] = position, step->left.f[lane] = left;
        step->record[lane] = i * time + position;
        step->behind = larger(step->behind, position), step->ahead = larger(step->ahead, left);
        step->readable = larger(step->readable, 1 + smaller(position, left));
    }
}

static Value value_at(Place place, Int steps, Row *kept, Row *passing) {
    Row *d = passing + place.passing * steps + place.start;
    return (Value){kept && place.kept >= 0 ? kept + place.kept * steps + place.start : d, d, place.step, place.size};
}

/* The record of the input that each lane reads: its position in the batch, or the token there. For a
 * lookup, the lanes read the whole vocabulary. */
static const int32_t *input_records(const Block *b, Int t, int is_lookup, int32_t *room) {
    const int32_t *positions = b->steps[t].record;
    if (!b->tokens) return positions;
    EACH(lane, LANES) {
        if (is_lookup) room[lane] = lane < b->vocabulary ? lane : -1;
        else room[lane] = positions[lane] < 0 ? -1 : b->tokens[positions[lane]];
    }
    return room;
}

static int has_nan(const Row *rows, Int count) {
    Row sum = {0};
    EACH(j, count) EACH_HALF sum.v[s] += rows[j].v[s];
    return isnan(lane_total(&sum));
}

/* Forward, `from` is the input and `to` the output, and `kept` is NULL if there is no way back. With
 * `gradients`, of which each part has its own, they are the gradients of the output and the input.
 * `to` starts at zero, and `gave_nan` is set if it may hold a NaN.
 *
 * With `tokens`, (batch, time), the input is a table with a row for each of `vocabulary` tokens, and
 * each part has its own gradient of that. */
Int run_program(Int parts, const Program *p, Int batch, Int time, const Seat *seats, const Int *ends,
                const Int *tokens, Int vocabulary, const Int *streams, const float *const *weights,
                Row *kept, const float *from, float *to, float *gradients, Int *gave_nan) {
    if (tokens) EACH(i, batch * time) if (tokens[i] < 0 || tokens[i] >= vocabulary) return UNKNOWN_TOKEN;
    const Int blocks = *ends++, is_back = gradients != NULL;
    const int is_lookup = tokens && p->starts_with_linear && vocabulary < LANES;
    Int longest = 1;
    EACH(block, blocks) longest = larger(longest, ends[block + 1] - ends[block]);
    if (!is_back) on_huge_pages(kept, ends[blocks] * p->kept_rows);
    int failed = 0;
    IN_PARALLEL EACH_PART {
        if (part >= blocks) continue;
        Row *passing = rows_of(p->passing_rows * longest);
        Step *steps = aligned_alloc(_Alignof(Step), longest * sizeof(Step));
        Block own = {.time = time, .steps = steps, .streams = streams, .tokens = tokens,
                     .vocabulary = vocabulary, .failed = !passing || !steps}, *b = &own;
        const unsigned mode = drop_denormals();
        for (Int block = part; block < blocks && !b->failed; block += parts) {
            Row *own_kept = kept ? kept + ends[block] * p->kept_rows : NULL;
            b->count = ends[block + 1] - ends[block];
            describe_steps(steps, b->count, block, batch, time, seats);
            const Value first = value_at(is_back ? p->output : p->input, b->count, own_kept, passing);
            const Value last = value_at(is_back ? p->input : p->output, b->count, own_kept, passing);
            if (is_back) clear_rows(first.d - p->output.start, b->count * first.step);
            const Int input_steps = is_lookup ? smaller(1, b->count) : b->count;
            int32_t room[LANES];
            if (is_back) EACH_STEP gather(D(first, t), from, steps[t].record, first.size, first.size);
            else EACH(t, input_steps)
                gather(X(first, t), from, input_records(b, t, is_lookup, room), first.size, first.size);
            for (Int i = 0; i < p->count && !b->failed; i++) {
                const Operation *operation = p->operations + (is_back ? p->count - 1 - i : i);
                Call call = {.options = operation->options};
                EACH(j, MOST_VALUES) call.v[j] = value_at(operation->values[j], b->count, own_kept, passing);
                EACH(j, MOST_WEIGHTS) if (operation->weights[j].number >= 0) {
                    call.w[j].x = weights[operation->weights[j].number] + operation->weights[j].start;
                    if (is_back) call.w[j].d = gradients + part * p->gradients + operation->weights[j].gradient;
                }
                if (is_lookup && b->count && operation == p->operations)
                    (is_back ? lookup_backward : lookup_forward)(b, &call);
                else WAYS[operation->kind][is_back](b, &call);
            }
            EACH(t, is_back ? input_steps : b->count) {
                const Row *result = is_back ? D(last, t) : X(last, t);
                scatter_add(result, is_back && tokens ? to + part * vocabulary * last.size : to,
                            is_back ? input_records(b, t, is_lookup, room) : steps[t].record, last.size, last.size);
                if (has_nan(result, last.size)) __atomic_store_n(gave_nan, 1, __ATOMIC_RELAXED);
            }
        }
        restore_denormals(mode);
        failed |= b->failed;
        free(passing), free(steps), free(b->scratch);
    }
    return failed;
}
