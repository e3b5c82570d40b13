/* Shared by the CPU kernels. The models are narrow and the batches wide, so vectors run across
 * LANES strings or tokens, never across features. A Row is one feature in all lanes. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#if defined(__SSE__)
#include <immintrin.h>
#endif

/* ZIPPED lists the elements of two vectors in turn, from element `i` of each. */
#define ZIPPED_2(i) i, WIDTH + i, i + 1, WIDTH + i + 1
#define ZIPPED_4(i) ZIPPED_2(i), ZIPPED_2(i + 2)
#if defined(__AVX512F__)
#define WIDTH 16
#define ZIPPED(i) ZIPPED_4(i), ZIPPED_4(i + 4)
#elif defined(__AVX__)
#define WIDTH 8
#define ZIPPED ZIPPED_4
#else
#define WIDTH 4
#define ZIPPED ZIPPED_2
#endif
#define LANES (2 * WIDTH)

typedef int64_t Int;
typedef float Vec __attribute__((vector_size(4 * WIDTH)));
typedef int32_t IntVec __attribute__((vector_size(4 * WIDTH)));
typedef uint32_t BitsVec __attribute__((vector_size(4 * WIDTH)));
typedef float Quad __attribute__((vector_size(16)));
typedef union {
    Vec v[2];
    float f[LANES];
} Row;

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (IntVec){__VA_ARGS__})
#endif

/* Or else the compiler loads a vector again for each product that it is in. */
#if defined(__AVX__)
#define IN_A_REGISTER(x) __asm__("" : "+v"(x))
#else
#define IN_A_REGISTER(x)
#endif

#define EACH_HALF for (int s = 0; s < 2; s++)
#define UNROLLED _Pragma("GCC unroll 16")
#define INLINED static inline __attribute__((always_inline))

static inline Int smaller(Int a, Int b) { return a < b ? a : b; }
static inline Int larger(Int a, Int b) { return a > b ? a : b; }
static inline Int groups_of(Int count) { return (count + LANES - 1) / LANES; }
static inline Vec splat(float x) { return x - (Vec){0}; }

static inline Vec where(IntVec mask, Vec yes, Vec no) {
    return (Vec)((mask & (IntVec)yes) | (~mask & (IntVec)no));
}

static inline float total(Vec v) {
    union { Vec whole; Quad parts[WIDTH / 4]; } u = {v};
    Quad sum = u.parts[0];
    for (int i = 1; i < WIDTH / 4; i++) sum += u.parts[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* NaN stays NaN: x86's minimum and maximum return their second operand if either is one. */
static inline Vec within(Vec x, float low, float high) {
#if WIDTH == 16
    return _mm512_min_ps(splat(high), _mm512_max_ps(splat(low), x));
#elif WIDTH == 8
    return _mm256_min_ps(splat(high), _mm256_max_ps(splat(low), x));
#else
    return where(x > high, splat(high), where(x < low, splat(low), x));
#endif
}

/* exp(x) to about 2e-7 relative. It covers the range of a float, since a norm or a large weight can
 * magnify a tiny result. It is 0 from -88 down, and stops growing at 87, where its inverse is still
 * a normal number. */
static inline Vec bounded_exp(Vec x) {
    x = within(x, -88.0f, 87.0f);
    Vec shifted = x * 1.44269504f + 12582912.0f; /* 1.5 * 2^23 rounds to an integer */
    Vec n = shifted - 12582912.0f;
    Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    Vec p = 1.0f / 120 + r * (1.0f / 720);
    p = 1.0f + r * (1.0f + r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * p))));
    return p * (Vec)(((BitsVec)shifted << 23) + (127u << 23));
}

/* log(x) for x >= 1: the exponent, and a series in (m - 1) / (m + 1) for the mantissa m. */
static inline Vec logarithm(Vec x) {
    IntVec exponent = ((IntVec)x - 0x3f3504f3) >> 23;
    Vec m = (Vec)((IntVec)x - (exponent << 23)), z = (m - 1.0f) / (m + 1.0f), w = z * z;
    Vec series = 2.0f + w * (2.0f / 3 + w * (2.0f / 5 + w * (2.0f / 7 + w * (2.0f / 9))));
    return __builtin_convertvector(exponent, Vec) * 0.693147181f + z * series + (x - x);
}

