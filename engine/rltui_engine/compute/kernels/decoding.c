// Decoding, in which a few dozen rows use each weight and key once, straight from RAM.
// torch's libraries wait for that memory and only then compute. Every array here is contiguous.

#include "tiles.h"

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
void attend_to_cache(float *out, const float *query, const float *key, const float *value, float *keys,
                     float *values, float *scratch, const Row *rows, long count, long heads, long group,
                     long width, long size, float scale) {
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
            Strided of_shared = {scores, seen, 1}, of_own = {scores + shared, seen, 1};
            float *output = out + index * group * size;
            multiply(SET, output, of_shared, values + source, group, shared, size);
            multiply(ADD, output, of_own, values + own + shared * size, group, seen - shared, size);
        }
}
