#pragma once

#include "ops/registry.h"

// The families whose operators no pass names, so that they need no header of their own.
namespace tensorsan {

void AddBitOps(OpList& list);
void AddDecoderOps(OpList& list);
void AddDetectionOps(OpList& list);
void AddSamplingOps(OpList& list);
void AddSignalOps(OpList& list);
void AddStatisticsOps(OpList& list);
void AddTextOps(OpList& list);

}  // namespace tensorsan
