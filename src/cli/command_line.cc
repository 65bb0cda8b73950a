#include "cli/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <array>
#include <new>

#include "base/byte_count.h"
#include "cli/commands.h"
#include "cli/targets.h"
#include "cli/watchdog.h"
#include "ir/text_syntax.h"
#include "report/text_report.h"

namespace tensorsan {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kMostRuns = 10'000'000;

constexpr std::string_view kOverview = R"(Examples:
  tensorsan inspect model.onnx
  tensorsan run model.onnx -i image.npy -o outputs
  tensorsan check model.onnx -i ids=ids.npy -i mask=mask.npy --json findings.json
  tensorsan check model.onnx -i image.npy --as fp16 --html report.html
  tensorsan opt model.onnx -o simple.onnx
  tensorsan convert model.onnx --to int8 --data samples -o small.onnx
  tensorsan bench model.onnx --dim batch=8 --profile
  tensorsan serve models --check

`tensorsan COMMAND --help` lists a command's options.
Exit status: 0 if all is well, 1 for a finding of severity error, 2 for bad input or usage.)";

// CLI11's own conversions read "010" as octal, and let NaN through a range.
template <typename T, typename Field>
CLI::Option* AddNumber(CLI::App& command, const std::string& flag, Field& field, T lowest, T highest,
                       const std::string& help) {
  const auto read = [flag, &field, lowest, highest](const std::string& text) {
    const std::optional<T> value = ParseNumber<T>(text);
    if (!value || !(*value >= lowest && *value <= highest)) {
      throw CLI::ValidationError(Format("{} takes a {}number from {} to {}, not '{}'", flag,
                                        std::is_integral_v<T> ? "whole " : "", lowest, highest, text));
    }
    const T number = *value;  // The field may be optional too.
    field = number;
  };
  return command.add_option_function<std::string>(flag, read, help)
      ->type_name(std::is_integral_v<T> ? "N" : "X");
}

// An unset shell variable should not quietly turn an option off.
CLI::Option* AddPath(CLI::App& command, const std::string& flag, std::string& field,
                     const std::string& help) {
  return command.add_option(flag, field, help)->check([](const std::string& path) {
    return std::string(path.empty() ? "the path is empty" : "");
  });
}

CLI::Option* AddDims(CLI::App& command, Arguments& arguments, const std::string& purpose) {
  return command.add_option("--dim", arguments.dims, purpose + ". An unnamed dimension is INPUT:AXIS.")
      ->type_name("NAME=N")
      ->allow_extra_args(false);
}

void AddJobOptions(CLI::App& command, Arguments& arguments,
                   const char* dims = "A size for the generated inputs") {
  command
      .add_option(
          "-i,--input", arguments.inputs,
          "An input (.npy, .pb, .json, .csv), or several (.npz). With no -i, seeded ones are generated.")
      ->type_name("[NAME=]FILE")
      ->allow_extra_args(false);
  AddDims(command, arguments, dims);
  AddNumber(command, "--threads", arguments.session.threads, 1, kMostThreads, "Default: one for each core.");
}

CLI::Option* AddDevices(CLI::App& command, Arguments& arguments) {
  return command
      .add_option(
          "--devices", arguments.session.devices,
          "Run on these sets of cores, each with its budget, such as 0-3:2G,4-7:2G; or on each NUMA node.")
      ->type_name("numa|LIST")
      ->check([](const std::string& text) { return std::string(text.empty() ? "the list is empty" : ""); });
}

template <typename Field>
CLI::Option* AddSize(CLI::App& command, const std::string& flag, Field& field, const std::string& help,
                     bool takes_zero = false) {
  const auto read = [flag, &field, takes_zero](const std::string& text) {
    const std::optional<int64_t> bytes = takes_zero && text == "0" ? 0 : ParseByteCount(text);
    if (!bytes)
      throw CLI::ValidationError(Format("{} takes a size such as 512M or 2G, not '{}'", flag, text));
    const int64_t count = *bytes;  // The field may be optional too.
    field = count;
  };
  return command.add_option_function<std::string>(flag, read, help)->type_name("SIZE");
}

// A server's --timeout is for each request.
void AddLimits(CLI::App& command, ProcessLimits& limits, bool serves) {
  if (!serves)
    AddNumber(command, "--timeout", limits.seconds, 0.001, 1e9, "Stop after this long.")
        ->type_name("SECONDS");
  AddSize(command, "--max-memory", limits.bytes, "Stop when memory passes this, such as 2G.");
}