static inline Vec sigmoid(Vec x) { return 1.0f / (1.0f + bounded_exp(-x)); }
static inline Vec hyperbolic_tangent(Vec x) { return 2.0f * sigmoid(2.0f * x) - 1.0f; }

/* log(1 + u) is a series in u / (2 + u). To form 1 + u would round a small u away. */
static inline Vec softplus(Vec x) {
    const IntVec is_positive = x > 0;
    const Vec u = bounded_exp(where(is_positive, -x, x)), z = u / (2.0f + u), w = z * z;
    const Vec high = 2.0f / 7 + w * (2.0f / 9 + w * (2.0f / 11 + w * (2.0f / 13)));
    return where(is_positive, x, splat(0)) + z * (2.0f + w * (2.0f / 3 + w * (2.0f / 5 + w * high)));
}

/* x86 takes a hundred times longer over denormal numbers, so a kernel treats them as 0. */
#if defined(__SSE__)
static inline unsigned drop_denormals(void) {
    const unsigned before = _mm_getcsr();
    _mm_setcsr(before | 0x8040);
    return before;
}
static inline void restore_denormals(unsigned before) { _mm_setcsr(before); }
#else
static inline unsigned drop_denormals(void) { return 0; }
static inline void restore_denormals(unsigned before) {}
#endif

/* Steps lie pages apart, so small pages cost a tenth of a kernel's time in address translation. */
static Row *on_huge_pages(Row *rows, Int count) {
    const uintptr_t page = 1 << 21, first = ((uintptr_t)rows + page - 1) & -page;
    const uintptr_t end = (uintptr_t)(rows + count) & -page;
    if (rows && first < end) madvise((void *)first, end - first, MADV_HUGEPAGE);
    return rows;
}

/* Scratch space, or NULL. */
static inline Row *rows_of(Int count) {
    return on_huge_pages(aligned_alloc(sizeof(Row), larger(1, count) * sizeof(Row)), count);
}
static inline void clear_rows(Row *rows, Int count) { memset(rows, 0, count * sizeof(Row)); }
static inline void copy_rows(Row *restrict to, const Row *restrict from, Int count) {
    for (Int j = 0; j < count; j++) EACH_HALF to[j].v[s] = from[j].v[s];
}
static inline void add_rows(Row *to, const Row *from, Int count) {
    for (Int j = 0; j < count; j++) EACH_HALF to[j].v[s] += from[j].v[s];
}
static inline float lane_total(const Row *row) { return total(row->v[0] + row->v[1]); }

/* Read or write only the first `count` floats of a vector. The others are read as 0. */
#if WIDTH == 16
INLINED Vec read_first(const float *from, Int count) { return _mm512_maskz_loadu_ps((1 << count) - 1, from); }
INLINED void write_first(float *to, Int count, Vec v) { _mm512_mask_storeu_ps(to, (1 << count) - 1, v); }
#else
INLINED Vec read_first(const float *from, Int count) {
    Vec v = {0};
    if (count == WIDTH) memcpy(&v, from, sizeof v);
    else UNROLLED for (int i = 0; i < WIDTH - 1; i++) v[i] = i < count ? from[i] : 0;
    return v;
}
INLINED void write_first(float *to, Int count, Vec v) {
    if (count == WIDTH) memcpy(to, &v, sizeof v);
    else UNROLLED for (int i = 0; i < WIDTH - 1; i++) if (i < count) to[i] = v[i];
}
#endif
INLINED void add_first(float *to, Int count, Vec v) { write_first(to, count, read_first(to, count) + v); }

INLINED void transpose(Vec v[WIDTH]) {
    UNROLLED for (int round = 1; round < WIDTH; round *= 2) {
        Vec zipped[WIDTH];
        UNROLLED for (int i = 0; i < WIDTH / 2; i++) {
            zipped[2 * i] = SHUFFLE(v[i], v[i + WIDTH / 2], ZIPPED(0));
            zipped[2 * i + 1] = SHUFFLE(v[i], v[i + WIDTH / 2], ZIPPED(WIDTH / 2));
        }
        UNROLLED for (int i = 0; i < WIDTH; i++) v[i] = zipped[i];
    }
}

