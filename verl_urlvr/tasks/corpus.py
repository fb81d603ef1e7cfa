"""Convert unlabelled text to a prepared file of tasks, one passage at a time."""

import itertools
import os
import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from verl_urlvr.data import Problem, get_chat_template, problem_id, text
from verl_urlvr.data.chat import check_style, load_tokenizer
from verl_urlvr.data.files import PathLike
from verl_urlvr.data.parquet import check_output_path, write_stream
from verl_urlvr.data.templates import QUESTION_PLACEHOLDER
from verl_urlvr.errors import ConfigError, DataError, suggest_name
from verl_urlvr.tasks.segments import SentenceTaskGenerator
from verl_urlvr.tasks.tokens import NEXT_TOKEN_PROMPT, THOUGHT_PROMPT, TokenTaskGenerator

TASKS = ("next_token", "next_segment", "information_gain")
_PASSAGE_CHARS = range(100, 1_000_001)


@dataclass(frozen=True, kw_only=True)
class CorpusOptions:
    """The options of `prepare_corpus`. Each field is a flag of `urlvr prepare`, described in docs/corpus.md."""

    task: str
    model: str | None = None
    text_column: str | None = None
    split: str | None = None
    seed: int = 0
    template: str = "auto"
    style: str = "auto"
    passage_chars: int = 2000
    per_passage: int = 1
    max_tasks: int | None = None
    min_entropy: float | None = None
    entropy_model: str | None = None
    middle_share: float | None = None

    def __post_init__(self) -> None:
        check_style(self.style)
        is_segment = self.task == "next_segment"
        has_placeholder = self.template == "auto" or QUESTION_PLACEHOLDER in self.template
        checks = [
            (self.task not in TASKS, f"--task {self.task} is unknown. {suggest_name(self.task, TASKS)}"),
            (not is_segment and not self.model, f"--task {self.task} needs the policy's tokenizer. Set --model."),
            (not has_placeholder, f"--template has no {QUESTION_PLACEHOLDER} for the text. Add it, or omit the flag."),
            (self.passage_chars not in _PASSAGE_CHARS, "--passage-chars must be from 100 to 1,000,000."),
            (self.per_passage < 1, "--per-passage must be at least 1."),
            (self.max_tasks is not None and self.max_tasks < 1, "--max-tasks must be at least 1."),
            (not 0 <= (self.min_entropy or 0) < 2.77, "--min-entropy must be from 0 to below ln 16 = 2.77 nats."),
            (not 0 <= (self.middle_share or 0) <= 1, "--middle-share must be from 0 to 1."),
            (is_segment and self.min_entropy is not None, "--min-entropy does not apply to next_segment. Omit it."),
            (self.entropy_model and not self.entropy_threshold, "--entropy-model has no effect without --min-entropy."),
            (not is_segment and self.middle_share is not None, "--middle-share applies only to next_segment. Omit it."),
        ]
        for is_invalid, message in checks:
            if is_invalid:
                raise ConfigError(message)

    @property
    def entropy_threshold(self) -> float:
        """The effective `min_entropy`. By default RPT filters positions by entropy, and RLP does not."""
        return (0.5 if self.task == "next_token" else 0.0) if self.min_entropy is None else self.min_entropy


def prepare_corpus(source: PathLike, output_path: PathLike, options: CorpusOptions) -> list[str]:
    """Write the tasks from the text in `source` to `output_path`, in verl's parquet format.

    Returns:
        The lines of a report.

    Raises:
        DataError: `source` cannot be read, or yields no task.
    """
    path = check_output_path(output_path, source)
    documents = text.read_documents(source, column=options.text_column, split=options.split)
    # Open the source before loading a model, so that an invalid name fails immediately.
    documents = itertools.chain([next(documents, [])], documents)
    generator, counts = _build_task_generator(options), Counter[str]()
    is_base_style = options.style == "base" or bool(options.model and get_chat_template(options.model, options.style))
    separator = build_separator(options.model)
    source_name = Path(os.fspath(source)).name.partition(".")[0]

    def generate_problems() -> Iterator[Problem]:
        rng = random.Random(options.seed)
        for document in documents:
            counts["documents"] += 1
            for passage in text.split_passages(document, options.passage_chars, separator):
                counts.update(passages=1, characters=len(passage))
                for prompt, question, columns in generator.generate_tasks(passage, options.per_passage, rng):
                    if options.template != "auto":
                        prompt = options.template
                    elif is_base_style:  # Without this suffix, a base model would continue the instructions.
                        prompt += "\n\nReasoning:"
                    counts["tasks"] += 1
                    messages = [{"role": "user", "content": prompt.replace(QUESTION_PLACEHOLDER, question)}]
                    extra = {**columns, "ability": options.task}
                    yield Problem(problem_id(question), question, messages, None, source_name, extra)
        if not counts["tasks"]:
            hint = "Decrease --min-entropy" if generator.counts["positions below --min-entropy"] else "Use longer texts"
            raise DataError(f"{source} gives no {options.task} task in {counts['characters']:,} characters. {hint}.")

    digest = write_stream(itertools.islice(generate_problems(), options.max_tasks), path)
    task_count = counts.pop("tasks")
    return [
        f"Read {os.fspath(source)}",
        *(f"  {counter_name}: {count:,}" for counter_name, count in (counts + generator.counts).items()),
        f"Wrote {task_count:,} {options.task} tasks to {path}",
        f"  content hash: {digest[:16]}",
    ]


def build_separator(model: str | None) -> re.Pattern[str]:
    """Return the pattern of special tokens, which separate documents in a corpus and would be markup in a prompt."""
    special_tokens = load_tokenizer(model).all_special_tokens if model else []
    return re.compile("|".join([r"<\|\w{1,40}\|>", *map(re.escape, special_tokens)]))


def _build_task_generator(options: CorpusOptions) -> SentenceTaskGenerator | TokenTaskGenerator:
    if options.task == "next_segment":
        return SentenceTaskGenerator(0.5 if options.middle_share is None else options.middle_share)
    prompt = NEXT_TOKEN_PROMPT if options.task == "next_token" else THOUGHT_PROMPT
    return TokenTaskGenerator(str(options.model), prompt, options.entropy_threshold, options.entropy_model)
