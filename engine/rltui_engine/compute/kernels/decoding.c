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

static void rms_norm(float *out, const float *x, const float *weight, long rows, long size, float epsilon) {
    for (long i = 0; i < rows; i++, x += size, out += size) {
        float squares = 0;
#pragma omp simd reduction(+ : squares)
        for (long k = 0; k < size; k++) squares += x[k] * x[k];
        float scale = 1 / sqrtf(squares / size + epsilon);
        for (long k = 0; k < size; k += LANES) VECTOR(out + k) = VECTOR(x + k) * scale * VECTOR(weight + k);
    }
}

static void add(float *out, const float *x, long count) {
    for (long k = 0; k < count; k += LANES) VECTOR(out + k) += VECTOR(x + k);
}

// RoPE, which pairs the two halves of a head.
static void rotate(float *head, const float *cosines, const float *sines, long half) {
#pragma omp simd
    for (long k = 0; k < half; k++) {
        float first = head[k], second = head[half + k];
        head[k] = first * cosines[k] - second * sines[k];
        head[half + k] = second * cosines[k] + first * sines[k];
    }
}

// Queries, keys or values, as [rows, heads, head_size]. The bias, the heads' norm and the angles may be null.
void project(float *out, const float *x, const float *input_norm, const float *weight, const float *bias,
             const float *head_norm, const float *cosines, const float *sines, float *scratch, long rows,
             long size, long heads, long head_size, float epsilon) {
    rms_norm(scratch, x, input_norm, rows, size, epsilon);
    linear(out, scratch, weight, rows, heads * head_size, size);
    for (long i = 0; i < rows; i++)
        for (long head = 0; head < heads; head++, out += head_size) {
            if (bias) add(out, bias + head * head_size, head_size);
            if (head_norm) rms_norm(out, out, head_norm, 1, head_size, epsilon);
            if (cosines) rotate(out, cosines + i * head_size, sines + i * head_size, head_size / 2);
        }
}

// What follows attention in a layer: its output's projection and a gated MLP, each added to the stream `x`.
// scratch has rows * (size + 2 * inner) floats.
void finish_layer(float *out, const float *x, const float *attended, const float *output, const float *norm,
                  const float *gate, const float *up, const float *down, float *scratch, long rows, long size,
                  long attended_size, long inner, float epsilon) {
    float *gates = scratch + rows * size, *values = gates + rows * inner;
    linear(out, attended, output, rows, size, attended_size);
    add(out, x, rows * size);
    rms_norm(scratch, out, norm, rows, size, epsilon);
    linear(gates, scratch, gate, rows, inner, size);
    linear(values, scratch, up, rows, inner, size);
#pragma omp parallel for simd
    for (long k = 0; k < rows * inner; k++) values[k] *= gates[k] / (1 + expf(-gates[k]));
    linear(scratch, values, down, rows, size, inner);
    add(out, scratch, rows * size);
}

// A row's first `shared` keys and values are also in the slot `source`. A group that reads them from there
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
