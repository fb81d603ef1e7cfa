from types import SimpleNamespace

import harness
import torch

from verl_urlvr.plugin.worker.extension import _save_model


def test_export_merges_adapter_without_changing_policy(tiny_model, tmp_path):
    import peft

    source, inputs = harness.Reference(tiny_model), torch.tensor([[5, 6, 7]])
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules="all-linear", init_lora_weights=False)
    hf_config, policy = source.model.config, peft.get_peft_model(source.model, config)
    model_config = SimpleNamespace(
        hf_config=hf_config, trust_remote_code=False, generation_config=None, processor=None, tokenizer=source.tokenizer
    )
    expected = policy(inputs).logits
    _save_model(SimpleNamespace(module=policy, model_config=model_config), policy.state_dict(), tmp_path / "model")
    assert torch.equal(policy(inputs).logits, expected)
    torch.testing.assert_close(harness.Reference(tmp_path / "model").model(inputs).logits, expected, atol=1e-5, rtol=0)
