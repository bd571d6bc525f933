#include "backends/cuda/codegen/code.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace ingot::cuda {
namespace {

std::int64_t divide_down(std::int64_t a, std::int64_t b) { return floor_div(Dim(a), Dim(b)).constant(); }

/// Every term must be a multiple of `factor`. The constant is rounded down.
Index divide_terms(const Index& index, std::int64_t factor) {
  Index result(divide_down(index.constant, factor));
  for (const auto& [variable, coefficient] : index.terms) result.terms[variable] = floor_div(coefficient, factor);
  return result;
}

}  // namespace

Index::Index(const Dim& value) {
  if (value.is_constant()) {
    constant = value.constant();
  } else {
    terms[kOne] = value;
  }
}

std::int64_t Index::common_factor() const {
  std::int64_t factor = 0;
  for (const auto& term : terms) factor = std::gcd(factor, term.second.known_factor());
  return factor;
}

Index operator+(Index a, const Index& b) {
  a.constant += b.constant;
  for (const auto& [variable, coefficient] : b.terms) {
    const Dim sum = a.terms[variable] + coefficient;
    a.terms[variable] = sum;
    if (!sum.is_constant() || (sum != 0 && variable != Index::kOne)) continue;
    a.constant += sum.constant();
    a.terms.erase(variable);
  }
  return a;
}

Index operator*(const Index& index, const Dim& factor) {
  if (factor == 0) return 0;
  Index scaled;
  for (const auto& [variable, coefficient] : index.terms) scaled.terms[variable] = coefficient * factor;
  return scaled + Index(factor * index.constant);
}

std::string Code::let(const std::string& type, const std::string& expression) {
  const std::string key = type + ' ' + expression;
  if (const std::string* known = recall(key)) return *known;
  std::string name = fresh_name();
  line(fmt::format("const {} {} = {};", type, name, expression));
  remember(key, name);
  return name;
}

void Code::line(const std::string& statement) {
  body_.append(2 * scopes_.size(), ' ').append(statement).push_back('\n');
}

const std::string* Code::recall(const std::string& key) const {
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return &found->second;
  }
  return nullptr;
}

void Code::open_scope(const std::string& opening) {
  line(opening);
  scopes_.emplace_back();
}

void Code::close_scope(const std::string& closing) {
  scopes_.pop_back();
  line(closing);
}

Index Code::open_loop(const Index& first, const Dim& end, int step, int unroll) {
  const std::string name = fresh_name();
  line(fmt::format("#pragma unroll {}", unroll));
  open_scope(
      fmt::format("for (index_t {0} = {1}; {0} < {2}; {0} += {3}) {{", name, text(first), text(Index(end)), step));
  variables_.push_back({name, end});
  Index index;
  index.terms[static_cast<int>(variables_.size()) - 1] = 1;
  return index;
}

void Code::close_loop() { close_scope("}"); }

std::string Code::size(const Dim& dim) {
  if (dim.is_constant())
    return fmt::format("static_cast<long long>({}ULL)", static_cast<std::uint64_t>(dim.constant()));
  const std::size_t field = std::find(sizes_.begin(), sizes_.end(), dim) - sizes_.begin();
  if (field == sizes_.size()) sizes_.push_back(dim);
  return fmt::format("p.size{}", field);
}

std::string Code::sizes(const Shape& dims) {
  std::string list;
  for (const Dim& dim : dims) list += (list.empty() ? "" : ", ") + size(dim);
  return list;
}

std::string Code::text(const Index& index) {
  std::string sum;
  for (const auto& [variable, coefficient] : index.terms) {
    const std::string factor =
        fmt::format("index_t({})", coefficient.is_constant() ? coefficient.to_string() : size(coefficient));
    if (!sum.empty()) sum += " + ";
    if (variable == Index::kOne) {
      sum += factor;
    } else {
      sum += coefficient == 1 ? variables_[variable].name : fmt::format("{} * {}", variables_[variable].name, factor);
    }
  }
  if (sum.empty()) return fmt::format("index_t({})", index.constant);
  return index.constant == 0 ? fmt::format("({})", sum) : fmt::format("({} + index_t({}))", sum, index.constant);
}

Index Code::variable(const std::string& expression, const Dim& extent) {
  if (extent == 1) return 0;
  const std::string name = let("index_t", expression);
  const auto [entry, is_new] = variable_named_.try_emplace(name, static_cast<int>(variables_.size()));
  if (is_new) variables_.push_back({name, extent});
  Index index;
  index.terms[entry->second] = 1;
  return index;
}

