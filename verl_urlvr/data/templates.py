"""Prompt templates."""

from verl_urlvr.errors import ConfigError

QUESTION_PLACEHOLDER = "{question}"

TEMPLATES = {
    "boxed": "{question}\n\nShow your working, then give the final answer in \\boxed{}.",
    "answer": '{question}\n\nShow your working, then end with a line that starts with "Answer:" and gives the result.',
    "countdown": "{question}\n\nShow your working, then end with the expression alone inside <answer></answer>.",
    "tagged": "{question}\n\nShow your working, then end with the answer alone inside <answer></answer>.",
    "choice": (
        "{question}\n\nShow your working, then give the letter of the correct option in \\boxed{}. "
        "If several are correct, give all their letters."
    ),
    "none": "{question}",
}


def check_template(template: str) -> None:
    """Raise ConfigError unless `template` is `auto`, a name in `TEMPLATES` or text with the question placeholder."""
    if template != "auto" and template not in TEMPLATES and QUESTION_PLACEHOLDER not in template:
        raise ConfigError(
            f"template={template!r} is not the name of a template and does not contain {QUESTION_PLACEHOLDER}. "
            f"Use one of auto, {', '.join(TEMPLATES)}, or text that contains {QUESTION_PLACEHOLDER}."
        )


def render_prompt(question: str, template: str, *, base: bool, default: str = "boxed") -> str:
    """Insert `question` into `template` by plain replacement, since mathematical text contains braces.

    Args:
        base: Whether the prompt is for a base model, with no chat template.
        default: The template that `auto` selects, unless the question has its own instruction.
    """
    if template == "auto":
        has_instruction = "\\boxed{}" in question or "<answer>" in question
        template = "none" if has_instruction else default
    text = TEMPLATES.get(template, template)
    if base and template in TEMPLATES and template != "none":
        text = format_base_prompt(text)
    return text.replace(QUESTION_PLACEHOLDER, question)


def format_base_prompt(text: str) -> str:
    """Frame `text` for a base model, which continues a document and would otherwise extend the question."""
    return f"Problem: {text}\n\nSolution:"


def format_integral_question(integrand: str) -> str:
    """Return the question that asks for an antiderivative of `integrand`."""
    return f"Find an antiderivative: $\\int \\left({integrand}\\right) \\, dx$."


def format_countdown_question(nums: list[int], target: int) -> str:
    """Return the question for a Countdown row that has only its numbers and target."""
    return (
        f"Write an arithmetic expression that equals {target} from the numbers {', '.join(map(str, nums))}. "
        "Use each number exactly once, and only +, -, *, / and parentheses."
    )
