import doctest
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def find_files_with_examples(pattern):
    return [path.relative_to(ROOT) for path in sorted(ROOT.glob(pattern)) if ">>> " in path.read_text(encoding="utf-8")]


@pytest.mark.parametrize("path", find_files_with_examples("verl_urlvr/**/*.py"), ids=str)
def test_docstring_examples(path):
    results = doctest.testmod(importlib.import_module(".".join(path.with_suffix("").parts)))
    assert results.attempted and not results.failed


@pytest.mark.parametrize("path", find_files_with_examples("docs/**/*.md"), ids=str)
def test_documentation_examples(path):
    # A blank line ends the expected output, which a closing fence does not.
    text = (ROOT / path).read_text(encoding="utf-8").replace("\n```", "\n\n```")
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, str(path), str(path), 0))
    assert results.attempted and not results.failed