void AddSelfCheck(CLI::App& command, Arguments& arguments) {
  command.add_flag("--self-check", arguments.session.self_check,
                   "Check tensorsan's own kernels and memory plan as it runs. This is slow.");
}

// Returns the option --as.
CLI::Option* AddNarrowing(CLI::App& command, Arguments& arguments) {
  const auto read = [&arguments](const std::string& text) {
    if (text != "fp16" && text != "bf16") {
      throw CLI::ValidationError(Format("--as takes fp16 or bf16, not '{}'", text));
    }
    arguments.check.as = text == "fp16" ? ElementType::kF16 : ElementType::kBF16;
  };
  CLI::Option* as = command.add_option_function<std::string>(
      "--as", read, "Run a float32 model as if every tensor and weight had this type.");
  command
      .add_flag_callback(
          "--no-clamp", [&arguments] { arguments.check.clamp = false; },
          "A constant beyond that type's range becomes infinite, not its largest value.")
      ->needs(as);
  return as->type_name("fp16|bf16");
}

void AddReportFiles(CLI::App& command, Arguments& arguments) {
  AddPath(command, "--json", arguments.json, "Write the findings as JSON; - is standard output.")
      ->type_name("FILE");
  AddPath(command, "--html", arguments.html, "Write the findings as one web page, with plots.")
      ->type_name("FILE");
}

void DefineRun(CLI::App& command, Arguments& arguments) {
  AddJobOptions(command, arguments);
  AddDevices(command, arguments);
  AddPath(command, "-o,--output", arguments.output_folder, "Write each output to DIR/NAME.npy.")
      ->type_name("DIR");
  command.add_flag("--reference", arguments.session.reference,
                   "Use the plain, slow evaluator, not the tuned path.");
  AddSelfCheck(command, arguments);
}

void AddSearch(CLI::App& command, Arguments& arguments) {
  CLI::Option* fuzz = AddNumber(command, "--fuzz", arguments.fuzz, 1, kMostRuns,
                                "Also check this many awkward inputs, within the ranges.");
  AddNumber<int64_t>(command, "--seed", arguments.seed, 0, INT64_MAX, "Chooses those inputs. Default: 0.")
      ->needs(fuzz);
  command.add_flag("--prove", arguments.prove,
                   "Say which nodes no input within the ranges can make overflow.");
  command
      .add_option("--range", arguments.ranges,
                  "An input's values. Default: what the samples and the graph imply.")
      ->type_name("NAME=LO:HI")
      ->allow_extra_args(false);
}

void DefineCheck(CLI::App& command, Arguments& arguments) {
  command.preparse_callback([&arguments](size_t) { arguments.check.afresh = true; });
  AddJobOptions(command, arguments);
  AddDevices(command, arguments);
  AddPath(command, "--data", arguments.data, "Check each sample in this folder, and merge the findings.")
      ->type_name("DIR")
      ->excludes("--input");
  AddNarrowing(command, arguments);
  command.add_flag("--backward", arguments.check.backward,
                   "Check the gradient too. With --as fp16, give the loss scales that suit it.");
  AddSearch(command, arguments);
  AddNumber(
      command, "--tolerance", arguments.check.tolerance, 0.0, 1e6,
      Format("A range fault that leaves the outputs finite is an error if it moves one by this share of its "
             "largest value. Default: {}.",
             arguments.check.tolerance));
  command.add_flag("--headroom", arguments.all_headroom, "List every node's headroom, not only the least.");
  AddPath(command, "--suppress", arguments.suppressions, "Findings that this file lists do not count.")
      ->type_name("FILE");
  AddReportFiles(command, arguments);
  AddPath(command, "--sarif", arguments.sarif, "Write the findings for code scanning.")->type_name("FILE");
  AddPath(command, "--repro", arguments.repro, "Write the smallest model and inputs that show each error.")
      ->type_name("DIR");
  AddSelfCheck(command, arguments);
}

void DefineDiff(CLI::App& command, Arguments& arguments) {
  CLI::Option* other =
      AddPath(command, "OTHER", arguments.other_model, "Another version of the model.")->type_name("");
  AddPath(command, "--against", arguments.against, "Compare with the tensors that another runtime dumped.")
      ->type_name("DIR")
      ->excludes(other);
  AddJobOptions(command, arguments);
  AddNumber(command, "--tolerance", arguments.check.tolerance, 0.0, 1e6,
            Format("Two tensors differ if they are this share of the largest value apart. Default: {}.",
                   arguments.check.tolerance));
  AddReportFiles(command, arguments);
}

