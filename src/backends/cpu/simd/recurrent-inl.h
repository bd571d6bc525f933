// What follows the products in a step of an LSTM or a GRU.
#if defined(INGOT_CPU_RECURRENT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_RECURRENT_INL
#undef INGOT_CPU_RECURRENT_INL
#else
#define INGOT_CPU_RECURRENT_INL
#endif

#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

// The gates are input, output, forget and cell.
inline void lstm_step(const RecurrentStep& step) {
  for_each_vector(step.size, [step](std::int64_t i, auto lanes) HWY_ATTR {
    const auto gate = [&](int index) HWY_ATTR { return lanes.load(step.gates + index * step.size + i); };
    const Vector held = hn::MulAdd(lanes.load(step.held + i), sigmoid(gate(2)), sigmoid(gate(0)) * tanh(gate(3)));
    lanes.store(held, step.held + i);
    lanes.store(sigmoid(gate(1)) * tanh(held), step.hidden + i);
  });
}

// The gates are update, reset and hidden.
inline void gru_step(const RecurrentStep& step) {
  for_each_vector(step.size, [step](std::int64_t i, auto lanes) HWY_ATTR {
    const auto gate = [&](int index) HWY_ATTR { return lanes.load(step.gates + index * step.size + i); };
    const Vector fresh =
        tanh(step.held == nullptr ? gate(2) : hn::MulAdd(sigmoid(gate(1)), lanes.load(step.held + i), gate(2)));
    lanes.store(hn::MulAdd(lanes.load(step.hidden + i) - fresh, sigmoid(gate(0)), fresh), step.hidden + i);
  });
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