/* Gives a vector for each lane of half `s`, with its features in the first `count` rows. */
INLINED void read_by_lane(Vec v[WIDTH], const Row *rows, int s, Int count) {
    UNROLLED for (int i = 0; i < WIDTH; i++) v[i] = i < count ? rows[i].v[s] : splat(0);
    transpose(v);
}

/* Gives each lane `features` floats of the record that `records` numbers, or zeros for -1. Records lie
 * `stride` floats apart. */
static void gather(Row *rows, const float *from, const int32_t *records, Int features, Int stride) {
    EACH_HALF for (Int j = 0; j < features; j += WIDTH) {
        const Int count = smaller(WIDTH, features - j);
        Vec v[WIDTH];
        UNROLLED for (int i = 0; i < WIDTH; i++) {
            const Int record = records[s * WIDTH + i];
            v[i] = record < 0 ? splat(0) : read_first(from + record * stride + j, count);
        }
        transpose(v);
        UNROLLED for (int i = 0; i < WIDTH; i++)
            if (i < count) rows[j + i].v[s] = v[i];
    }
}

/* Adds each lane to its record. Several lanes may have the same. */
static void scatter_add(const Row *rows, float *to, const int32_t *records, Int features, Int stride) {
    EACH_HALF for (Int j = 0; j < features; j += WIDTH) {
        const Int count = smaller(WIDTH, features - j);
        Vec v[WIDTH];
        read_by_lane(v, rows + j, s, count);
        UNROLLED for (int i = 0; i < WIDTH; i++) {
            const Int record = records[s * WIDTH + i];
            if (record >= 0) add_first(to + record * stride + j, count, v[i]);
        }
    }
}

/* out[i] = start[i] + bias[i] + sum_k matrix[i * row_step + k * column_step] * in[k], where `start`
 * and `bias` may be NULL. Six rows at a time fill the registers; a short last group repeats a row. */
INLINED void product(
    Row *out, const Row *start, const float *bias, const float *matrix, Int rows, Int columns,
    Int row_step, Int column_step, const Row *in) {
    for (Int first = 0; first < rows; first += 6) {
        Vec sum[6][2];
        const float *row[6];
        UNROLLED for (int i = 0; i < 6; i++) {
            const Int index = smaller(first + i, rows - 1);
            row[i] = matrix + index * row_step;
            sum[i][0] = sum[i][1] = splat(bias ? bias[index] : 0.0f);
            if (start) EACH_HALF sum[i][s] += start[index].v[s];
        }
        _Pragma("GCC unroll 2") for (Int k = 0; k < columns; k++) {
            const Vec low = in[k].v[0], high = in[k].v[1];
            UNROLLED for (int i = 0; i < 6; i++) {
                const float weight = row[i][k * column_step];
                sum[i][0] += weight * low;
                sum[i][1] += weight * high;
            }
        }
        UNROLLED for (int i = 0; i < 6; i++)
            EACH_HALF out[smaller(first + i, rows - 1)].v[s] = sum[i][s];
    }
}

/* A linear layer whose matrix is (outputs, inputs), and the gradient of its input. */
static void apply(Row *out, const Row *start, const float *bias, const float *matrix, Int outputs,
                  Int inputs, const Row *in) {
    product(out, start, bias, matrix, outputs, inputs, inputs, 1, in);
}
static void apply_transposed(Row *d_in, const Row *start, const float *matrix, Int outputs,
                             Int inputs, const Row *d_out) {
    product(d_in, start, NULL, matrix, inputs, outputs, 1, inputs, d_out);
}

#define MOST_VECTORS (WIDTH == 16 ? 5 : 3)

/* Adds to some columns of a matrix's gradient: `columns` of them, which fill `vectors` vectors.
 * `by_token` has the inputs of `steps` steps, with the features of each token side by side. */