void DefineOpt(CLI::App& command, Arguments& arguments) {
  AddPath(command, "-o,--output", arguments.output_file, "The ONNX file to write.")
      ->type_name("FILE")
      ->required();
  AddJobOptions(command, arguments, "A size to fix in the new model");
  AddNumber(command, "--tolerance", arguments.opt_tolerance, 0.0, 1e6,
            Format("Write nothing if an output moves by this share of its largest value. Default: {}.",
                   arguments.opt_tolerance));
  const auto add_passes = [&](const char* flag, std::vector<std::string>& names, const char* help) {
    command.add_option(flag, names, help)->type_name("PASS")->allow_extra_args(false);
  };
  add_passes("--print-after", arguments.print_after, "Print the graph after each run of this pass.");
  add_passes("--disable-pass", arguments.disabled_passes, "Leave this pass out.");
}

void DefineGrad(CLI::App& command, Arguments& arguments) {
  command.add_option("--of", arguments.gradient_of, "An output or another value, whose elements are summed.")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->required();
  command.add_option("--wrt", arguments.with_respect_to, "Inputs and weights. A * stands for any text.")
      ->type_name("NAME")
      ->required();
  AddPath(command, "-o,--output", arguments.output_file, "The ONNX file to write.")
      ->type_name("FILE")
      ->required();
  command.add_option("--dim", arguments.dims, "A size to fix in the new model, as NAME=N or INPUT:AXIS=N.")
      ->type_name("NAME=N")
      ->allow_extra_args(false);
}

void DefineConvert(CLI::App& command, Arguments& arguments) {
  ConvertOptions& options = arguments.convert;
  const auto list = [](auto spell) { return Join(ConvertTargets(), ", ", spell); };
  command
      .add_option("--to", options.to,
                  Format("One of {}.", list([](const ConvertTarget& target) { return target.name; })))
      ->type_name("TARGET")
      ->required();
  AddPath(command, "-o,--output", arguments.output_file, "The ONNX file to write.")
      ->type_name("FILE")
      ->required();
  AddJobOptions(command, arguments);
  AddPath(command, "--data", arguments.data, "A folder of samples, to calibrate and to verify on.")
      ->type_name("DIR")
      ->excludes("--input");
  AddNumber(
      command, "--tolerance", options.tolerance, 0.0, 1e6,
      Format("Bounds each output's largest error, as a share of its largest value, and likewise its rms "
             "error. Defaults: {}.",
             list([](const ConvertTarget& target) {
               return Format("{} {}", target.name, target.default_tolerance);
             })));
  const auto read_method = [&options](const std::string& text) { options.calibration = text; };
  command
      .add_option_function<std::string>("--calibration", read_method,
                                        "How int8 sets a range. Default: percentile.")
      ->type_name("minmax|percentile|mse");
  AddNumber<int64_t>(command, "--block-size", options.block_size, 16, 256,
                     "How many int4 weights share a scale. Default: 32.");
  command.add_flag("--narrow-io", options.narrow_io, "Make float inputs and outputs fp16 or bf16 too.");
  AddPath(command, "--json", arguments.json, "Write the report as JSON; - is standard output.")
      ->type_name("FILE");
}

void DefineInspect(CLI::App& command, Arguments& arguments) {
  CLI::Option* dims = AddDims(command, arguments, "A size at which to count FLOPs");
  CLI::Option* ir = command.add_flag("--ir", arguments.ir,
                                     "Print the model as text IR, which every command takes as a model.");
  command.add_flag("--brief", arguments.brief, "With --ir, leave out large weights, as on a terminal.");
  command
      .add_flag("--lowered", arguments.lowered, "Print the graph that the tuned path runs, after the passes.")
      ->excludes(dims);
  ir->excludes(dims);
  command.add_flag("--placement", arguments.placement, "Show which nodes go to which device, and why.")
      ->excludes(dims, ir, "--lowered");
  AddDevices(command, arguments);
}

void DefineBench(CLI::App& command, Arguments& arguments) {
  AddJobOptions(command, arguments);
  AddDevices(command, arguments);
  AddPath(command, "--data", arguments.data,
          "Time each sample in this folder in turn: once, and then --runs times.")
      ->type_name("DIR")
      ->excludes("--input");
  AddNumber(command, "--runs", arguments.runs, 1, kMostRuns,
            Format("Timed runs, after 3 to warm up. Default: {}.", arguments.runs));
  CLI::Option* check = command.add_flag("--check", arguments.checked, "Time runs with the sanitizer on.");
  AddNarrowing(command, arguments)->needs(check);
  AddSelfCheck(command, arguments);
  command.add_flag("--profile", arguments.profile, "Show the time of each step and each kernel.");
  AddPath(command, "--trace", arguments.trace, "Write the steps of a run as a Chrome trace, for Perfetto.")
      ->type_name("FILE");
  AddPath(command, "--json", arguments.json, "Write the times as JSON; - is standard output.")
      ->type_name("FILE");
}

