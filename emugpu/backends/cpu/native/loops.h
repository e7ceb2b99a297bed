/* The loops that every instruction set writes with its own `vec`. */
#include "transfer.h"

#include "apply.h"
#include "codes.h"
#include "join.h"
#include "multiply_row.h"

#include "multiply.h"
#include "multiply_transposed.h"
#include "packing.h"
