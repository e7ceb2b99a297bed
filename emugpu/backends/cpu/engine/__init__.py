"""The compiled GEMM engine, structured like BLIS. Each module's `.pxd` file is its interface.

- `records` has the shared structures and defines the vocabulary, so read it first.
- `binding`, `program` and `chain_tables` fill those structures in from Python, the last with
  `chain_additions` and `chain_folds`.
- `native` declares the C kernels, and `isa` chooses the table of them for this CPU.
- `_emugpu_engine` is the entry point. It divides each launch into macro-tiles, sized by `schedule`,
  and runs them on the thread pool. `interrupts` checks for Ctrl-C.
- `macro_tile` has the loops around the micro-kernel.
- `packing`, `dequantize` and `im2col` copy a and b into panels.
- `reduction` runs the reduction program, and `combine` adds up its partial sums.
- `epilogue` finishes and stores the results. `operands` reads scales, zero points and biases.
- `partitions` shares out the parts of a split k among threads, where the outputs are few.
- `gemv_k_blocks` runs several launches of a GEMV in one pass over the weights.
- `chains` replaces `macro_tile` where a few rows each have many partial sums, as
  `chain_schedule` decides.
- `rounding_test` and `pair_gemv` replace it for NVIDIA's tensor cores, as `pair_schedule` decides.
  They share `pair_program`, and the kernels that `pairs` declares. `intervals` exposes the bound.
- `stepper` offers the same operations one at a time, for checked mode.
- `attention` runs attention plans, with the structures of `attention_records`. `attention_tiles`
  has the online softmax, `attention_products` its two products, and `attention_results` its end.
- `row_engine` runs row plans, with the structures of `row_records`. `row_tiles` runs their steps
  with the kernels of `row_steps`, and `row_reductions` their reductions.
- `cache_keys` makes the keys of the cache of calls.
"""
