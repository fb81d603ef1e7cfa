from vllm import SamplingParams

from verl_urlvr.plugin.cpu import protocol


def test_transformers_server_accepts_no_parameter_that_vllm_lacks():
    assert set(protocol.PARAMETERS) <= set(SamplingParams.__struct_fields__)
