// The text of one kernel, and the index arithmetic in it.
//
// Code is written for one element at a time, and an expression that has been written before is reused. An index is
// affine, with the element's lane in its constant, so the lanes of a thread share their divisions, their bounds tests
// and, where addresses are aligned, one vector load.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "shape/shape.h"

namespace ingot::cuda {

/// The sum of coefficient * variable over the terms, plus a constant.
struct Index {
  /// The variable whose value is always 1, for symbolic offsets.
  static constexpr int kOne = -1;

  Index(std::int64_t value = 0) : constant(value) {}  // NOLINT(google-explicit-constructor)
  explicit Index(const Dim& value);

  /// Divides every term; 0 if there are none.
  std::int64_t common_factor() const;

  std::map<int, Dim> terms;
  std::int64_t constant = 0;
};

Index operator+(Index a, const Index& b);
Index operator*(const Index& index, const Dim& factor);

using Coordinates = std::vector<Index>;

/// The name of a bool, or "true" or "false".
using Guard = std::string;
inline constexpr const char* kAlways = "true";
inline constexpr const char* kNever = "false";

class Code {
 public:
  /// Names an expression without side effects, or returns the name that it already has in this scope.
  std::string let(const std::string& type, const std::string& expression);
  std::string fresh_name() { return "v" + std::to_string(names_++); }
  void line(const std::string& statement);

  /// What `remember` was told in this scope or one around it.
  const std::string* recall(const std::string& key) const;
  void remember(const std::string& key, const std::string& name) { scopes_.back()[key] = name; }

  /// What is named between these two is forgotten afterwards.
  void open_scope(const std::string& opening);
  void close_scope(const std::string& closing);

  /// Opens `for (i = first; i < end; i += step)`, and returns i.
  Index open_loop(const Index& first, const Dim& end, int step, int unroll);
  void close_loop();

  /// As a `long long`: a literal, or a field of the kernel's parameter.
  std::string size(const Dim& dim);
  /// The same for several, with commas between.
  std::string sizes(const Shape& dims);
  /// As an `index_t`.
  std::string text(const Index& index);

  /// `expression` as an index that lies in [0, extent) wherever it matters.
  Index variable(const std::string& expression, const Dim& extent);
  /// The quotient and the remainder of an index that is not negative wherever it matters.
  std::pair<Index, Index> divide(const Index& index, const Dim& divisor);
  Coordinates coordinates_of(Index position, const Shape& shape);
  Index position_of(const Coordinates& coordinates, const Shape& strides) const;

  Guard both(const Guard& a, const Guard& b);
  Guard is_within(const Index& index, const Dim& extent);

  const std::string& body() const { return body_; }
  /// Those that `size` made fields of, in order.
  const Shape& size_fields() const { return sizes_; }

 private:
  struct Variable {
    std::string name;
    Dim extent;
    /// For a remainder: with the variable `quotient`, it makes up `dividend` again.
    int quotient = Index::kOne;
    Index dividend;
  };

  /// The least and the largest value, if the signs of the coefficients are known.
  std::optional<std::pair<Dim, Dim>> bounds(const Index& index) const;
  std::pair<Index, Index> divide_by_instruction(const Index& index, const Dim& divisor);
  Guard is_not_negative(const Index& index);

  std::string body_;
  std::vector<std::map<std::string, std::string>> scopes_{1};
  std::vector<Variable> variables_;
  std::map<std::string, int> variable_named_;
  Shape sizes_;
  int names_ = 0;
};

}  // namespace ingot::cuda
