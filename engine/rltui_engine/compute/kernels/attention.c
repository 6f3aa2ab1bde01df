// Causal attention over the segments of a packed row, and its gradient, with the layout of the flash kernel:
// a segment's queries are the last of its keys. torch's CPU kernel also computes all that the mask hides.

#include <omp.h>

#include "tiles.h"

#define BLOCK (COLUMNS * LANES)  // queries that are computed together, one in each lane
#define STRETCH 64               // keys
#define LOWEST_EXPONENT -87.0f   // below it, expf is slow and its result subnormal

#define EACH_QUERY(i) _Pragma("omp simd") for (int i = 0; i < BLOCK; i++)

// Turns scores, [keys, BLOCK], into weights. Query i sees the `window` keys up to last[i].
static void masked_softmax(float *scores, long keys, const int *last, int window, float scale) {
    float highest[BLOCK], total[BLOCK] = {0};
    EACH_QUERY(i) highest[i] = -INFINITY;
    for (int j = 0; j < keys; j++) EACH_QUERY(i) {
        float score = scores[j * BLOCK + i] * scale;
        scores[j * BLOCK + i] = score = (j <= last[i]) & (j > last[i] - window) ? score : -INFINITY;
        highest[i] = score > highest[i] ? score : highest[i];
    }
    for (long j = 0; j < keys; j++) EACH_QUERY(i) {
        float exponent = scores[j * BLOCK + i] - highest[i];
        float weight = expf(exponent < LOWEST_EXPONENT ? LOWEST_EXPONENT : exponent);
        total[i] += scores[j * BLOCK + i] = exponent < LOWEST_EXPONENT ? 0 : weight;
    }
    EACH_QUERY(i) total[i] = 1 / total[i];
    for (long j = 0; j < keys; j++) EACH_QUERY(i) scores[j * BLOCK + i] *= total[i];
}

// Turns the weights' gradient into the scores'.
static void softmax_backward(float *gradient, const float *weights, long keys, float scale) {
    float mean[BLOCK] = {0};
    for (long j = 0; j < keys; j++) EACH_QUERY(i) mean[i] += weights[j * BLOCK + i] * gradient[j * BLOCK + i];
    for (long j = 0; j < keys; j++) EACH_QUERY(i)
        gradient[j * BLOCK + i] = (gradient[j * BLOCK + i] - mean[i]) * weights[j * BLOCK + i] * scale;
}

// Copies the vectors at `places` into a block, [BLOCK, size], and into its transpose.
static void gather(float *block, float *transposed, const float *from, const long *places, long size) {
    for (long i = 0; i < BLOCK; i++) {
        memcpy(block + i * size, from + places[i], size * sizeof(float));
        for (long k = 0; k < size; k++) transposed[k * BLOCK + i] = block[i * size + k];
    }
}

// block = weights^T vectors, for a stretch of keys at a time that stays in the processor's cache.
static void weigh(float *block, const float *weights, const float *vectors, long count, long keys,
                  long size) {
    for (long first = 0; first < keys; first += STRETCH) {
        Strided own = {weights + first * BLOCK, 1, BLOCK};
        long length = min(STRETCH, keys - first);
        multiply(first ? ADD : SET, block, own, vectors + first * size, count, length, size);
    }
}

// Without d_out, `out` gets the output. With it, `out` gets the queries' gradient, and d_key and d_value,
// which start at zero, get theirs. The weights are computed again, so memory stays linear in the tokens.
//   out, query, d_out  [tokens, heads, group, size]     key, value, d_key, d_value  [heads, all keys, size]
//   scratch            [threads, 2, longest, BLOCK]     the bounds                  [segments + 1]
void attend_by_segment(float *out, const float *query, const float *key, const float *value,
                       const float *d_out, float *d_key, float *d_value, float *scratch,
                       const int *query_bounds, const int *key_bounds, long segments, long heads, long group,
                       long size, long longest, long window, long threads, float scale) {
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(threads)
    for (long segment = 0; segment < segments; segment++)
        for (long head = 0; head < heads; head++) {
            float *weights = scratch + 2 * omp_get_thread_num() * longest * BLOCK;
            float *d_scores = weights + longest * BLOCK;
            _Alignas(64) float queries[BLOCK * size], block[BLOCK * size], transposed[size * BLOCK];
            long tokens = query_bounds[segment + 1] - query_bounds[segment];
            long context = key_bounds[segment + 1] - key_bounds[segment] - tokens;
            // The queries that share this key head are taken as one sequence, a token's side by side.
            for (long first = 0; first < tokens * group; first += BLOCK) {
                long count = min(BLOCK, tokens * group - first), places[BLOCK];
                long position = context + first / group;
                long skipped = position < window ? 0 : position + 1 - window;  // keys that none of them sees
                int last[BLOCK];
                for (long i = 0; i < BLOCK; i++) {
                    long row = first + min(i, count - 1), token = row / group;
                    long first_of_group = ((query_bounds[segment] + token) * heads + head) * group;
                    places[i] = (first_of_group + row % group) * size;
                    last[i] = context + token - skipped;
                }
                long keys = last[BLOCK - 1] + 1;
                long start = (head * key_bounds[segments] + key_bounds[segment] + skipped) * size;

                // Scores are held as [keys, BLOCK], so that a query's sums need no work across lanes.
                gather(queries, transposed, query, places, size);
                multiply(SET, weights, (Strided){key + start, size, 1}, transposed, keys, size, BLOCK);
                masked_softmax(weights, keys, last, window, scale);
                if (d_out) {
                    gather(block, transposed, d_out, places, size);
                    multiply(ADD, d_value + start, (Strided){weights, BLOCK, 1}, block, keys, count, size);
                    multiply(SET, d_scores, (Strided){value + start, size, 1}, transposed, keys, size, BLOCK);
                    softmax_backward(d_scores, weights, keys, scale);
                    multiply(ADD, d_key + start, (Strided){d_scores, BLOCK, 1}, queries, keys, count, size);
                    weigh(block, d_scores, key + start, count, keys, size);
                } else {
                    weigh(block, weights, value + start, count, keys, size);
                }
                for (long i = 0; i < count; i++)
                    memcpy(out + places[i], block + i * size, size * sizeof(float));
            }
        }
}
