/* The kernels that all instruction sets share. Each isa_*.c compiles them with its own `vec`. */
#include "load_store.h"

#include "elementwise.h"
#include "dequantize.h"
#include "combine.h"
#include "gemv_row_major.h"

#include "micro_kernel.h"
#include "micro_kernel_transposed.h"
#include "subword.h"
#include "chain_pieces.h"
#include "chain_sweeps.h"
#include "chain_periodic.h"