void DefineServe(CLI::App& command, Arguments& arguments) {
  serve::ServeOptions& options = arguments.serve;
  AddPath(command, "DIR", arguments.model, "A folder of models, or a Triton repository.")
      ->type_name("")
      ->required();
  command.add_option("--host", options.host, Format("The address to listen on. Default: {}.", options.host))
      ->type_name("IP");
  AddNumber(command, "--port", options.port, 0, 65535,
            Format("0 takes a free one. Default: {}.", options.port));
  AddNumber(command, "--threads", arguments.session.threads, 1, kMostThreads,
            "For each model. Default: one for each core.");
  AddDevices(command, arguments);
  CLI::Option* check =
      command.add_flag("--check", options.check, "Check each request, count the findings, and save repros.");
  AddPath(command, "--repro", options.repro_folder,
          Format("Where failing requests go. Default: {}.", options.repro_folder))
      ->type_name("DIR")
      ->needs(check);
  AddSize(command, "--repro-quota", options.repro_quota,
          Format("How much that folder may hold; 0 saves nothing. Default: {}.",
                 FormatBytes(options.repro_quota)),
          /*takes_zero=*/true)
      ->needs(check);
  AddNumber(command, "--timeout", options.timeout_seconds, 0.001, 1e6,
            Format("For a request to arrive, to wait, to run and to leave, each. Default: {}.",
                   options.timeout_seconds))
      ->type_name("SECONDS");
  AddNumber(command, "--max-connections", options.max_connections, 1, 1'000'000,
            Format("Further clients wait. Default: {}.", options.max_connections));
  AddNumber(command, "--max-queue", options.max_queue, 1, 1'000'000,
            Format("Requests that may wait for one model. Default: {}.", options.max_queue));
  AddSize(command, "--max-body", options.max_body,
          Format("Of one request. Default: {}.", FormatBytes(options.max_body)));
  AddSize(command, "--max-in-flight", options.max_in_flight,
          Format("Of all requests and answers under way. Default: {}.", FormatBytes(options.max_in_flight)));
}

struct Command {
  const char* name;
  const char* purpose;
  const char* examples;
  void (*define)(CLI::App&, Arguments&);
  ExitStatus (*execute)(const Arguments&, Console&);
};

constexpr auto kCommands = std::to_array<Command>({
    {"run", "Run a model, and show or save its outputs.",
     "  tensorsan run model.onnx -i image.npy -o outputs\n"
     "  tensorsan run model.onnx -i ids=ids.npy -i mask=mask.json",
     DefineRun, RunCommand},
    {"check", "Find the node where a NaN, an infinity or another fault is born.",
     "  tensorsan check model.onnx -i batch.npz\n"
     "  tensorsan check model.onnx -i batch.npz --as fp16 --html report.html --repro repro\n"
     "  tensorsan check model.onnx --data samples --suppress known.supp --sarif findings.sarif\n"
     "  tensorsan check model.onnx --fuzz 500 --prove --range pixels=0:255",
     DefineCheck, CheckCommand},
    {"diff", "Find the node where two versions of a model, or two runtimes, part ways.",
     "  tensorsan diff model.onnx converted.onnx -i batch.npz\n"
     "  tensorsan diff model.onnx --against dumped_tensors -i batch.npz",
     DefineDiff, DiffCommand},
    {"opt", "Write a simpler ONNX model that gives the same results.",
     "  tensorsan opt model.onnx -o simple.onnx\n"
     "  tensorsan opt model.onnx -o fixed.onnx --dim batch=1 -i sample.npz",
     DefineOpt, OptCommand},
    {"convert", "Write a smaller, faster model in narrow types, and verify its accuracy.",
     "  tensorsan convert model.onnx --to fp16 -i sample.npz -o half.onnx\n"
     "  tensorsan convert model.onnx --to int8 --data samples --tolerance 0.05 -o small.onnx\n"
     "  tensorsan convert decoder.onnx --to int4-weights --data samples -o tiny.onnx",
     DefineConvert, ConvertCommand},
    {"grad", "Write an ONNX model that computes gradients.",
     "  tensorsan grad model.onnx --of logits --wrt image -o saliency.onnx\n"
     "  tensorsan grad model.onnx --of loss --wrt 'head.*' embedding -o gradients.onnx",
     DefineGrad, GradCommand},
    {"inspect", "Show a model's inputs, outputs, operators and cost, or its graph.",
     "  tensorsan inspect model.onnx --dim batch=8\n"
     "  tensorsan inspect model.onnx --ir --brief | less",
     DefineInspect, InspectCommand},
    {"bench", "Time a model.",
     "  tensorsan bench model.onnx -i image.npy --threads 1 --runs 50\n"
     "  tensorsan bench model.onnx --profile --trace trace.json",
     DefineBench, BenchCommand},
    {"serve", "Serve models over HTTP, with the Open Inference (KServe v2) protocol.",
     "  tensorsan serve models\n"
     "  tensorsan serve models --host 0.0.0.0 --port 8000 --check --repro repros",
     DefineServe, ServeCommand},
});

