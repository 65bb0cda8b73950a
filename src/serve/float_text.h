#pragma once

namespace tensorsan::serve {

inline constexpr int kNumberRoom = 40;

// These write a short text that reads back as `value`, and return its end. It has a point or an exponent, or
// is NaN, Infinity or -Infinity. They may use kNumberRoom bytes.
char* WriteFloat(float value, char* text);
char* WriteFloat(double value, char* text);

}  // namespace tensorsan::serve
