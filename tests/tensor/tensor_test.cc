#include "tensor/tensor.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <random>

#include "base/file.h"
#include "base/float_flags.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

using enum ElementType;
using testing::ElementsAre;

auto FailsWith(const std::string& part) { return testing::ThrowsMessage<Error>(testing::HasSubstr(part)); }

// IEEE 754's definition, continued through the all-ones exponent as if that were a finite one.
double Decode(int bits, int mantissa_bits) {
  const int bias = (1 << (14 - mantissa_bits)) - 1;
  const int exponent = bits >> mantissa_bits;
  const double fraction = std::ldexp(bits % (1 << mantissa_bits), -mantissa_bits);
  return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

// Visits every finite value, the tie above it, and the two doubles next to that tie.
template <typename Narrow>
void ExpectRoundingToNearestEven(int mantissa_bits) {
  const int infinity = 0x7fff >> mantissa_bits << mantissa_bits;
  for (int bits = 0; bits < infinity; ++bits) {
    const double value = Decode(bits, mantissa_bits);
    const double tie = (value + Decode(bits + 1, mantissa_bits)) / 2;
    ASSERT_EQ(Narrow{static_cast<uint16_t>(bits)}.ToDouble(), value);
    ASSERT_EQ(Narrow{static_cast<uint16_t>(bits | 0x8000)}.ToDouble(), -value);
    const std::pair<double, int> cases[] = {{value, bits},
                                            {std::nextafter(tie, 0), bits},
                                            {tie, bits + bits % 2},
                                            {std::nextafter(tie, 1e300), bits + 1}};
    for (const auto& [wide, narrow] : cases) {
      TakeFaultFlags();
      ASSERT_EQ(Narrow::From(wide).bits, narrow) << wide;
      ASSERT_EQ(Narrow::From(-wide).bits, narrow | 0x8000) << wide;
      ASSERT_EQ(TakeFaultFlags(), narrow == infinity ? FE_OVERFLOW : 0) << wide;
    }
  }
  EXPECT_EQ(Narrow::From(-INFINITY).ToDouble(), -INFINITY);
  EXPECT_TRUE(std::isnan(Narrow::From(NAN).ToDouble()));
  EXPECT_EQ(Narrow::From(5e-324).bits, 0);
  EXPECT_EQ(TakeFaultFlags(), 0);
  EXPECT_EQ(Narrow::From(1e308).bits, infinity);
  EXPECT_EQ(LargestFinite(kElementTypeOf<Narrow>), Decode(infinity - 1, mantissa_bits));
}

TEST(Float16, RoundsToNearestEven) { ExpectRoundingToNearestEven<Float16>(10); }
TEST(BFloat16, RoundsToNearestEven) { ExpectRoundingToNearestEven<BFloat16>(7); }

std::vector<ElementType> AllTypes() {
  std::vector<ElementType> types;
  for (int number = -1; number < 40; ++number) {
    if (const auto type = ElementTypeNumbered(number)) types.push_back(*type);
  }
  return types;
}

TEST(ElementType, IsFoundByNameAndNumber) {
  EXPECT_EQ(AllTypes().size(), 26);
  for (const ElementType type : AllTypes()) EXPECT_EQ(ElementTypeNamed(Name(type)), type);
  EXPECT_FALSE(ElementTypeNamed(""));
  EXPECT_FALSE(ElementTypeNamed("float"));
}

TEST(Convert, KeepsSmallIntegersBetweenAnyTwoNumberTypes) {
  std::mt19937 random(1);
  std::vector<int64_t> values(777);
  std::vector<ElementType> numbers = AllTypes();
  std::erase_if(numbers, [](ElementType type) { return type == kString || IsTiny(type); });
  for (const ElementType from : numbers) {
    for (const ElementType to : numbers) {
      for (int64_t& value : values)
        value = static_cast<int64_t>(random() % (from == kBool || to == kBool ? 2 : 128));
      EXPECT_EQ(Convert(Convert(Tensor::Vector(values), from), to).Integers(), values)
          << Name(from) << Name(to);
    }
  }
}

TEST(Convert, TreatsEdgesAsCastDoes) {
  struct Case {
    Tensor from;
    ElementType to;
    std::string text;
    int flags = 0;
  };
  const uint8_t odd_true = 2;
  const Case cases[] = {
      {Tensor::Scalar(-2.9F), kI32, "-2"},
      {Tensor::Scalar(200), kI8, "-56", FE_OVERFLOW},
      {Tensor::Scalar(-1), kU64, "18446744073709551615", FE_OVERFLOW},
      {Tensor::Scalar(INT64_MAX), kU64, "9223372036854775807"},
      {Tensor::Scalar(UINT64_MAX), kF32, "1.8446744e+19"},
      {Tensor::Scalar(1e19), kU64, "10000000000000000000"},
      {Tensor::Scalar(1e19), kI64, "-9223372036854775808", FE_INVALID},
      {Tensor::Scalar(NAN), kI32, "-2147483648", FE_INVALID},
      {Tensor::Scalar(NAN), kBool, "true"},
      {Tensor::Scalar(NAN), kF16, "nan"},
      {Tensor::Scalar(-0.0), kBool, "false"},
      {Tensor::Scalar(256), kBool, "true"},
      {Tensor::Scalar(1e39), kF32, "inf", FE_OVERFLOW},
      {Tensor::Scalar(70000), kF16, "inf", FE_OVERFLOW},
      {Tensor::Scalar(-INFINITY), kBF16, "-inf"},
      {Tensor::Borrow(kBool, {}, &odd_true), kF32, "1"},
  };
  for (const Case& test : cases) {
    TakeFaultFlags();
    const Tensor converted = Convert(test.from, test.to);
    EXPECT_EQ(TakeFaultFlags(), test.flags) << test.text;
    EXPECT_EQ(converted.TextAt(0), test.text);
  }
}

TEST(Shape, CountsStridesAndUnravels) {
  const Shape shape = {2, 1, 3};
  EXPECT_THAT(Strides(shape), ElementsAre(3, 3, 1));
  EXPECT_THAT(BroadcastStrides(shape, {5, 2, 4, 3}), ElementsAre(0, 3, 0, 1));
  EXPECT_THAT(Unravel(5, shape), ElementsAre(1, 0, 2));
  EXPECT_THAT(SplitAround({2, 5, 3}, -2), testing::FieldsAre(2, 5, 3));
  EXPECT_EQ(ElementCount(Shape{}), 1);
  EXPECT_EQ(ElementCount(Shape{7, 0}), 0);
  EXPECT_THAT([] { NormalizeAxis(2, 2); }, FailsWith("has no axis 2"));
}

TEST(Tensor, RefusesImpossibleShapes) {
  const std::pair<Shape, std::string> cases[] = {
      {{2, -1}, "negative size"},     {{INT64_MAX, 0, 2}, "too large"},
      {{INT64_MAX / 2}, "too large"}, {{1 << 30, 1 << 20}, "cannot allocate"},
      {Shape(33, 1), "rank 33"},
  };
  for (const auto& test : cases)
    EXPECT_THAT([&] { Tensor::Zeros(kF32, test.first); }, FailsWith(test.second));
}

TEST(Tensor, SharesUntilCloned) {
  const Tensor tensor = Tensor::Filled(kI16, {7, 3}, -5);
  EXPECT_THAT(tensor.Integers(), testing::AllOf(testing::SizeIs(21), testing::Each(-5)));
  EXPECT_EQ(tensor.Reshaped({21}).data(), tensor.data());
  EXPECT_NE(tensor.Clone().data(), tensor.data());
  EXPECT_TRUE(Identical(tensor.Clone(), tensor));
  EXPECT_FALSE(Identical(tensor.Reshaped({21}), tensor));
  EXPECT_FALSE(Identical(Tensor::Scalar(0.0), Tensor::Scalar(-0.0)));
  EXPECT_EQ(Describe(Tensor::Filled(kF32, {0, 2}, 1)), "float32[0, 2]");
}

TEST(Tensor, MapsAFileAndCopiesOnlyWhenMisaligned) {
  const std::string path = Format("{}tensorsan-tensor-{}", testing::TempDir(), getpid());
  const Tensor values = Tensor::Filled(kF32, {5000}, 1.5);
  WriteFileAtomically(path, {values.bytes(), "x", values.bytes()});
  auto file = MappedFile::Open(path);
  std::remove(path.c_str());
  const Tensor aligned = Tensor::Map(kF32, {5000}, file, file->bytes().substr(0, values.byte_size()));
  const Tensor shifted = Tensor::Map(kF32, {5000}, file, file->bytes().substr(values.byte_size() + 1));
  EXPECT_EQ(aligned.bytes().data(), file->bytes().data());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(shifted.data()) % sizeof(float), 0);
  file.reset();
  aligned.ReleasePages();
  EXPECT_TRUE(Identical(aligned, values));
  EXPECT_TRUE(Identical(shifted, values));
}

}  // namespace
}  // namespace tensorsan
