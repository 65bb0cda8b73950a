#include "cli/commands.h"
#include "session/gradient_model.h"
#include "session/model_text.h"

namespace tensorsan {

ExitStatus GradCommand(const Arguments& arguments, Console& console) {
  const GradientOptions options{arguments.gradient_of, arguments.with_respect_to,
                                ParseSizeSettings(arguments.dims)};
  console.Progress("reading the model");
  const Model model = LoadModel(arguments.model, {.signature = arguments.signature});
  console.Progress("differentiating");
  const GradientFile result = WriteGradientModel(model, arguments.output_file, options);
  constexpr size_t kMostNamed = 4;
  const size_t count = result.outputs.size();
  console.Print(Format("wrote {}, with {}{}\n", Printable(Join(result.files, " and ")),
                       Counted(count, "output"),
                       count <= kMostNamed ? ": " + Printable(Join(result.outputs, ", ")) : ""));
  return ExitStatus::kClean;
}

}  // namespace tensorsan
