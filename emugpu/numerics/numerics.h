/* Every scalar operation of every back end. OpenCL pastes these files in, in this order. */
#include "scalar.h"
#include "types.h"
#include "unit.h"
#include "block_scaled.h"
#include "functions.h"
#include "eltwise.h"
#include "steps.h"
#include "philox.h"
