"""One rank of test_heads.py: verl's own FSDP engine on each kind of head, without Ray."""

import json
import math
import sys
from pathlib import Path

import torch
import transformers
from verl.trainer.config import CheckpointConfig
from verl.utils import tensordict_utils
from verl.workers.config import FSDPEngineConfig, FSDPOptimizerConfig, HFModelConfig
from verl.workers.engine import EngineRegistry

from verl_urlvr.plugin.cpu import unfused
from verl_urlvr.plugin.trainer.batches import to_jagged_tensor
from verl_urlvr.plugin.worker import token_statistics

TEMPERATURE, VOCABULARY, RESPONSE = 0.6, 101, 9
HEADS = {
    "tied": ("qwen3", {"tie_word_embeddings": True}),
    "untied": ("llama", {"tie_word_embeddings": False}),
    "bias": ("phi", {}),
    "multiplied": ("cohere", {"logit_scale": 0.3}),
    "divided": ("granite", {"logits_scaling": 0.4}),
    "capped": ("gemma2", {"final_logit_softcapping": 2.0, "attn_logit_softcapping": None}),
    "unknown": ("llama", {}),
}
# Fused kernels come last, since verl patches them into the model's class.
CASES = [
    *((head, layout) for head, layout in zip(HEADS, ("packed", "padded") * 4, strict=False)),
    ("tied", "packed bfloat16"),
    ("tied", "packed lora"),
    ("untied", "packed"),
    ("tied", "packed fused"),
    ("tied", "padded fused"),
    ("tied", "packed fused bfloat16"),
]


def save_model(directory, tokenizer, head):
    family, settings = HEADS[head]
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "head_dim": 8}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 4, "bos_token_id": None, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=VOCABULARY, initializer_range=0.3, **sizes, **settings
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    if model.lm_head.bias is not None:
        torch.nn.init.normal_(model.lm_head.bias, 0.5)
    model.save_pretrained(directory)
    transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(directory)


def build_engine(directory, layout):
    flags = {"use_remove_padding": "packed" in layout, "use_fused_kernels": "fused" in layout}
    model = HFModelConfig(
        path=str(directory),
        override_config={"attn_implementation": "sdpa"},
        fused_kernel_options={"impl_backend": "torch"},
        lora_rank=4 * ("lora" in layout),
        **flags,
    )
    precision = {"param_dtype": "bf16" if "bfloat16" in layout else "fp32"}
    engine = EngineRegistry.new(
        model_type="language_model",
        backend="fsdp2",
        model_config=model,
        engine_config=FSDPEngineConfig(strategy="fsdp2", use_torch_compile=False, mixed_precision=precision, **flags),
        optimizer_config=FSDPOptimizerConfig(lr=0.03, total_training_steps=9),
        checkpoint_config=CheckpointConfig(),
    )
    engine.initialize()
    return engine, flags


def add_logit_hook(model):
    """Change the logits in a way that no config describes."""
    model.lm_head.register_forward_hook(lambda module, args, logits: 3 * logits.tanh())


def compute_reference(engine, directory, head, sequences):
    model = transformers.AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float64)
    unfused.keep_logits(model)
    if adapters := getattr(engine.module, "peft_config", None):
        import peft

        model = peft.get_peft_model(model, adapters["default"])
    model.load_state_dict({name: weight.full_tensor() for name, weight in engine.module.state_dict().items()})
    if head == "unknown":
        add_logit_hook(model)
    with torch.no_grad():
        log_p = [(model(ids[None]).logits[0, -RESPONSE - 1 : -1] / TEMPERATURE).log_softmax(-1) for ids in sequences]
    return (-math.log(VOCABULARY) - torch.stack(log_p)).mean(-1)


def measure_errors(directory, head, layout):
    engine, flags = build_engine(directory, layout)
    if head == "unknown":
        add_logit_hook(engine.module)
    token_statistics.StatisticsCollector(engine, from_head=True)
    torch.manual_seed(torch.distributed.get_rank())
    sequences = [torch.randint(3, VOCABULARY, (length,)) for length in (12, 30, 21, 17)]

    def build_batch(**extra_settings):
        fields = {
            "input_ids": to_jagged_tensor(sequences, torch.int64),
            "position_ids": to_jagged_tensor((range(len(ids)) for ids in sequences), torch.int64),
            "loss_mask": to_jagged_tensor([[1] * RESPONSE] * len(sequences), torch.int64),
        }
        settings = {"temperature": TEMPERATURE, "use_dynamic_bsz": False, "micro_batch_size_per_gpu": 2}
        return tensordict_utils.get_tensordict(fields, settings | flags | extra_settings)

    errors, values = [], []
    for _ in range(2):
        rows_read.clear()
        with engine.eval_mode():
            output = engine.infer_batch(build_batch(**{token_statistics.REQUEST_KEY: "self_certainty"}))["model_output"]
        actual = torch.stack([row[-RESPONSE - 1 : -1] for row in output["urlvr_self_certainty"].unbind()])
        errors.append((actual - compute_reference(engine, directory, head, sequences)).abs().max().item())
        values.append(actual)
        with engine.train_mode():
            for _ in range(3):
                engine.train_batch(
                    build_batch(), lambda model_output, **_: (-model_output["log_probs"].values().mean(), {})
                )
    return {"error": max(errors), "moved": (values[1] - values[0]).abs().mean().item(), "logits_read": sum(rows_read)}


if __name__ == "__main__":
    directory, tokenizer, rank = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    rows_read, compute_statistics = [], token_statistics.compute_token_statistics
    token_statistics.compute_token_statistics = lambda logits, *args: (
        rows_read.append(len(logits)) or compute_statistics(logits, *args)
    )
    for name in HEADS:
        save_model(directory / f"{name}-{rank}", tokenizer, name)
    # After the saves, since transformers saves a model only on rank 0 of a process group.
    torch.distributed.init_process_group("gloo", f"file://{directory}/rendezvous", rank=rank, world_size=2)
    results = {f"{head} {layout}": measure_errors(directory / f"{head}-{rank}", head, layout) for head, layout in CASES}
    (directory / f"results-{rank}.json").write_text(json.dumps(results))
