"""Options for reading a source and formatting its prompts."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from verl_urlvr.data.chat import check_style
from verl_urlvr.data.columns import is_label_column
from verl_urlvr.data.templates import check_template
from verl_urlvr.errors import ConfigError

NO_COLUMN = "none"
LABEL_FORMATS = ("auto", "index0", "index1", "text", "any", "all")


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """Configure how a source is read.

    Each field except `held_out` and `chat_template_kwargs` is a command-line flag, which docs/data.md describes.

    Raises:
        ConfigError: A value is invalid, or one of `keep_columns` is named like a label.
    """

    question_column: str | None = None
    answer_column: str | None = None
    options_columns: tuple[str, ...] = ()
    context_columns: tuple[str, ...] = ()
    label_format: str = "auto"
    keep_columns: tuple[str, ...] = ()
    split: str | None = None
    subset: int | None = None
    seed: int = 0
    template: str = "auto"
    style: str = "auto"
    model: str | None = None
    max_prompt_tokens: int | None = None
    keep_duplicates: bool = False
    held_out: bool = False
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        check_template(self.template)
        check_style(self.style)
        if self.label_format not in LABEL_FORMATS:
            raise ConfigError(f"label_format={self.label_format!r} is unknown. Use one of {', '.join(LABEL_FORMATS)}.")
        for name in ("subset", "max_prompt_tokens"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < 1):
                raise ConfigError(f"{name}={value!r} must be a positive integer. Omit it for no limit.")
        if label_columns := [name for name in self.keep_columns if is_label_column(name)]:
            raise ConfigError(
                f"keep_columns={label_columns[0]!r} is named like a label, which rewards must not see. "
                "Rename the column if it contains no labels."
            )
        if self.max_prompt_tokens is not None and self.model is None:
            raise ConfigError("max_prompt_tokens requires a tokenizer. Name the model with --model.")

    def get_validation_options(self) -> "DataOptions":
        """Return the options for a validation source: the same prompt format, no subset, and its test split if any.

        Its columns often differ from those of the training data, so the default names apply where a named column is
        missing. Its labels are read even when those of the training data are not.
        """
        answer_column = None if self.answer_column == NO_COLUMN else self.answer_column
        return replace(self, answer_column=answer_column, split=None, subset=None, held_out=True)
