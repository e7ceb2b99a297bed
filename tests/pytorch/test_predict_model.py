"""`emugpu predict MODEL`, from a configuration alone."""

import json
import socket

import pytest

import emugpu
from emugpu.cli.main import main
from emugpu.planning.prediction import predict as predict_plan

pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

SMALL = {
    "model_type": "llama",
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 4000,
    "torch_dtype": "float16",
}
LINEAR_WEIGHTS = 3 * 1024 * (2 * 1024 + 2 * 256 + 3 * 2816)
OTHER_WEIGHTS = 2 * 4000 * 1024 + 7 * 1024


@pytest.fixture
def predict(tmp_path, capsys):
    def run(config, options="", status=0):
        content = config if isinstance(config, bytes) else json.dumps(config).encode()
        (tmp_path / "config.json").write_bytes(content)
        with pytest.raises(SystemExit) as stop:
            main(["predict", str(tmp_path), *options.split()])
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else json.loads(out)["predictions"] if "--json" in options else out

    return run


def test_sizes_and_times_add_up(predict):
    (found,) = predict(SMALL, "--json --device arc-b580 --prompt 100 --batch 3 --generate 28")
    assert found["weights_bytes"] == 2 * (LINEAR_WEIGHTS + OTHER_WEIGHTS)
    assert found["cache_bytes"] == 3 * 128 * 3 * 2 * 256 * 2
    assert found["tokens_per_second"] == pytest.approx(3 / found["decode_seconds"])
    for phase in ("prefill", "decode"):
        assert sum(x["seconds"] for x in found[phase]) == pytest.approx(found[f"{phase}_seconds"])
        kinds = {x["kind"]: x["estimated"] for x in found[phase]}
        assert [kinds[x] for x in ("feed-forward", "attention", "norms")] == [False, True, True]
        assert "launch overhead" in kinds


def test_a_product_has_the_time_of_its_plan(predict):
    (found,) = predict(SMALL, "--json --device arc-b580 --prompt 2048")

    def seconds(k, n):
        operands = emugpu.TensorDesc((2048, k), "f16"), emugpu.TensorDesc((k, n), "f16", tag="ba")
        prediction = predict_plan(emugpu.plan(*operands, device="arc-b580"), cold=True)
        return prediction.seconds - prediction.breakdown["launches"]

    (ours,) = (x["seconds"] for x in found["prefill"] if x["kind"] == "feed-forward")
    assert ours == pytest.approx(3 * (2 * seconds(1024, 2816) + seconds(2816, 1024)))


def test_quantization_makes_a_large_model_fit_and_decode_faster(predict):
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64}
    large = SMALL | sizes | {"num_hidden_layers": 12}
    options = "--json --device arc-b580 --device h100"
    plain, narrow = predict(large, options), predict(large, f"{options} --quantize u4")
    assert [x["fits"] for x in plain + narrow] == [False, True, True, True]
    assert plain[0]["limit"] == "memory bandwidth"
    assert 2.5 < narrow[0]["tokens_per_second"] / plain[0]["tokens_per_second"] < 4
    (small,) = predict(SMALL, "--json --quantize u4 --group 64")
    assert small["weights_bytes"] == LINEAR_WEIGHTS * (32 + 2 + 0.5) / 64 + 2 * OTHER_WEIGHTS


def test_only_the_chosen_experts_are_read(predict):
    def experts_seconds(chosen):
        config = SMALL | {"model_type": "mixtral", "num_experts_per_tok": chosen}
        (found,) = predict(config, "--json --device h100")
        return next(x["seconds"] for x in found["decode"] if x["kind"] == "experts")

    assert 2.5 < experts_seconds(8) / experts_seconds(2) <= 4.01


def test_the_text_names_a_slow_kernel_and_its_remedy(predict):
    text = predict(SMALL, "--dt bf16 --device uhd-630 --device h100 --verbose")
    for part in (
        "tokens/s",
        "norms (estimated)",
        "uhd-630: the slow reference kernel ref_gemm",
        "Remedy",
    ):
        assert part in text