[[noreturn]] void RejectUsage(const CLI::App& app, std::string_view message) {
  const std::string command = app.get_subcommands().empty() ? "" : " " + app.get_subcommands()[0]->get_name();
  throw Error(ErrorKind::kInvalid, Printable(message), Format("see `tensorsan{} --help`", command));
}

ExitStatus Dispatch(int argc, char** argv, Console& console) {
  Arguments arguments;
  ProcessLimits limits;
  CLI::App app("Runs tensor graphs on the CPU, and finds where their numbers go wrong.", "tensorsan");
  app.set_help_flag("-h,--help", "Show this help.");
  app.set_version_flag("--version", "tensorsan " TENSORSAN_VERSION, "Show the version.");
  app.require_subcommand(0, 1)->footer(std::string(kOverview));
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  for (const Command& command : kCommands) {
    CLI::App& parser = *app.add_subcommand(command.name, command.purpose)->group("Commands");
    parser.footer(Format("Examples:\n{}", command.examples));
    const bool serves = command.execute == ServeCommand;
    if (!serves) {
      AddPath(parser, "MODEL", arguments.model,
              "ONNX, TFLite, a SavedModel, a GraphDef, StableHLO or text IR.")
          ->type_name("")
          ->required();
      parser.add_option("--signature", arguments.signature, "The entry point, if the model has several.")
          ->type_name("NAME");
    }
    command.define(parser, arguments);
    AddLimits(parser, limits, serves);
  }

  const std::string_view word = argc > 1 ? argv[1] : "";
  const auto command = std::ranges::find(kCommands, word, &Command::name);
  if (command == kCommands.end() && !word.starts_with('-')) {
    const std::string names = Join(kCommands, ", ", [](const Command& known) { return known.name; });
    RejectUsage(app,
                Format("{}; the commands are {}",
                       argc > 1 ? "there is no command " + Quoted(word) : "no command was given", names));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    console.Print(app.help());
    return ExitStatus::kClean;
  } catch (const CLI::CallForVersion& version) {
    console.Print(Format("{}\n", version.what()));
    return ExitStatus::kClean;
  } catch (const CLI::ParseError& error) {
    RejectUsage(app, error.what());
  }
  if (command == kCommands.end()) RejectUsage(app, "the command must come first");
  const int64_t piped =
      std::ranges::count(std::array{arguments.json, arguments.sarif, arguments.html, arguments.trace}, "-");
  if (piped > 1) RejectUsage(app, "only one report can go to standard output");
  CheckTargets(arguments);
  if (piped == 1) console.ReserveOutput();
  const Watchdog watchdog(limits, !arguments.output_file.empty(), arguments.model, console.error_palette());
  return command->execute(arguments, console);
}

Error CurrentError() {
  constexpr const char* kBugHelp = "this is a bug in tensorsan: please report it, with the model if you can";
  try {
    throw;
  } catch (const Error& error) {
    const bool unexplained = error.kind() == ErrorKind::kInternal && error.help().empty();
    return {error.kind(), error.message(), unexplained ? kBugHelp : error.help()};
  } catch (const std::bad_alloc&) {
    return {ErrorKind::kLimit, "out of memory", "use smaller inputs, or allow the process more memory"};
  } catch (const std::exception& error) {
    return {ErrorKind::kInternal, "internal error: " + Printable(error.what()), kBugHelp};
  }
}

}  // namespace

std::string_view Version() { return TENSORSAN_VERSION; }

int RunCommandLine(int argc, char** argv) {
  Console console;
  try {
    return static_cast<int>(Dispatch(argc, argv, console));
  } catch (const std::exception&) {
    console.PrintError(ErrorAsText(CurrentError(), console.error_palette()));
    return static_cast<int>(ExitStatus::kBadInput);
  }
}

}  // namespace tensorsan
