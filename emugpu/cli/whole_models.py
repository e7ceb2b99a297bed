"""`emugpu predict MODEL`: the time of a language model, from its config.json."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from emugpu.api.options import resolve_options
from emugpu.cli.common import print_json
from emugpu.devices.files import as_device
from emugpu.errors import InvalidProblem
from emugpu.formats.benchdnn.dims import is_by_letter
from emugpu.formats.lowered import is_convolution
from emugpu.problem.dtypes import DType, as_dtype
from emugpu.system import import_extra, read_limited
from emugpu.tools.decoder.estimate import estimate
from emugpu.tools.decoder.report import report_json, report_text
from emugpu.tools.decoder.workload import Quantization, Workload

_LARGEST_CONFIG = 2**22


class ModelOptions(NamedTuple):
    """The options that apply only to a MODEL. Each is None if it was not given."""

    prompt: int | None
    batch: int | None
    generate: int | None
    quantize: str | None
    group: int | None
    memory_gb: float | None
    download: bool | None


def is_model(text: str, given: ModelOptions) -> bool:
    """Whether the argument names a model, and not a problem."""
    looks_like_a_path = text.endswith(".json") or ("/" in text and ":" not in text)
    looks_like_a_problem = ":" in text or is_convolution(text) or is_by_letter(text)
    return (
        bool(given.download)
        or looks_like_a_path
        or (not looks_like_a_problem and os.path.exists(text))
    )


def predict_model(
    model: str,
    devices: list[str | None],
    options: Mapping[str, str],
    given: ModelOptions,
    as_json: bool,
    verbose: bool,
) -> None:
    if given.group and not given.quantize:
        raise InvalidProblem("--group needs a quantization scheme; add one, such as --quantize u4")
    quantization = None if given.quantize is None else Quantization(given.quantize, given.group)
    gpus = [as_device(resolve_options({}, name).device) for name in devices]
    work = workload_of(model, options, given)
    estimates = [estimate(work, gpu, quantization, given.memory_gb) for gpu in gpus]
    if as_json:
        print_json(report_json(work, quantization, estimates))
    else:
        print(report_text(work, quantization, estimates, verbose))


def workload_of(model: str, options: Mapping[str, str], given: ModelOptions) -> Workload:
    for name in options.keys() - {"dt"}:
        raise InvalidProblem(f"--{name} describes a PROBLEM; a MODEL takes --dt and --quantize")
    type_ = as_dtype(options["dt"], "--dt") if "dt" in options else None
    if type_ not in (None, DType.F32, DType.F16, DType.BF16):
        raise InvalidProblem(f"--dt is {type_}; expected f32, f16 or bf16. See also --quantize")
    fields = _read_config(_downloaded(model) if given.download else Path(model))

    import_extra("torch", "transformers")
    from emugpu.torch._trace import trace

    sizes = given.batch or 1, given.prompt or 512, given.generate or 0
    return trace(fields, model, type_, *sizes)


def _downloaded(name: str) -> Path:
    hub = import_extra("huggingface_hub", "transformers")
    try:
        return Path(hub.hf_hub_download(name, "config.json"))
    except Exception as error:  # the hub's, or its HTTP library's
        cause = str(error).strip().partition("\n")[0]
        raise InvalidProblem(f"cannot download the config.json of {name}: {cause}") from None


def _read_config(path: Path) -> dict[str, Any]:
    path = path / "config.json" if path.is_dir() else path
    if not path.exists():
        raise InvalidProblem(
            f"cannot read {path}: No such file or directory; expected a config.json or its folder. "
            "For a name on Hugging Face, add --download"
        )
    content = read_limited(path, _LARGEST_CONFIG)
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InvalidProblem(f"{path} is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidProblem(f"{path} holds a {type(fields).__name__}; expected a model's fields")
    return fields
