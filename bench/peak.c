/* One core's FP32 peak: multiply-adds on the widest vectors, which touch no memory and do not wait for each other. */
#if defined(__AVX512F__)
enum { kLanes = 16, kChains = 24 };
#elif defined(__AVX__)
enum { kLanes = 8, kChains = 12 };
#else
enum { kLanes = 4, kChains = 24 };
#endif

typedef float Vector __attribute__((vector_size(kLanes * sizeof(float))));

/* Returns the operations that it did. `number` hides the operands from the compiler, and takes the result. */
double multiply_add(long rounds, float* number) {
  const Vector factor = *number + (Vector){0};
  Vector sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = factor + (float)i;
  for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (int i = 0; i < kChains; ++i) sums[i] = sums[i] * factor + factor;
  }
  for (int i = 1; i < kChains; ++i) sums[0] += sums[i];
  for (int i = 0; i < kLanes; ++i) *number += sums[0][i];
  return 2.0 * kLanes * kChains * (double)rounds;
}
