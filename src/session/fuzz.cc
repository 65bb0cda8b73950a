#include "session/fuzz.h"

#include <utility>

#include "sanitize/simulation.h"
#include "session/fuzz_guide.h"
#include "session/fuzz_shapes.h"
#include "session/fuzz_steering.h"
#include "session/fuzz_values.h"
#include "session/generated_inputs.h"

namespace tensorsan {
namespace {

constexpr int64_t kMostRunsBeforeSteering = 32;
constexpr int64_t kSurveyedRuns = 12;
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
        random_(options.seed),
        guide_(session, ranges, check) {
    check_.mute = false;
    check_.afresh = true;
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
      const bool is_warm = options_.steer && number > std::min(options_.runs / 4, kMostRunsBeforeSteering);
      std::optional<Trial> trial = is_warm && climbs_ ? Guided(number) : std::nullopt;
      if (!trial && is_warm && number % 3 != 0) trial = Steered();
      if (!trial) trial = Fresh();
      on_case(number, trial->description, trial->tried.inputs, trial->outcome);
      if (options_.steer) Learn(std::move(*trial), number);
    }
  }

 private:
  enum class Part { kNone, kStartOfClimb, kStepOfClimb };

  struct Trial {
    FuzzCase tried;
    std::string description;
    Outcome outcome;
    Part part = Part::kNone;
  };

  void Learn(Trial trial, int64_t number) {
    const auto tried = std::make_shared<const FuzzCase>(std::move(trial.tried));
    const auto measure = [&](const Observer& also) {
      steering_.Learn(tried, MeasurePressure(session_, tried->inputs, trial.outcome, also),
                      trial.outcome.findings);
    };
    guide_.Learn(trial.outcome.findings);
    const bool surveys = climbs_ && (number <= kSurveyedRuns || trial.part == Part::kStartOfClimb);
    if (trial.part != Part::kStepOfClimb) measure(surveys ? guide_.Surveyor(tried) : Observer());
    if (trial.part == Part::kNone) return;
    if (std::optional<std::vector<Tensor>> next = guide_.After(tried->inputs, trial.outcome, random_)) {
      next_step_ = {tried->sample, tried->sizes, std::move(*next)};
    } else if (trial.part == Part::kStepOfClimb) {
      measure({});  // Small changes may get further where the gradient did not.
    }
  }

  // Climbs start in turn from random values, from the nearest case so far, and from an awkward one.
  FuzzCase StartOf(const Guide::Start& start) {
    if (start.attempt % 3 == 1) return *start.nearest;
    const size_t sample = start.nearest->sample;
    FuzzCase drawn = Drawn(sample, SpaceOf(sample).usual()).tried;
    for (size_t i = 0; start.attempt % 3 == 0 && i < ranges_.size(); ++i) {
      if (CanVary(ranges_[i])) drawn.inputs[i] = RandomValues(drawn.inputs[i], ranges_[i], random_);
    }
    return drawn;
  }

  std::optional<Trial> Guided(int64_t number) {
    Trial trial{.part = next_step_ ? Part::kStepOfClimb : Part::kStartOfClimb};
    if (next_step_) {
      trial.tried = *std::exchange(next_step_, std::nullopt);
    } else if (const std::optional<Guide::Start> start = guide_.Begin(number)) {
      trial.tried = StartOf(*start);
    } else {
      return std::nullopt;
    }
    Label(trial, {"climbing toward " + Quoted(guide_.goal().name)});
    Check(trial);
    if (SpaceOf(trial.tried.sample).IsMisfit(trial.tried.sizes, trial.outcome)) return std::nullopt;
    return trial;
  }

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
  Guide guide_;
  bool climbs_ = options_.climb && guide_.has_edges();
  std::optional<FuzzCase> next_step_;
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
