"""Record the hashes of whole models' logits, with seeded weights, on a GPU, or check them.

python -m recorder.models record FILE.jsonl SET [--processes N]
python -m recorder.models check FILE.jsonl DEVICE

`logits` has a hash for the prompt and for each later token. `modules` has one of each module's
first output in the first passes, which shows where a difference begins.
"""

from __future__ import annotations

import argparse
import inspect
import json
import lzma
import multiprocessing
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from recorder.cuda_calls import TORCH_TYPES, as_tensor, tensors_digest
from recorder.model_sets import SETS
from recorder.seeded_tensors import State, stored_tensor

Case = dict[str, Any]
_PASSES_WITH_MODULES = 4


def build(case: Case) -> tuple[Any, Any]:
    """The case's model and its inputs, on the CPU."""
    config = transformers.AutoConfig.for_model(case["model"], **case["config"])
    options = {"dtype": TORCH_TYPES[case["type"]], "attn_implementation": case["attention"]}
    if "experts" in case:
        options["experts_implementation"] = case["experts"]
    model = getattr(transformers, case["head"]).from_config(config, **options).eval()
    state = State(case["seed"])

    def draw(shape: Any, **distribution: float) -> Any:
        return as_tensor(stored_tensor(state, case["type"], tuple(shape), **distribution))

    if "image" in case:
        inputs = draw((case["batch"], 3, *case["image"]))
    else:
        shape = case["batch"], case["tokens"] + case["steps"]
        inputs = torch.tensor(state.randint(1, config.vocab_size, shape), dtype=torch.int64)
    for name, weight in sorted(model.named_parameters()):
        is_gain = name.endswith("weight") and weight.ndim == 1
        distribution = {"scale": 0.125, "shift": 1.0} if is_gain else {"scale": 0.04}
        weight.detach().copy_(draw(weight.shape, **distribution))
    for name, buffer in model.named_buffers():
        if name.endswith("inv_freq"):  # the host's own f32 pow differs between machines
            buffer.copy_(torch.tensor(10000.0 ** -(np.arange(len(buffer)) / len(buffer))))
    return model, inputs


def given_digest(model: Any, inputs: Any) -> str:
    return tensors_digest([inputs, *(weight for _, weight in sorted(model.named_parameters()))])


@torch.no_grad()
def run(case: Case, model: Any, inputs: Any) -> Case:
    """The case's `logits` and `modules`, and the tokens that it `generated`, if it does."""
    found: Case = {}
    with _module_digests(model) as modules:
        if "generate" in case:
            output = _generate(case, model, inputs)
            logits, found["generated"] = output.logits, output.sequences[:, -case["generate"] :]
            found["generated"] = found["generated"].tolist()
        elif case["steps"]:
            is_renamed = "cache" in inspect.signature(model.forward).parameters
            name = "cache" if is_renamed else "past_key_values"
            cache = {name: transformers.DynamicCache(config=model.config)}
            parts = inputs.split([case["tokens"], *[1] * case["steps"]], dim=1)
            logits = [model(part.contiguous(), **cache).logits for part in parts]
        else:
            logits = [model(inputs).logits]
    return found | {"logits": [tensors_digest([x]) for x in logits], "modules": modules}


def _generate(case: Case, model: Any, inputs: Any) -> Any:
    mask = torch.ones_like(inputs)
    mask[0, : case.get("padding", 0)] = 0
    lengths = dict.fromkeys(("min_new_tokens", "max_new_tokens"), case["generate"])
    outputs = {"output_logits": True, "return_dict_in_generate": True}
    return model.generate(
        inputs, attention_mask=mask, do_sample=False, pad_token_id=0, **lengths, **outputs
    )


@contextmanager
def _module_digests(model: Any) -> Iterator[list[dict[str, str]]]:
    passes: list[dict[str, str]] = [{}]

    def note(name: str, _: Any, __: Any, output: Any) -> None:
        if not name:
            passes.append({})
        elif len(passes) <= _PASSES_WITH_MODULES:
            first = output if torch.is_tensor(output) else output[0]
            passes[-1][name] = tensors_digest([first])[:8]

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        yield passes
    passes[:] = filter(None, passes)


def record(case: Case) -> Case:
    model, inputs = build(case)
    given = given_digest(model, inputs)
    model, inputs = model.cuda(), inputs.cuda()
    found, again = run(case, model, inputs), run(case, model, inputs)
    return case | {"given": given, "repeats": found == again} | found


def first_difference(case: Case, device: str, model: Any, inputs: Any) -> str | None:
    """Where the emulated run first differs from the recorded one, if it does."""
    import emugpu  # recording needs none

    with emugpu.torch.emulate(device, compare=False, strict=True):
        found = run(case, model, inputs)
    for number, (ours, theirs) in enumerate(zip(found["modules"], case["modules"], strict=False)):
        for name in ours:
            if theirs.get(name, ours[name]) != ours[name]:
                return f"{name} in pass {number}"
    return next((x for x in ("logits", "generated") if found.get(x) != case.get(x)), None)


def read_cases(path: Path) -> list[Case]:
    with (lzma.open if path.suffix == ".xz" else open)(path) as file:
        return [json.loads(line) for line in file]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("record", "check"))
    parser.add_argument("file", type=Path)
    parser.add_argument("name", help=f"a device to check, or a set to record: {', '.join(SETS)}")
    parser.add_argument("--processes", type=int, default=4)
    given = parser.parse_args()
    if given.action == "check":
        for case in read_cases(given.file):
            difference = first_difference(case, given.name, *build(case))
            print(case["seed"], case["model"], difference or "equal", flush=True)
        return
    pool = multiprocessing.get_context("spawn").Pool(given.processes, torch.set_num_threads, (2,))
    with pool, given.file.open("w") as file:
        for line in pool.imap(record, SETS[given.name]()):
            print(json.dumps(line), file=file, flush=True)


if __name__ == "__main__":
    main()
