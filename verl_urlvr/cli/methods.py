"""`urlvr methods`."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pydantic import BaseModel


def list_methods(
    options: Annotated[bool, typer.Option("--options", help="List the options under urlvr.* instead.")] = False,
) -> None:
    """List the rewards and presets."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    for title, rows in _describe_options() if options else _describe_methods():
        table = Table(title=title, title_justify="left", title_style="bold", show_header=False, box=None)
        table.add_column(no_wrap=True, style="cyan")
        table.add_column()
        for row in rows:
            table.add_row(*map(Text, row))
        Console().print(table, "")


Sections = list[tuple[str, list[tuple[str, str]]]]


def _describe_methods() -> Sections:
    from verl_urlvr import presets
    from verl_urlvr.rewards import registry

    families: dict[str, list[tuple[str, str]]] = {"Certainty": [], "Ensemble": [], "External": [], "Controls": []}
    for reward in registry.get_rewards().values():
        families.setdefault(reward.family, []).append((reward.name, reward.summary))
    families["Controls"].append((registry.MIXTURE, "A weighted sum of other rewards, each logged."))
    families["Presets"] = [(name, presets.get_summary(name)) for name in presets.list_names()]
    return [(family, rows) for family, rows in families.items() if rows]


def _describe_options() -> Sections:
    from verl_urlvr.rewards import registry
    from verl_urlvr.rewards.extensions import ADVANTAGE_TRANSFORMS, SAMPLERS
    from verl_urlvr.rewards.run_options import RunOptions

    titles: dict[type[BaseModel], list[str]] = {RunOptions: ["Every reward"]}
    for reward in registry.get_rewards().values():
        titles.setdefault(reward.options, []).append(reward.name)
    titles.update({sampler_class: ["Every reward"] for sampler_class in SAMPLERS})
    titles.update({options_class: [f"urlvr.advantage={name}"] for name, options_class in ADVANTAGE_TRANSFORMS.items()})
    sections = [(", ".join(names), _describe_fields(options_class, "urlvr")) for options_class, names in titles.items()]
    return [(title, rows) for title, rows in sections if rows]


def _describe_fields(options_class: "type[BaseModel]", prefix: str) -> list[tuple[str, str]]:
    options_class.model_rebuild()
    rows = []
    for name, field in options_class.model_fields.items():
        if isinstance(field.annotation, type) and hasattr(field.annotation, "model_fields"):
            rows += _describe_fields(field.annotation, f"{prefix}.{name}")
        else:
            has_default = not (field.is_required() or field.default_factory or field.default is None)
            default = f" Default: {field.default}." if has_default else ""
            rows.append((f"{prefix}.{name}", " ".join((field.description or "").split()) + default))
    return rows
