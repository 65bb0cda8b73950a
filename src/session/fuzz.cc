#include "session/fuzz.h"

#include "sanitize/simulation.h"
#include "session/fuzz_shapes.h"
#include "session/fuzz_steering.h"
#include "session/fuzz_values.h"
#include "session/generated_inputs.h"

namespace tensorsan {
namespace {

constexpr int64_t kMostRunsBeforeSteering = 32;
constexpr int kTriesForSizes = 4;

class Fuzzer {
 public:
  Fuzzer(const Session& session, std::vector<std::vector<Tensor>> samples, const InputRanges& ranges,
         const CheckOptions& check, const FuzzOptions& options)
      : session_(session),
        samples_(std::move(samples)),
        ranges_(ranges),
        check_(check),
        options_(options),
        random_(options.seed) {
    check_.mute = false;
    // A range for an input with a default asks for that input to vary.
    for (std::vector<Tensor>& sample : samples_) {
      for (size_t i = 0; i < sample.size(); ++i) {
        if (!sample[i] && ranges[i].source == InputRange::Source::kUser)
          sample[i] = session.model().inputs[i].default_value;
      }
    }
  }

  void Run(const FuzzCallback& on_case) {
    for (int64_t number = 1; number <= options_.runs; ++number) {
      const bool steers =
          options_.steer && number > std::min(options_.runs / 4, kMostRunsBeforeSteering) && number % 3 != 0;
      std::optional<Trial> trial = steers ? Steered() : std::nullopt;
      if (!trial) trial = Fresh();
      on_case(number, trial->description, trial->tried.inputs, trial->outcome);
      if (!options_.steer) continue;
      const std::vector<Pressure> pressures = MeasurePressure(session_, trial->tried.inputs, trial->outcome);
      steering_.Learn(std::make_shared<const FuzzCase>(std::move(trial->tried)), pressures,
                      trial->outcome.findings);
    }
  }

 private:
  struct Trial {
    FuzzCase tried;
    std::string description;
    Outcome outcome;
  };

  ShapeSpace& SpaceOf(size_t sample) {
    return spaces_.try_emplace(sample, session_.model(), samples_[sample], options_.dims).first->second;
  }

  void Label(Trial& trial, std::vector<std::string> parts) {
    const std::string sizes = SpaceOf(trial.tried.sample).Describe(trial.tried.sizes);
    if (!sizes.empty()) parts.insert(parts.begin(), sizes);
    trial.description = parts.empty() ? "the sample's values" : Join(parts, "; ");
  }

  void Check(Trial& trial) const {
    std::vector<Tensor>& inputs = trial.tried.inputs;
    for (size_t i = 0; is_float16_ && i < inputs.size(); ++i) {
      inputs[i] = WithoutFloat16Subnormals(inputs[i], ranges_[i]);
    }
    trial.outcome = session_.Check(inputs, check_);
  }

  Trial Drawn(size_t sample, const Sizes& sizes) {
    Trial trial{{sample, sizes, samples_[sample]}};
    std::vector<std::string> parts;
    // Often one input alone is awkward, since another may hide what it does.
    const int64_t count = std::ranges::count_if(ranges_, CanVary);
    const int64_t only = count > 1 && random_.OneIn(2) ? random_.Below(count) : -1;
    int64_t seen = 0;
    for (size_t i = 0; i < ranges_.size(); ++i) {
      Tensor& input = trial.tried.inputs[i];
      if (!input) continue;
      input = Refitted(input, SpaceOf(sample).ShapeFor(i, sizes), ranges_[i]);
      if (!CanVary(ranges_[i]) || (seen++ != only && only >= 0)) continue;
      const DrawnValues drawn = DrawValues(input, ranges_[i], random_);
      input = drawn.tensor;
      if (!drawn.pattern.empty())
        parts.push_back(Format("{}: {}", Printable(ranges_[i].name), drawn.pattern));
    }
    Label(trial, std::move(parts));
    return trial;
  }

  // Sizes that the model was never meant for are not reported, and not counted.
  Trial Fresh() {
    const size_t sample = random_.Below(std::ssize(samples_));
    ShapeSpace& space = SpaceOf(sample);
    for (int tries = random_.OneIn(3) ? 0 : kTriesForSizes;; --tries) {
      const Sizes sizes = tries > 0 ? space.Draw(random_) : space.usual();
      Trial trial = Drawn(sample, sizes);
      try {
        Check(trial);
        if (!space.IsMisfit(sizes, trial.outcome)) return trial;
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::kInternal || sizes == space.usual())
          throw error.Within(Format("the case '{}'", trial.description));
      }
      space.Refuse(sizes);
    }
  }

  std::optional<Trial> Steered() {
    const std::optional<Steering::Lead> lead = steering_.Choose(random_);
    if (!lead) return std::nullopt;
    Trial trial{*lead->start};
    std::vector<size_t> movable;
    for (size_t i = 0; i < ranges_.size(); ++i) {
      if (CanVary(ranges_[i]) && trial.tried.inputs[i].size() > 0) movable.push_back(i);
    }
    if (movable.empty()) return std::nullopt;
    const size_t input = random_.Among(movable);
    trial.tried.inputs[input] = Mutated(trial.tried.inputs[input], ranges_[input], random_);
    Label(trial, {"steered toward " + Quoted(lead->origin->name)});
    Check(trial);
    if (SpaceOf(trial.tried.sample).IsMisfit(trial.tried.sizes, trial.outcome)) return std::nullopt;
    return trial;
  }

  const Session& session_;
  std::vector<std::vector<Tensor>> samples_;
  const InputRanges& ranges_;
  CheckOptions check_;
  const FuzzOptions& options_;
  FuzzRandom random_;
  bool is_float16_ = check_.as == ElementType::kF16 || HasNarrowFloats(session_.model());
  std::map<size_t, ShapeSpace> spaces_;
  Steering steering_;
};

}  // namespace

void Fuzz(const Session& session, const std::vector<std::vector<Tensor>>& samples, const InputRanges& ranges,
          const CheckOptions& check, const FuzzOptions& options, const FuzzCallback& on_case) {
  const Model& model = session.model();
  Expect(ranges.size() == model.inputs.size(), "a search needs one range for each input");
  // This also refuses a size that the model does not have.
  if (!samples.empty() && !options.dims.empty()) ChooseInputSizes(model, options.dims);
  Fuzzer(session,
         samples.empty() ? std::vector<std::vector<Tensor>>{GenerateInputs(model, options.dims)} : samples,
         ranges, check, options)
      .Run(on_case);
}

}  // namespace tensorsan
