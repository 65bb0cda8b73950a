// The extension tensorsan._core. It is private: _core.pyi describes it, and the package gives it a face.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.h"
#include "base/file.h"
#include "cli/command_line.h"
#include "evidence.h"
#include "excursion.h"
#include "formats/model_file.h"
#include "inquiry.h"
#include "loaded_model.h"
#include "onnx_file.h"
#include "session/convert.h"
#include "session/gradient_model.h"
#include "session/model_text.h"
#include "session/optimize.h"
#include "tape.h"

namespace tensorsan::python {
namespace {

using namespace nb::literals;

const char* KindName(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kUnsupported:
      return "unsupported";
    case ErrorKind::kLimit:
      return "limit";
    case ErrorKind::kInternal:
    case ErrorKind::kCancelled:
      return "other";
    default:
      return "invalid";
  }
}

void TranslateError(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object raised =
        nb::module_::import_("tensorsan._errors")
            .attr("error_of")(KindName(error.kind()), ToText(error.message()), ToText(error.help()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

std::string StringOf(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

LoadedModel Start(FunctionRef<Model()> read, int threads, const nb::str& devices, bool exact_types) {
  const SessionOptions options{.threads = threads, .devices = ToBytes(devices)};
  std::shared_ptr<const Session> session;
  {
    const Excursion excursion;
    session = std::make_shared<Session>(read(), options);
  }
  return {std::move(session), exact_types};
}

// Reports call the model by `title`.
LoadedModel LoadFile(const nb::bytes& path, const nb::bytes& title, const nb::str& signature, bool mapped,
                     int threads, const nb::str& devices, bool exact_types) {
  const auto read = [path = StringOf(path), title = StringOf(title), signature = ToBytes(signature), mapped] {
    Model model = LoadModel(path, {mapped ? FileAccess::kMap : FileAccess::kCopy, signature});
    model.path = title;
    return model;
  };
  return Start(read, threads, devices, exact_types);
}

LoadedModel LoadBytes(const nb::bytes& content, const nb::bytes& data_folder, const nb::str& signature,
                      int threads, const nb::str& devices, bool exact_types) {
  const std::string_view bytes(content.c_str(), content.size());
  const std::string folder = StringOf(data_folder);
  const std::string entry = ToBytes(signature);
  return Start([&] { return ReadModelBytes(std::string(bytes), folder, entry); }, threads, devices,
               exact_types);
}

nb::dict NotesOf(const LoadedModel& model) {
  const ModelNotes& notes = model.session()->model().notes;
  nb::dict metadata;
  for (const auto& [key, value] : notes.metadata) metadata[ToText(key)] = ToText(value);
  nb::dict all;
  all["producer_name"] = ToText(notes.producer_name);
  all["domain"] = ToText(notes.domain);
  all["description"] = ToText(notes.description);
  all["graph_name"] = ToText(notes.graph_name);
  all["graph_description"] = ToText(notes.graph_description);
  all["version"] = notes.version;
  all["custom_metadata_map"] = metadata;
  return all;
}

bool KeepsState(const LoadedModel& model) {
  return std::ranges::any_of(model.session()->model().outputs,
                             [](const Port& port) { return !port.feeds.empty(); });
}

nb::list SignaturesOf(const LoadedModel& model) {
  nb::list names;
  for (const std::string& name : model.session()->model().signatures) names.append(ToText(name));
  return names;
}

// Returns the number of files written.
size_t Optimize(const LoadedModel& model, const nb::bytes& path, nb::handle values, const SizeSettings& dims,
                const std::vector<std::string>& disabled_passes, double tolerance) {
  OptimizeOptions options{.dims = dims, .disabled_passes = disabled_passes, .tolerance = tolerance};
  options.threads = model.session()->threads();
  if (!values.is_none()) options.inputs = model.ports().Copy(nb::cast<nb::dict>(values));
  const std::string target = StringOf(path);
  Optimization result;
  {
    const Excursion excursion;
    result = OptimizeModel(model.session()->model(), target, options);
  }
  if (!result.mismatch.empty()) {
    throw Error(ErrorKind::kInternal, "the simplified model gives other results: " + result.mismatch,
                "raise the tolerance, or disable the pass at fault and report it");
  }
  return result.files.size();
}

// Returns the number of files written.
size_t Grad(const LoadedModel& model, const nb::bytes& path, const std::vector<std::string>& of,
            const std::vector<std::string>& with_respect_to, const SizeSettings& dims) {
  const std::string target = StringOf(path);
  const Excursion excursion;
  return WriteGradientModel(model.session()->model(), target, {of, with_respect_to, dims}).files.size();
}

// Returns the number of files written, and else the failure and its remedy.
nb::tuple ConvertTo(const LoadedModel& model, const nb::bytes& path, const nb::iterable& samples,
                    const nb::bytes& data, const nb::bytes& report, ConvertOptions options) {
  std::vector<std::vector<Tensor>> given;
  for (const nb::handle sample : samples) {
    const std::string& name = options.samples.names.emplace_back(ToBytes(sample[0]));
    try {
      given.push_back(model.ports().Copy(nb::cast<nb::dict>(sample[1])));
    } catch (const Error& error) {
      throw error.Within(name);
    }
  }
  options.samples.read = [&](size_t i) { return given[i]; };
  options.threads = model.session()->threads();
  const std::string target = StringOf(path);
  const std::string folder = StringOf(data);
  const std::string report_path = StringOf(report);
  Conversion result;
  {
    Excursion excursion;
    options.progress = [&](std::string_view, int64_t, int64_t) { excursion.HeedSignals(); };
    std::vector<std::string> skipped;
    if (!folder.empty()) options.samples = SamplesIn(model.session()->model(), folder, skipped);
    result = ConvertModel(model.session()->model(), target, options);
    if (!report_path.empty()) WriteFileAtomically(report_path, {ConversionAsJson(result)});
  }
  return nb::make_tuple(result.files.size(), ToText(result.failure), ToText(result.remedy));
}

int Main(const std::vector<nb::bytes>& arguments) {
  std::vector<std::string> words = {"tensorsan"};
  for (const nb::bytes& argument : arguments) words.push_back(StringOf(argument));
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  const Excursion excursion;
  return RunCommandLine(static_cast<int>(words.size()), pointers.data());
}

template <std::string (Report::*kView)() const>
nb::str Render(const Report& report) {
  std::string text;
  {
    const Excursion excursion;
    text = (report.*kView)();
  }
  return ToText(text);
}

void BindModel(nb::module_& module) {
  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init<>())
      .def_prop_rw(
          "raised", [](const StopFlag& flag) { return flag.raised.load(); },
          [](StopFlag& flag, bool raised) { flag.raised = raised; });
  nb::class_<LoadedModel>(module, "Model")
      .def("inputs", [](const LoadedModel& model) { return model.ports().DescribeInputs(); })
      .def("outputs", [](const LoadedModel& model) { return model.ports().DescribeOutputs(); })
      .def("threads", [](const LoadedModel& model) { return model.session()->threads(); })
      .def("format", [](const LoadedModel& model) { return ToText(model.session()->model().format); })
      .def("keeps_state", KeepsState)
      .def("notes", NotesOf)
      .def("signatures", SignaturesOf)
      .def(
          "run",
          [](const LoadedModel& model, nb::handle names, const nb::dict& values, const StopFlag* stop,
             bool grow_caches) { return model.Run(names, values, stop, grow_caches); },
          "names"_a.none(), "values"_a, "stop"_a.none(), "grow_caches"_a)
      .def(
          "watch",
          [](const LoadedModel& model, nb::handle names, const nb::dict& values, const StopFlag* stop,
             int as) { return model.Watch(names, values, stop, static_cast<ElementType>(as)); },
          "names"_a.none(), "values"_a, "stop"_a.none(), "element"_a);
  module.def("load_file", LoadFile);
  module.def("load_bytes", LoadBytes);
  module.def("holds_graph", HoldsGraph);
  module.def("spelled_sizes", SpelledSizes);
  module.def("external_locations", ExternalLocations);
}

void BindCommands(nb::module_& module) {
  nb::class_<Report>(module, "Report")
      .def("text", Render<&Report::Text>)
      .def("json", Render<&Report::Json>)
      .def("sarif", Render<&Report::Sarif>)
      .def("html", Render<&Report::Html>);
  module.def(
      "check",
      [](const LoadedModel& model, const nb::iterable& samples, int as, double tolerance, bool clamp,
         bool backward, const SizeSettings& dims, int64_t fuzz, uint64_t seed, bool prove,
         const std::vector<std::string>& ranges, const nb::bytes& suppressions) {
        const CheckOptions options{tolerance, static_cast<ElementType>(as), clamp, /*mute=*/false, backward};
        return Check(model, samples, {options, dims, fuzz, seed, prove, ranges, StringOf(suppressions)});
      },
      "model"_a, "samples"_a, "element"_a, "tolerance"_a, "clamp"_a, "backward"_a, "dims"_a, "fuzz"_a,
      "seed"_a, "prove"_a, "ranges"_a, "suppressions"_a);
  module.def("diff", Diff, "first"_a, "second"_a, "values"_a.none(), "dims"_a, "tolerance"_a);
  module.def("diff_against", DiffAgainst, "model"_a, "dump"_a, "values"_a.none(), "tolerance"_a);
  module.def("grad", Grad, "model"_a, "path"_a, "of"_a, "wrt"_a, "dims"_a);
  module.def("optimize", Optimize, "model"_a, "path"_a, "values"_a.none(), "dims"_a, "disabled_passes"_a,
             "tolerance"_a);
  module.def(
      "convert",
      [](const LoadedModel& model, const nb::bytes& path, const std::string& to, const nb::iterable& samples,
         const nb::bytes& data, const SizeSettings& dims, std::optional<double> tolerance,
         const std::optional<std::string>& calibration, std::optional<int64_t> block_size, bool narrow_io,
         const nb::bytes& report) {
        return ConvertTo(model, path, samples, data, report,
                         {to, {}, dims, tolerance, calibration, block_size, narrow_io});
      },
      "model"_a, "path"_a, "to"_a, "samples"_a, "data"_a, "dims"_a, "tolerance"_a.none(),
      "calibration"_a.none(), "block_size"_a.none(), "narrow_io"_a, "report"_a);
  module.def("main", Main);
}

}  // namespace
}  // namespace tensorsan::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): the macro's own.
  using namespace tensorsan::python;
  // A session that a daemon thread or a traceback still holds at exit is no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(TranslateError);
  module.attr("version") = ToText(tensorsan::Version());
  module.def("from_dlpack", FromDlpack);
  module.def("to_dlpack", ToDlpack);
  BindModel(module);
  BindCommands(module);
  BindTape(module);
  BindEvidence(module);
}