INLINED void add_outer_products(float *matrix, Int outputs, Int inputs, Int columns, const int vectors,
                                Int steps, const Row *d_out, Int out_step, const Vec *by_token) {
    const int rows = vectors == 1 ? 8 : vectors == 2 ? 6 : 4; /* The sums fill the registers. */
    for (Int first = 0; first < outputs; first += rows) {
        Vec sum[8][MOST_VECTORS];
        UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++) sum[i][j] = splat(0);
        for (Int t = 0; t < steps; t++) {
            const float *row[8];
            UNROLLED for (int i = 0; i < rows; i++) row[i] = d_out[t * out_step + smaller(first + i, outputs - 1)].f;
            _Pragma("GCC unroll 2") for (Int lane = 0; lane < LANES; lane++) {
                Vec own[MOST_VECTORS];
                UNROLLED for (int j = 0; j < vectors; j++) {
                    /* Pinning own[j] itself makes GCC keep the array in memory. */
                    Vec loaded = by_token[(t * LANES + lane) * vectors + j];
                    IN_A_REGISTER(loaded);
                    own[j] = loaded;
                }
                UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++)
                    sum[i][j] += row[i][lane] * own[j];
            }
        }
        UNROLLED for (int i = 0; i < rows; i++) if (first + i < outputs)
            UNROLLED for (int j = 0; j < vectors; j++)
                add_first(matrix + (first + i) * inputs + j * WIDTH,
                          j < vectors - 1 ? WIDTH : columns - j * WIDTH, sum[i][j]);
    }
}

/* Adds the gradients of `apply`'s matrix and of any bias, over `count` steps. Here vectors run across
 * the inputs, since the sum is across the lanes. The pieces of steps stay in the first cache. */
#define PIECE_VECTORS 480
static void add_gradients(float *matrix, float *bias, Int outputs, Int inputs, Int count,
                          const Row *d_out, Int out_step, const Row *in, Int in_step) {
    Vec by_token[PIECE_VECTORS];
    const Int all_vectors = (inputs + WIDTH - 1) / WIDTH, panels = (all_vectors + MOST_VECTORS - 1) / MOST_VECTORS;
    const Int piece = PIECE_VECTORS / LANES / larger(1, smaller(all_vectors, MOST_VECTORS));
    for (Int first = 0; first < count; first += piece) {
        const Int steps = smaller(piece, count - first);
        const Row *d_piece = d_out + first * out_step;
        for (Int panel = 0; panel < panels; panel++) {
            const Int from = all_vectors * panel / panels * WIDTH;
            const Int vectors = all_vectors * (panel + 1) / panels - from / WIDTH;
            const Int columns = smaller(vectors * WIDTH, inputs - from);
            for (Int t = 0; t < steps; t++) EACH_HALF for (Int j = 0; j < vectors; j++) {
                Vec v[WIDTH];
                read_by_lane(v, in + (first + t) * in_step + from + j * WIDTH, s, columns - j * WIDTH);
                UNROLLED for (int i = 0; i < WIDTH; i++) by_token[(t * LANES + s * WIDTH + i) * vectors + j] = v[i];
            }
            /* Each number of vectors gets code of its own. */
            UNROLLED for (int fixed = 1; fixed <= MOST_VECTORS; fixed++) if (vectors == fixed)
                add_outer_products(matrix + from, outputs, inputs, columns, fixed, steps, d_piece, out_step, by_token);
        }
        for (Int i = 0; bias && i < outputs; i++) {
            Vec sum = {0};
            for (Int t = 0; t < steps; t++) EACH_HALF sum += d_piece[t * out_step + i].v[s];
            bias[i] += total(sum);
        }
    }
}

/* Work is cut into `parts` fixed shares, each with its own gradients, so results repeat exactly
 * whichever thread takes a share. A kernel returns 0, or why it failed. */
enum { NO_MEMORY = 1, UNKNOWN_TOKEN };
#define IN_PARALLEL _Pragma("omp parallel for num_threads(parts) schedule(dynamic) reduction(|: failed)")
#define EACH_PART for (Int part = 0; part < parts; part++)
#define SHARE_START(count) ((count) * part / parts)
#define SHARE_END(count) ((count) * (part + 1) / parts)

Int lanes(void) { return LANES; }
