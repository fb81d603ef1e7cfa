"""Check the manual's options, metrics, API, commands, links and Python examples against the code."""

import ast
import dataclasses
import functools
import importlib.util
import inspect
import json
import os
import pkgutil
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

import verl_urlvr
from verl_urlvr import cli, presets
from verl_urlvr.rewards import registry
from verl_urlvr.rewards.extensions import ADVANTAGE_TRANSFORMS, SAMPLERS
from verl_urlvr.rewards.run_options import RunOptions

ROOT = Path(__file__).parents[1]
PAGES = sorted(str(path.relative_to(ROOT)) for pattern in ("*.md", "docs/**/*.md") for path in ROOT.glob(pattern))
EVERY_REWARD = "Every reward"
# The fields that the examples of docs/custom_rewards.md define.
EXAMPLE_OPTIONS = {"bonus", "min_p"}
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def find_code_blocks(page, *languages):
    return [code for language, code in CODE_BLOCK.findall(read_page(page)) if language in languages]


def find_code_spans(text):
    return re.findall(r"`([^`]+)`", text)


def iterate_table_rows(page):
    """Yield the nearest heading and the cells of each table row that starts with code or a link."""
    heading = ""
    for line in read_page(page).splitlines():
        if line.startswith("#"):
            heading = line.lstrip("# ")
        elif line.startswith(("| `", "| [")):
            yield heading, [cell.strip() for cell in line.strip("|").split("|")]


def is_built_in(value):
    """Other tests register their own rewards in this process."""
    return value.__module__.startswith("verl_urlvr.")


def get_built_in_rewards():
    return {name: reward for name, reward in registry.get_rewards().items() if is_built_in(reward.function)}


def run_python(code, directory):
    """Run `code` in a new process, so that what it registers does not affect other tests."""
    process = subprocess.run([sys.executable, "-c", code], cwd=directory, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return process.stdout


# Options


def get_defaults(options_class, prefix=""):
    options_class.model_rebuild()
    defaults = {}
    for name, field in options_class.model_fields.items():
        if hasattr(field.annotation, "model_fields"):
            defaults |= get_defaults(field.annotation, f"{prefix}{name}.")
        else:
            default = json.loads(json.dumps(field.get_default(call_default_factory=True)))
            defaults[prefix + name] = "built in" if isinstance(default, str) and "\n" in default else default
    return defaults


@functools.cache
def get_option_defaults():
    """Return each option's default, by its owner and its name."""
    rewards = get_built_in_rewards()
    classes = filter(is_built_in, [RunOptions, *SAMPLERS, *ADVANTAGE_TRANSFORMS.values()])
    defaults = {(EVERY_REWARD, name): value for cls in classes for name, value in get_defaults(cls).items()}
    for owner, reward in rewards.items():
        fields = get_defaults(reward.options).items()
        defaults |= {(owner, name): value for name, value in fields if (EVERY_REWARD, name) not in defaults}
    return defaults


def test_options_reference_matches_fields_and_defaults():
    documented = {}
    for heading, (names, defaults, _) in iterate_table_rows("docs/options.md"):
        values = [yaml.safe_load(text) for text in find_code_spans(defaults) or [defaults]]
        for name, value in zip(find_code_spans(names), values, strict=True):
            documented |= {(owner, name): value for owner in find_code_spans(heading) or [heading]}
    assert documented == get_option_defaults()


@pytest.mark.parametrize("page", PAGES)
def test_mentioned_options_exist(page):
    known = {name for _, name in get_option_defaults()} | EXAMPLE_OPTIONS | {"format_version"}
    mentioned = set(re.findall(r"(?<![\w/])urlvr\.((?:guard\.|teacher\.)?[a-z_]+)", read_page(page)))
    assert mentioned - known == set()


def test_methods_table_lists_every_reward_and_preset_with_its_paper():
    rows = [line.split("|")[1:-1] for line in read_page("docs/methods.md").splitlines() if line.startswith("| ")]
    assert {name for row in rows for name in find_code_spans(row[3])} == {*get_built_in_rewards(), registry.MIXTURE}
    preset_rows = {name: row for row in rows for name in find_code_spans(row[2])}
    assert set(preset_rows) == set(presets.list_names())
    for name, (_, paper, _, rewards, _) in preset_rows.items():
        assert f"arXiv {paper.strip()})" in presets.get_summary(name)
        assert presets.resolve_method(name)[0] == find_code_spans(rewards)[0]


# Metrics


@functools.cache
def list_source_nodes():
    paths = sorted((ROOT / "verl_urlvr").rglob("*.py"))
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]


