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

#if defined(__AVX512F__)
#define WIDTH 16
#elif defined(__AVX__)
#define WIDTH 8
#else
#define WIDTH 4
#endif
#define LANES (2 * WIDTH)

typedef int64_t Int;
typedef float Vec __attribute__((vector_size(4 * WIDTH)));
typedef int32_t IntVec __attribute__((vector_size(4 * WIDTH)));
typedef uint32_t BitsVec __attribute__((vector_size(4 * WIDTH)));
typedef float Quad __attribute__((vector_size(16)));
typedef float UnalignedQuad __attribute__((vector_size(16), aligned(4)));
typedef int32_t IntQuad __attribute__((vector_size(16)));
typedef union {
    Vec v[2];
    float f[LANES];
} Row;

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (IntQuad){__VA_ARGS__})
#endif

/* Or else the compiler loads a vector again for each product that it is in. */
#if defined(__AVX__)
#define IN_A_REGISTER(x) __asm__("" : "+v"(x))
#else
#define IN_A_REGISTER(x)
#endif

#define EACH_HALF for (int s = 0; s < 2; s++)
#define UNROLLED _Pragma("GCC unroll 8")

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

static inline void transpose(Quad q[4]) {
    const Quad a = SHUFFLE(q[0], q[1], 0, 4, 1, 5), b = SHUFFLE(q[2], q[3], 0, 4, 1, 5);
    const Quad c = SHUFFLE(q[0], q[1], 2, 6, 3, 7), d = SHUFFLE(q[2], q[3], 2, 6, 3, 7);
    q[0] = SHUFFLE(a, b, 0, 1, 4, 5), q[1] = SHUFFLE(a, b, 2, 3, 6, 7);
    q[2] = SHUFFLE(c, d, 0, 1, 4, 5), q[3] = SHUFFLE(c, d, 2, 3, 6, 7);
}

/* Gives each lane `features` floats of the record that `records` numbers, or zeros for -1. Records lie
 * `stride` floats apart. */
static void gather(Row *rows, const float *from, const int32_t *records, Int features, Int stride) {
    for (Int lane = 0; lane < LANES; lane += 4) {
        Int j = 0;
        for (; j + 4 <= features; j += 4) {
            Quad q[4] = {0};
            UNROLLED for (int i = 0; i < 4; i++)
                if (records[lane + i] >= 0) memcpy(q + i, from + records[lane + i] * stride + j, 16);
            transpose(q);
            UNROLLED for (int i = 0; i < 4; i++) memcpy(rows[j + i].f + lane, q + i, 16);
        }
        for (; j < features; j++)
            for (Int i = lane; i < lane + 4; i++)
                rows[j].f[i] = records[i] < 0 ? 0 : from[records[i] * stride + j];
    }
}

/* Adds each lane to its record. Several lanes may have the same. */
static void scatter_add(const Row *rows, float *to, const int32_t *records, Int features, Int stride) {
    for (Int lane = 0; lane < LANES; lane += 4) {
        Int j = 0;
        for (; j + 4 <= features; j += 4) {
            Quad q[4];
            UNROLLED for (int i = 0; i < 4; i++) memcpy(q + i, rows[j + i].f + lane, 16);
            transpose(q);
            UNROLLED for (int i = 0; i < 4; i++)
                if (records[lane + i] >= 0) *(UnalignedQuad *)(to + records[lane + i] * stride + j) += q[i];
        }
        for (; j < features; j++)
            for (Int i = lane; i < lane + 4; i++)
                if (records[i] >= 0) to[records[i] * stride + j] += rows[j].f[i];
    }
}

/* out[i] = start[i] + bias[i] + sum_k matrix[i * row_step + k * column_step] * in[k], where `start`
 * and `bias` may be NULL. Six rows at a time fill the registers; a short last group repeats a row. */
static inline __attribute__((always_inline)) void product(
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

/* The totals of four vectors. */
static inline Quad totals(Vec a, Vec b, Vec c, Vec d) {
#if WIDTH == 8
    const __m256 all = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    return _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
#elif WIDTH == 16
    const __m512 ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    const __m512 cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    const union { Vec whole; Quad parts[4]; } all = {_mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xEE)};
    return (all.parts[0] + all.parts[1]) + (all.parts[2] + all.parts[3]);
#else
    return (Quad){total(a), total(b), total(c), total(d)};
#endif
}

/* Adds the gradients of `apply`'s matrix and of any bias, over `count` steps. The rows are copied
 * side by side first, in pieces that stay in the cache. */
#define PIECE_STEPS (4096 / (Int)sizeof(Row))
#define PIECE_INPUTS 48
static void add_gradients(float *matrix, float *bias, Int outputs, Int inputs, Int count,
                          const Row *d_out, Int out_step, const Row *in, Int in_step) {
    Vec left[2 * PIECE_STEPS][4], right[PIECE_INPUTS / 3][2 * PIECE_STEPS][3];
    const Int pieces = (count + PIECE_STEPS - 1) / PIECE_STEPS;
    for (Int piece = 0; piece < pieces; piece++)
        for (Int from = 0; from < larger(1, inputs); from += PIECE_INPUTS) {
            const Int first = count * piece / pieces, steps = count * (piece + 1) / pieces - first;
            const Int groups = (smaller(PIECE_INPUTS, inputs - from) + 2) / 3;
            for (Int t = 0; t < steps; t++)
                for (Int g = 0; g < groups; g++) UNROLLED for (int j = 0; j < 3; j++) EACH_HALF
                    right[g][2 * t + s][j] = in[(first + t) * in_step + smaller(from + 3 * g + j, inputs - 1)].v[s];
            for (Int i0 = 0; i0 < outputs; i0 += 4) {
                Vec all[4] = {0};
                for (Int t = 0; t < steps; t++) {
                    const Row *own = d_out + (first + t) * out_step;
                    UNROLLED for (int i = 0; i < 4; i++) {
                        __builtin_prefetch(own + i0 + i + 4, 0, 2);
                        EACH_HALF all[i] += left[2 * t + s][i] = own[smaller(i0 + i, outputs - 1)].v[s];
                    }
                }
                if (bias && !from) UNROLLED for (int i = 0; i < 4; i++)
                    if (i0 + i < outputs) bias[i0 + i] += total(all[i]);
                for (Int g = 0, j0 = from; g < groups; g++, j0 += 3) {
                    Vec sum[3][4];
                    UNROLLED for (int j = 0; j < 3; j++) UNROLLED for (int i = 0; i < 4; i++) sum[j][i] = splat(0);
                    _Pragma("GCC unroll 1") for (Int t = 0; t < 2 * steps; t++) {
                        Vec own[3];
                        UNROLLED for (int j = 0; j < 3; j++) {
                            own[j] = right[g][t][j];
                            IN_A_REGISTER(own[j]);
                        }
                        UNROLLED for (int i = 0; i < 4; i++) {
                            Vec gradient = left[t][i];
                            IN_A_REGISTER(gradient);
                            UNROLLED for (int j = 0; j < 3; j++) sum[j][i] += gradient * own[j];
                        }
                    }
                    UNROLLED for (int j = 0; j < 3; j++) {
                        const Quad four = totals(sum[j][0], sum[j][1], sum[j][2], sum[j][3]);
                        UNROLLED for (int i = 0; i < 4; i++)
                            if (i0 + i < outputs && j0 + j < inputs)
                                matrix[(i0 + i) * inputs + j0 + j] += four[i];
                    }
                }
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
