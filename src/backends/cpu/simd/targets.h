// Comes before any header of Highway's.
#pragma once

// The kernels keep vectors in arrays, which needs a length that is known when they are compiled.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
