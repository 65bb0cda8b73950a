#include "precision/guard.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace tensorsan {
namespace {

// A model whose nodes' errors add up as a norm of some power.
struct Trial {
  std::vector<double> errors;
  double power = 2;
  int calls = 0;
  Selection last_verified;

  double ErrorOf(const Selection& selection) {
    ++calls;
    double sum = 0;
    for (size_t i = 0; i < errors.size(); ++i) sum += selection[i] ? std::pow(errors[i], power) : 0;
    return std::pow(sum, 1 / power);
  }

  GuardVerdict Guard(double tolerance) {
    return GuardAccuracy(
        errors.size(), tolerance,
        [&](const Selection& selection) { return ErrorOf(last_verified = selection); },
        [&](const Selection& selection) { return ErrorOf(selection); });
  }
};

TEST(Guard, FindsOneSensitiveNodeInFewCalls) {
  for (const double error : {5.0, double{INFINITY}}) {
    Trial trial{std::vector(1000, 0.001)};
    trial.errors[617] = error;
    const GuardVerdict verdict = trial.Guard(0.1);
    ASSERT_TRUE(verdict.holds);
    ASSERT_EQ(verdict.reverted.size(), 1);
    EXPECT_EQ(verdict.reverted[0].first, 617);
    EXPECT_EQ(verdict.reverted[0].count, 1);
    EXPECT_LE(trial.calls, 22);
  }
}

TEST(Guard, KeepsNoMoreInFloatThanItMust) {
  Trial trial{{1, 1, 1, 0.4, 0.4, 0.4, 0.4, 0.01}, 8};
  EXPECT_EQ(trial.Guard(0.5).reverted.size(), 3);
  trial = {std::vector(8, 1.0), 1};
  EXPECT_EQ(trial.Guard(4.5).reverted.size(), 4);
}

TEST(Guard, TheLastVerifiedSelectionIsTheVerdict) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    Trial trial{std::vector<double>(1 + random() % 300), 1.0 + random() % 4};
    for (double& error : trial.errors) error = std::lognormal_distribution(-4.0, 2.0)(random);
    const double tolerance = std::lognormal_distribution(-3.0, 2.0)(random);
    const GuardVerdict verdict = trial.Guard(tolerance);
    EXPECT_LE(trial.calls, 210);
    if (!verdict.holds) continue;
    Selection selection(trial.errors.size(), true);
    for (const Suspects& group : verdict.reverted)
      std::fill_n(selection.begin() + group.first, group.count, false);
    EXPECT_EQ(selection, trial.last_verified);
    EXPECT_LE(trial.ErrorOf(selection), tolerance);
    EXPECT_GT(std::ranges::count(selection, true), 0);
  }
}

TEST(Guard, NothingNarrowIsNoSuccess) {
  EXPECT_FALSE((Trial{{1, 2, 3}}.Guard(0.5).holds));
  EXPECT_TRUE(Trial{}.Guard(0.5).holds);
}

}  // namespace
}  // namespace tensorsan
