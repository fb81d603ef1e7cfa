import os

import pytest

_CUDA_ONLY_FUNCTION = """
def {name}(tensor, *args, **kwargs):
    raise RuntimeError(f"flash_attn.{name} requires a CUDA tensor, got device={{tensor.device}}")
"""
_ATTENTION_FUNCTIONS = ("flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache")
# The modules of flash-attn 2.8.3 that verl and transformers import.
_FLASH_ATTN_FILES = {
    "flash_attn-2.8.3.dist-info/METADATA": "Metadata-Version: 2.1\nName: flash_attn\nVersion: 2.8.3\n",
    "flash_attn-2.8.3.dist-info/top_level.txt": "flash_attn\n",
    "flash_attn/__init__.py": "from flash_attn.flash_attn_interface import *\n__version__ = '2.8.3'\n",
    "flash_attn/flash_attn_interface.py": "".join(_CUDA_ONLY_FUNCTION.format(name=n) for n in _ATTENTION_FUNCTIONS),
    # The real module is plain torch and runs on any device. verl has a port of it.
    "flash_attn/bert_padding.py": (
        "from verl.utils.attention_padding_utils import index_first_axis, pad_input, rearrange, unpad_input\n"
    ),
    "flash_attn/ops/__init__.py": "",
    "flash_attn/ops/triton/__init__.py": "",
    "flash_attn/ops/triton/rotary.py": _CUDA_ONLY_FUNCTION.format(name="apply_rotary"),
    "flash_attn/ops/triton/cross_entropy.py": (
        "import pathlib\npathlib.Path(__file__).with_suffix('.imported').touch()\n"
        + _CUDA_ONLY_FUNCTION.format(name="cross_entropy_loss")
    ),
}


@pytest.fixture
def fake_flash_attn(tmp_path, monkeypatch):
    """Add a fake flash-attn to the PYTHONPATH of `harness.ENVIRONMENT`, and return the package's directory."""
    import harness

    site_directory = tmp_path / "site-packages"
    for name, source in _FLASH_ATTN_FILES.items():
        path = site_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    python_path = os.pathsep.join([str(site_directory), harness.ENVIRONMENT["PYTHONPATH"]])
    monkeypatch.setitem(harness.ENVIRONMENT, "PYTHONPATH", python_path)
    return site_directory / "flash_attn"
