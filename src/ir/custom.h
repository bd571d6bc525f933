// A node that the user's own operator computes.
#pragma once

#include <vector>

#include <ingot/operator.h>
#include "base/error.h"
#include "ir/nested.h"

namespace ingot::ir {

struct BoundOperator {
  Operator definition;
  NodeAttributes attributes;

  /// What its rule gives, which is checked to be tensors of numbers.
  std::vector<TensorType> result_types(const std::vector<TensorType>& inputs) const;
};

/// Calls code of the user's. Whatever that throws becomes an Error with this code.
template <class Body>
auto calling_user(ErrorCode code, const Body& body) {
  try {
    return body();
  } catch (const std::exception& error) {
    throw Error(code, error.what());
  }
}

std::vector<Tensor> run_custom(const op::Custom& op, std::vector<Tensor> operands, Machine& machine);

}  // namespace ingot::ir