def is_string(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def get_documented_metrics():
    return {name for _, cells in iterate_table_rows("docs/metrics.md") for name in find_code_spans(cells[0])}


def find_metric_dictionaries(node):
    """Return the dictionary literals that `node` logs, assigns to `metrics`, or returns from a metrics function."""
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("log_metrics", "Result")):
        roots = node.args
    elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "metrics":
        roots = [node.value]
    elif isinstance(node, ast.FunctionDef) and node.name.endswith("metrics"):
        roots = [child.value for child in node.body if isinstance(child, ast.Return) and child.value]
    else:
        return []
    return [child for root in roots for child in ast.walk(root) if isinstance(child, ast.Dict)]


def test_documented_metrics_occur_in_source():
    strings = {node.value.removeprefix("urlvr/") for node in list_source_nodes() if is_string(node)} | {"NAME"}
    # An f-string such as "checker/{name}_rate" matches a metric if its variable part is also a string in the source.
    patterns = [
        "".join(re.escape(part.value) if is_string(part) else "(.+)" for part in node.values)
        for node in list_source_nodes()
        if isinstance(node, ast.JoinedStr) and node.values and is_string(node.values[0])
    ]
    patterns = [pattern for pattern in patterns if re.match(r"\w+/", pattern)]

    def is_in_source(name):
        matches = filter(None, (re.fullmatch(pattern, name) for pattern in patterns))
        return name.removesuffix("NAME") in strings or any(set(match.groups()) <= strings for match in matches)

    assert [name for name in get_documented_metrics() if not is_in_source(name)] == []


def test_literal_metrics_in_source_are_documented():
    nodes = list_source_nodes()
    keys = [key for node in nodes for literal in find_metric_dictionaries(node) for key in literal.keys]
    names = {key.value.removeprefix("urlvr/") for key in keys if is_string(key)}
    matches = (re.fullmatch(r"urlvr/([\w/]*\w)", node.value) for node in nodes if is_string(node))
    names |= {match[1] for match in matches if match}
    assert len(names) > 40
    assert names - get_documented_metrics() == set()


@pytest.mark.parametrize("page", PAGES)
def test_mentioned_metrics_are_in_reference(page):
    assert set(re.findall(r"`urlvr/([\w/]+)`", read_page(page))) - get_documented_metrics() == set()


# The Python API


def get_documented_api():
    """Return the entries of docs/api.md, as `name` or `name(parameters)`, by the dotted name of their owner."""
    entries = {}
    for heading, cells in iterate_table_rows("docs/api.md"):
        if heading.startswith("`"):
            entries.setdefault(heading.strip("`"), []).extend(find_code_spans(cells[0]))
    return entries


def resolve_name(dotted_name):
    try:
        return pkgutil.resolve_name(dotted_name)
    except AttributeError:
        # resolve_name hides a missing dependency, for which conftest.py skips the test in the core environment.
        importlib.import_module(dotted_name.rpartition(".")[0])
        raise


# verl_urlvr.local imports torch, which is slow. test_released_names.py covers its names.
@pytest.mark.parametrize("owner", [owner for owner in get_documented_api() if not owner.startswith("verl_urlvr.local")])
def test_documented_api_exists_with_its_parameters(owner):
    for entry in get_documented_api()[owner]:
        name, parenthesis, parameters = entry.partition("(")
        if name in getattr(resolve_name(owner), "__annotations__", ()):
            continue
        value = resolve_name(f"{owner}.{name}")
        if parenthesis:
            expected = [parameter for parameter in inspect.signature(value).parameters if parameter != "self"]
            assert re.findall(r"\w+", parameters) == expected, entry


@pytest.mark.parametrize("name", ["Group", "Prompt", "Result"])
def test_contract_fields_are_documented(name):
    fields = {field.name for field in dataclasses.fields(getattr(verl_urlvr, name))}
    assert fields - set(get_documented_api()[f"verl_urlvr.{name}"]) == set()


def test_architecture_lists_import_layers():
    contracts = tomllib.loads(read_page("pyproject.toml"))["tool"]["importlinter"]["contracts"]
    (layers,) = (contract["layers"] for contract in contracts if contract.get("containers") == ["verl_urlvr"])
    assert [" | ".join(find_code_spans(cells[0])) for _, cells in iterate_table_rows("docs/architecture.md")] == layers


# Links and commands


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", path.read_text(encoding="utf-8")), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", CODE_BLOCK.sub("", read_page(page))):
        relative_path, _, anchor = target.partition("#")
        path = (ROOT / page).parent / relative_path if relative_path else ROOT / page
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), target


def find_commands(page, program):
    """Return the arguments of each shell command of `page` that matches the regular expression `program`."""
    text = "".join(find_code_blocks(page, "bash", "console")).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(rf"^(?:\$ |exec )?{program} (.*)", text, re.M)]


