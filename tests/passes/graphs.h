#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "ir/text_parser.h"
#include "ops/registry.h"
#include "tensor/convert.h"

// What the tests of passes and of plans share.
namespace tensorsan::testing {

inline std::unique_ptr<Graph> Parse(const std::string& text) {
  return ParseGraph("version 1\n" + text, [](std::string_view name, const Attributes& attributes) {
    return MakeOp(name, attributes);
  });
}

// Floats in [-1, 1), and integers in {0, 1}.
inline Tensor RandomTensor(ElementType element, const Shape& shape, std::mt19937& random) {
  std::vector<double> values(ElementCount(shape));
  for (double& value : values) value = IsFloat(element) ? random() % 2048 / 1024.0 - 1 : random() % 2;
  return Convert(Tensor::Of(shape, values), element);
}

// Every dynamic size is `dynamic`.
inline std::vector<Tensor> RandomArguments(const Graph& graph, int64_t dynamic, std::mt19937& random) {
  std::vector<Tensor> arguments;
  for (const Value* argument : graph.arguments()) {
    Shape shape;
    for (const Dim& size : argument->type.dims())
      shape.push_back(size.is_constant() ? size.constant() : dynamic);
    arguments.push_back(RandomTensor(argument->type.element, shape, random));
  }
  return arguments;
}

inline ::testing::AssertionResult AreClose(const std::vector<Tensor>& actual,
                                           const std::vector<Tensor>& expected) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << actual.size() << " results";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (Describe(actual[i]) != Describe(expected[i])) {
      return ::testing::AssertionFailure() << Describe(actual[i]) << " is not " << Describe(expected[i]);
    }
    double largest = 1;
    for (int64_t k = 0; k < actual[i].size(); ++k) {
      if (std::isfinite(expected[i].FloatAt(k)))
        largest = std::max(largest, std::abs(expected[i].FloatAt(k)));
    }
    for (int64_t k = 0; k < actual[i].size(); ++k) {
      const double a = actual[i].FloatAt(k);
      const double b = expected[i].FloatAt(k);
      if (a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= 1e-4 * largest) continue;
      return ::testing::AssertionFailure()
             << "element " << k << " of result " << i << " is " << a << ", not " << b;
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace tensorsan::testing
