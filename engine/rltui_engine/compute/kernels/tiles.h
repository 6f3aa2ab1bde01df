// Two ways to multiply matrices, a tile of registers at a time. Each computes while what follows is fetched.
// `size` is a multiple of 16. A tile that passes an edge repeats the last row or column.

#include <math.h>
#include <string.h>

#ifdef __x86_64__
#pragma omp declare simd notinbranch  // glibc has it for whole vectors
float expf(float);
#endif

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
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

// Of out = x w^T, the COLUMNS columns from `first`. x is [rows, size] and w is [columns, size].
static inline void dots(float *out, const float *x, const float *w, long rows, long columns, long size,
                        long first) {
    const float *ahead = w + first * size + (COLUMNS * size > AHEAD ? COLUMNS * size : AHEAD);
    // The next columns are fetched evenly over all the passes that these take.
    long passes = (rows + ROWS - 1) / ROWS, pace = (COLUMNS * LANES + passes - 1) / passes;
    long i[ROWS], j[COLUMNS];
    EACH(c, COLUMNS) j[c] = min(first + c, columns - 1);
    for (long top = 0; top < rows; top += ROWS) {
        EACH(r, ROWS) i[r] = min(top + r, rows - 1);
        Vector sums[ROWS][COLUMNS] = {0};
        for (long k = 0; k < size; k += LANES, ahead += pace) {
            fetch_two_lines(ahead);
            EACH(c, COLUMNS) EACH(r, ROWS)
                sums[r][c] += VECTOR(x + i[r] * size + k) * VECTOR(w + j[c] * size + k);
        }
        EACH(r, ROWS) {
            Four total = totals(sums[r]);
            EACH(c, COLUMNS) out[i[r] * columns + j[c]] = total[c];
        }
    }
}

// A matrix whose element i, j is start[i * down + j * across], so that a transpose needs no copy.
typedef struct { const float *start; long down, across; } Strided;

enum Mode { SET, ADD };

// out = a b, or out += a b. a is [rows, inner] and b is [inner, size].
static inline void multiply(enum Mode mode, float *out, Strided a, const float *b, long rows, long inner,
                            long size) {
    long i[ROWS], k[COLUMNS];
    for (long first = 0; first < size; first += COLUMNS * LANES) {
        EACH(c, COLUMNS) k[c] = min(first + c * LANES, size - LANES);
        for (long top = 0; top < rows; top += ROWS) {
            EACH(r, ROWS) i[r] = min(top + r, rows - 1);
            Vector sums[ROWS][COLUMNS] = {0};
            if (mode == ADD) EACH(r, ROWS) EACH(c, COLUMNS) sums[r][c] = VECTOR(out + i[r] * size + k[c]);
            for (long j = 0; j < inner; j++) {
                fetch_two_lines(b + j * size + first + AHEAD);
                EACH(c, COLUMNS) EACH(r, ROWS)
                    sums[r][c] += a.start[i[r] * a.down + j * a.across] * VECTOR(b + j * size + k[c]);
            }
            EACH(r, ROWS) EACH(c, COLUMNS) VECTOR(out + i[r] * size + k[c]) = sums[r][c];
        }
    }
}