@pytest.mark.parametrize("page", PAGES)
def test_commands_use_existing_flags(page):
    commands = typer.main.get_command(cli.app).commands
    for name, *arguments in find_commands(page, "urlvr"):
        parameters = commands[name].params
        flags = {argument for argument in arguments if argument.startswith("-")}
        forwarded = commands["train"].params if name == "sweep" else []
        assert flags <= {flag for parameter in [*parameters, *forwarded] for flag in parameter.opts}, arguments
        assert {each.opts[0] for each in parameters if each.required and each.opts[0][0] == "-"} <= flags, arguments


def test_benchmark_modules_exist():
    modules = {name for page in PAGES for name in re.findall(r"\bbenchmarks(?:\.\w+)+", read_page(page))}
    assert [name for name in modules if not (ROOT / f"{name.replace('.', '/')}.py").exists()] == []


def test_overrides_exist_in_verl_config():
    if (spec := importlib.util.find_spec("verl")) is None:
        pytest.skip("requires verl")
    config = yaml.safe_load((Path(spec.origin).parent / "trainer/config/_generated_ppo_trainer.yaml").read_text())
    # An override without a plus sign must name an existing key.
    pattern = r"(?<![\w.+])((?:actor_rollout_ref|algorithm|data|reward|trainer)\.[\w.]+)="
    for key in {key for page in PAGES for key in re.findall(pattern, read_page(page))}:
        *sections, name = key.split(".")
        assert name in functools.reduce(lambda node, section: node.get(section, {}), sections, config), key


def test_readme_session_prints_documented_output(tmp_path):
    (session,) = find_code_blocks("README.md", "console")
    lines = session.splitlines()
    script = "\n".join(line.removeprefix("$ ") for line in lines if line.startswith("$ "))
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    output = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=environment, text=True)
    assert output.splitlines() == [line for line in lines if not line.startswith("$ ")]


# Python examples. test_doctests.py runs the interactive ones.


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page, "python")])
def test_python_examples_execute(page, tmp_path):
    blocks = find_code_blocks(page, "python")
    if any("verl_urlvr.plugin" in block for block in blocks) and importlib.util.find_spec("verl") is None:
        pytest.skip("requires verl")
    run_python(f"for block in {blocks!r}: exec(block, {{'__name__': '__main__'}})", tmp_path)


def test_reward_examples_return_expected_values(tmp_path):
    (tmp_path / "examples.py").write_text("\n".join(find_code_blocks("docs/custom_rewards.md", "python")))
    code = """
        from types import SimpleNamespace

        import numpy as np

        from verl_urlvr import Group, Rollout
        from verl_urlvr.rewards.method import Method

        def build_method(name, **options):
            return Method(name, {"file": "examples.py", **options})

        def build_group(keys):
            fields = {"text": "", "token_ids": [0, 0], "statistics": {"entropy": np.array([1.0, 2.0])}}
            rollouts = [Rollout(index=index, key=key, **fields) for index, key in enumerate(keys)]
            return Group(id=keys, problem_id="problem", rollouts=rollouts)

        def score_group(method, keys):
            return method.score_groups([build_group(keys)], {}, method.build_context())

        method = build_method("history_vote", votes=8)
        score_group(method, "aaaa")
        result = score_group(method, "abbb")
        assert (result.scores, result.group_weights) == ([[1, 0, 0, 0]], {"abbb": 0.25})

        advantages = score_group(build_method("entropy_credit"), "ab").advantages["ab"]
        assert np.array_equal(advantages, [[0.5, 1], [-0.5, -1]])

        client = SimpleNamespace(
            batch_size=1,
            fetch_prompts=lambda count: ["aa", "ab"][:count],
            generate_groups=lambda prompts: list(map(build_group, prompts)),
        )
        groups = build_method("contested_vote").collector.reward.collect_fn(client, None, None)
        assert [group.id for group in groups] == ["ab"]

        method = build_method("majority_vote", advantage="positive", min_p=0.05)
        assert np.array_equal(method.transform.transform_advantages([np.array([-1, 1])], None), [[0, 1]])
        engine = SimpleNamespace(limits=SimpleNamespace(rollouts=2), generate_tokens=lambda ids, **kwargs: kwargs)
        assert [request["min_p"] for request in method.sampler.create_rollouts([1], engine)] == [0.05, 0.05]
    """
    run_python(textwrap.dedent(code), tmp_path)


def test_citation_has_package_version():
    version = tomllib.loads(read_page("pyproject.toml"))["project"]["version"]
    assert yaml.safe_load(read_page("CITATION.cff"))["version"] == version
