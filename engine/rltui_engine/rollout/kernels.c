// Decoding on a CPU, in float32. A few dozen rows use each weight and key once, straight from RAM.
// torch's libraries wait for that memory and then compute. These loops compute while the next block is fetched.
//
// Every array is contiguous, and `size`, its last dimension, is a multiple of 16.

#include <math.h>
#include <string.h>

#ifdef __x86_64__
#pragma omp declare simd notinbranch  // glibc has it for whole vectors
float expf(float);
#endif

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

// A tile's 12 sums and its 4 operands fill AVX2's 16 registers.
#define ROWS 3
#define COLUMNS 4
#define LINE 16     // floats in a cache line
#define AHEAD 1024  // floats that pass in the time that RAM takes to answer

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float Four __attribute__((vector_size(16)));

#define VECTOR(address) (*(Vector *)(address))
#define EACH(index, count) _Pragma("GCC unroll 4") for (int index = 0; index < (count); index++)

static inline long min(long a, long b) { return a < b ? a : b; }

static inline void fetch_two_lines(const float *start) {
    __builtin_prefetch(start, 0, 2);
    __builtin_prefetch(start + LINE, 0, 2);
}

static inline Four add_pairs(Four a, Four b) {
    return (Four){a[0], a[2], b[0], b[2]} + (Four){a[1], a[3], b[1], b[3]};
}

// The sum of each vector's lanes.
static inline Four totals(const Vector vectors[COLUMNS]) {
    Four folded[COLUMNS];
    EACH(c, COLUMNS) {
        union { Vector whole; Four parts[LANES / 4]; } vector = {vectors[c]};
        folded[c] = vector.parts[0];
        EACH(part, LANES / 4 - 1) folded[c] += vector.parts[part + 1];
    }
    return add_pairs(add_pairs(folded[0], folded[1]), add_pairs(folded[2], folded[3]));
}

// out[i, j] = x[i] . w[j], for every i and the COLUMNS values of j from `first`.
// A tile that passes an edge repeats the last row or column, so all results are summed in the same order.
static inline void dots(float *out, const float *x, const float *w, long rows, long columns, long size, long first) {
    const float *ahead = w + first * size + (COLUMNS * size > AHEAD ? COLUMNS * size : AHEAD);
    long passes = (rows + ROWS - 1) / ROWS, pace = (COLUMNS * LANES + passes - 1) / passes;
    long j[COLUMNS];
    EACH(c, COLUMNS) j[c] = min(first + c, columns - 1);
    for (long top = 0; top < rows; top += ROWS) {
        long i[ROWS];
        EACH(r, ROWS) i[r] = min(top + r, rows - 1);
        Vector sums[ROWS][COLUMNS] = {0};
        for (long k = 0; k < size; k += LANES, ahead += pace) {
            fetch_two_lines(ahead);
            EACH(c, COLUMNS) EACH(r, ROWS) sums[r][c] += VECTOR(x + i[r] * size + k) * VECTOR(w + j[c] * size + k);
        }
        EACH(r, ROWS) {
            Four total = totals(sums[r]);
            EACH(c, COLUMNS) out[i[r] * columns + j[c]] = total[c];
        }
    }
}

// out[i] = the sum over j of weights[i, j] * value j. The first `shared` values are read from `prompt`.
static inline void mix(float *out, const float *weights, const float *prompt, const float *own, long rows,
                       long shared, long count, long size) {
    for (long top = 0; top < rows; top += ROWS)
        for (long first = 0; first < size; first += COLUMNS * LANES) {
            long i[ROWS], k[COLUMNS];
            EACH(r, ROWS) i[r] = min(top + r, rows - 1);
            EACH(c, COLUMNS) k[c] = min(first + c * LANES, size - LANES);
            Vector sums[ROWS][COLUMNS] = {0};
            for (long j = 0; j < count; j++) {
                const float *value = (j < shared ? prompt : own) + j * size;
                fetch_two_lines(value + first + AHEAD);
                EACH(c, COLUMNS) EACH(r, ROWS) sums[r][c] += weights[i[r] * count + j] * VECTOR(value + k[c]);
            }
            EACH(r, ROWS) EACH(c, COLUMNS) VECTOR(out + i[r] * size + k[c]) = sums[r][c];
        }
}

static inline void softmax(float *scores, long count, float scale) {
    float highest = -INFINITY, total = 0;
#pragma omp simd reduction(max : highest)
    for (long j = 0; j < count; j++) highest = scores[j] > highest ? scores[j] : highest;
#pragma omp simd reduction(+ : total)
    for (long j = 0; j < count; j++) total += scores[j] = expf((scores[j] - highest) * scale);
#pragma omp simd
    for (long j = 0; j < count; j++) scores[j] /= total;
}

void linear(float *out, const float *x, const float *weight, long rows, long columns, long size) {
#pragma omp parallel for
    for (long first = 0; first < columns; first += COLUMNS) dots(out, x, weight, rows, columns, size, first);
}

void rms_norm(float *out, const float *x, const float *weight, long rows, long size, float epsilon) {
    for (long i = 0; i < rows; i++, x += size, out += size) {
        float squares = 0;
#pragma omp simd reduction(+ : squares)
        for (long k = 0; k < size; k++) squares += x[k] * x[k];
        float scale = 1 / sqrtf(squares / size + epsilon);
        for (long k = 0; k < size; k += LANES) VECTOR(out + k) = VECTOR(x + k) * scale * VECTOR(weight + k);
    }
}

// A row's first `shared` keys and values are also in the slot `source`. A group that reads them all from there
// finds them in the processor's cache.
typedef struct { long position, source, shared; } Row;

// Stores each row's new key and value in its slot, and attends to what the slot then holds.
//   out, query    [count, heads, group, size]     key, value   [count, heads, size]
//   keys, values  [slots, heads, width, size]     scratch      [count, heads, group, width]
void attend(float *out, const float *query, const float *key, const float *value, float *keys, float *values,
            float *scratch, const Row *rows, long count, long heads, long group, long width, long size,
            float scale) {
#pragma omp parallel for collapse(2) schedule(guided)
    for (long head = 0; head < heads; head++)
        for (long slot = 0; slot < count; slot++) {
            Row row = rows[slot];
            long index = slot * heads + head, seen = min(row.position + 1, width);
            long own = index * width * size, source = (row.source * heads + head) * width * size;
            int has_wrapped = row.position >= width || rows[row.source].position >= width;
            long shared = has_wrapped ? 0 : row.shared, newest = own + row.position % width * size;
            memcpy(keys + newest, key + index * size, size * sizeof(float));
            memcpy(values + newest, value + index * size, size * sizeof(float));
            float *scores = scratch + index * group * width;
            for (long first = 0; first < seen; first += COLUMNS) {
                const float *from = keys + (first + COLUMNS <= shared ? source : own);
                dots(scores, query + index * group * size, from, group, seen, size, first);
            }
            for (long i = 0; i < group; i++) softmax(scores + i * seen, seen, scale);
            mix(out + index * group * size, scores, values + source, values + own, group, shared, seen, size);
        }
}
