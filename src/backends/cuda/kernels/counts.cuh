// The functions in which shape/partial.h writes a size. A divisor is 0 only where the size is of no use.
#pragma once

namespace ingot::counts {

__forceinline__ long long floor_mod(long long a, long long b) {
  const long long rest = b == 0 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
__forceinline__ long long floor_div(long long a, long long b) { return b == 0 ? 0 : (a - floor_mod(a, b)) / b; }
__forceinline__ long long broadcast(long long a, long long b) { return a == 1 ? b : a; }

}  // namespace ingot::counts
