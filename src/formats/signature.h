#pragma once

#include <optional>
#include <string_view>

// Tells what a file is from its first bytes, so that a refusal can say so.
namespace tensorsan {

struct Signature {
  std::string_view what;    // "a PyTorch checkpoint".
  std::string_view remedy;  // What a user who took it for a model should do.
};

// Nothing for ONNX, which has no signature, and for what we do not know.
std::optional<Signature> Recognize(std::string_view bytes);

bool IsNpy(std::string_view bytes);
bool IsZip(std::string_view bytes);
bool IsText(std::string_view bytes);

void RejectLfsPointer(std::string_view bytes);

// Throws for what a failed download leaves in a file's place: nothing, a Git LFS pointer or a web page.
void RejectStandIn(std::string_view bytes);

}  // namespace tensorsan