def test_the_text_opens_with_the_speed_and_the_memory(predict):
    text = predict(SMALL, "--device h100")
    speed, memory = text.splitlines()[:2]
    assert speed.startswith("Predicted on h100: ")
    assert " tokens/s, limited by " in speed
    assert memory.startswith("Prefill of 512 tokens takes ")
    assert "The model fits in memory" in memory
    assert "norms" not in text
    assert "does NOT fit" in predict(SMALL, "--memory-gb 0.01").splitlines()[1]
    assert predict(SMALL, "--device dg1 --device h100").startswith("The fastest is h100: ")


def test_any_encoding(predict):
    assert predict(json.dumps(SMALL).encode("utf-16"), "--json") == predict(SMALL, "--json")


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ({"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}, "", "asks to run code"),
        ({"model_type": "mine"}, "", "model_type is 'mine'"),
        ({"model_type": "t5"}, "", "expected a text decoder"),
        (SMALL | {"hidden_size": "wide"}, "", "transformers cannot read"),
        (SMALL | {"hidden_act": "nope"}, "", "transformers cannot build"),
        (SMALL | {"num_hidden_layers": 10**9}, "", "expected 1 to 1024"),
        ({"model_type": "marian", "decoder_layers": 2000}, "", "decoder_layers is 2000"),
        ({"model_type": "xlstm", "num_blocks": 2000}, "", "num_blocks is 2000"),
        ({"model_type": "gpt_neo", "attention_types": [[["local"], 10**9]]}, "", "attention_types"),
        ({"model_type": "gpt_neo", "attention_types": [[["local"] * 3000, 9]]}, "", "lists more"),
        ({"model_type": "nemotron_h", "hybrid_override_pattern": "M" * 2000}, "", "2,000 layers"),
        ({"model_type": "gemma3", "vision_config": {"num_labels": 10**9}}, "", "num_labels is"),
        (SMALL | {"extra": json.loads("[" * 40 + "]" * 40)}, "", "nest more than 32 deep"),
        (SMALL | {"torch_dtype": "int8"}, "", "its dtype is s8"),
        (b"{", "", "is not JSON"),
        (b"[]", "", "holds a list"),
        (SMALL, "--quantize int3", "unknown scheme"),
        (SMALL, "--wtag ba", "describes a PROBLEM"),
    ],
)
def test_bad_input(predict, config, options, message):
    assert message in predict(config, options, status=2)


def test_a_name_is_not_downloaded_unasked(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["predict", "someone/some-model"])
    assert "add --download" in capsys.readouterr().err


def test_a_field_that_names_a_repository_reaches_no_network(predict, monkeypatch):
    attempts = []

    def refuse(*arguments):
        attempts.append(arguments)
        raise OSError("no network in this test")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    config = {"model_type": "fuyu", "text_config": {"model_type": "dpt", "backbone": "some/one"}}
    assert "names another repository" in predict(config, status=2)
    assert attempts == []


def test_a_loop_over_any_field_ends(predict, monkeypatch):
    monkeypatch.setattr("emugpu.torch._configuration._MAX_MEMBERS", 1000)
    config = {"model_type": "git", "num_image_with_embedding": 10**9}
    assert "more than 1,000 modules and parameters" in predict(config, status=2)


@pytest.mark.parametrize(("options", "bytes_each"), [("", 2), ("--quantize u4", 0.5 + 2.5 / 128)])
def test_a_layer_of_size_0_has_no_weights_and_no_time(predict, options, bytes_each):
    (found,) = predict(SMALL | {"intermediate_size": 0}, f"--json {options}")
    linear = LINEAR_WEIGHTS - 3 * 1024 * 3 * 2816
    assert found["weights_bytes"] == bytes_each * linear + 2 * OTHER_WEIGHTS
    assert "feed-forward" not in [x["kind"] for x in found["decode"]]
