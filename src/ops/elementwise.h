#pragma once

// All the element-wise operators.
#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/logic.h"
#include "ops/unary.h"