std::optional<std::pair<Dim, Dim>> Code::bounds(const Index& index) const {
  std::pair<Dim, Dim> range{index.constant, index.constant};
  for (const auto& [variable, coefficient] : index.terms) {
    if (variable == Index::kOne) {
      range = {range.first + coefficient, range.second + coefficient};
      continue;
    }
    if (coefficient.least() < 0 && coefficient.most() > 0) return std::nullopt;
    Dim& end = coefficient.least() >= 0 ? range.second : range.first;
    end = end + coefficient * (variables_[variable].extent - 1);
  }
  return range;
}

std::pair<Index, Index> Code::divide(const Index& index, const Dim& divisor) {
  if (divisor == 1 || divisor == 0) return {index, 0};
  Index quotient;
  Index rest(index.constant);
  if (divisor.is_constant()) {
    quotient.constant = divide_down(index.constant, divisor.constant());
    rest.constant -= quotient.constant * divisor.constant();
  }
  for (const auto& [variable, coefficient] : index.terms) {
    if (const std::optional<Dim> multiple = exact_div(coefficient, divisor)) {
      Index term;
      term.terms[variable] = *multiple;
      quotient = quotient + term;
    } else {
      rest.terms[variable] = coefficient;
    }
  }
  const auto range = bounds(rest);
  if (!range || range->first.least() < 0) return divide_by_instruction(index, divisor);
  if (provably_at_most(range->second + 1, divisor)) return {quotient, rest};
  const auto [more, remainder] = divide_by_instruction(rest, divisor);
  return {quotient + more, remainder};
}

// A factor that the terms share with the divisor is taken out first, which leaves the lane outside the division.
std::pair<Index, Index> Code::divide_by_instruction(const Index& index, const Dim& divisor) {
  const std::int64_t factor = std::gcd(index.common_factor(), divisor.known_factor());
  const Index dividend = divide_terms(index, factor);
  const Dim by = floor_div(divisor, factor);
  const Index lane = index.constant - dividend.constant * factor;
  if (by == 1) return {dividend, lane};

  const auto range = bounds(dividend);
  const auto apply = [&](char operation, const Dim& extent) {
    return variable(fmt::format("uindex_t({}) {} uindex_t({})", text(dividend), operation, text(Index(by))), extent);
  };
  const Index quotient = apply('/', range ? floor_div(range->second, by) + 1 : Dim(std::int64_t{1} << 40));
  if (quotient.terms.empty()) return {0, index};
  const Index remainder = apply('%', by);
  Variable& record = variables_[remainder.terms.begin()->first];
  record.quotient = quotient.terms.begin()->first;
  record.dividend = dividend;
  return {quotient, remainder * factor + lane};
}

Coordinates Code::coordinates_of(Index position, const Shape& shape) {
  Coordinates coordinates(shape.size());
  const std::size_t outermost =
      std::find_if(shape.begin(), shape.end(), [](const Dim& dim) { return dim != 1; }) - shape.begin();
  for (std::size_t axis = shape.size(); axis-- > outermost;) {
    if (axis == outermost) {
      coordinates[axis] = position;
    } else {
      std::tie(position, coordinates[axis]) = divide(position, shape[axis]);
    }
  }
  return coordinates;
}

// Undoes the divisions that it can, so that a kernel over dense operands has none.
Index Code::position_of(const Coordinates& coordinates, const Shape& strides) const {
  Index position;
  for (std::size_t axis = 0; axis < coordinates.size(); ++axis) position = position + coordinates[axis] * strides[axis];
  for (auto term = position.terms.begin(); term != position.terms.end();) {
    const Variable* remainder = term->first == Index::kOne ? nullptr : &variables_[term->first];
    const bool is_remainder = remainder != nullptr && remainder->quotient != Index::kOne;
    const auto quotient = is_remainder ? position.terms.find(remainder->quotient) : position.terms.end();
    if (quotient == position.terms.end() || quotient->second != term->second * remainder->extent) {
      ++term;
      continue;
    }
    const Index whole = remainder->dividend * term->second;
    position.terms.erase(quotient);
    position.terms.erase(term);
    position = position + whole;
    term = position.terms.begin();
  }
  return position;
}

Guard Code::both(const Guard& a, const Guard& b) {
  if (a == kAlways || b == kNever || a == b) return b;
  if (b == kAlways || a == kNever) return a;
  return let("bool", fmt::format("{} && {}", a, b));
}

Guard Code::is_not_negative(const Index& index) {
  if (const auto range = bounds(index)) {
    if (range->first.least() >= 0) return kAlways;
    if (range->second.most() < 0) return kNever;
  }
  return let("bool", text(divide_terms(index, index.common_factor())) + " >= 0");
}

Guard Code::is_within(const Index& index, const Dim& extent) {
  const Guard from_start = is_not_negative(index);
  return both(from_start, is_not_negative(index * -1 + Index(extent) + Index(-1)));
}

}  // namespace ingot::cuda
