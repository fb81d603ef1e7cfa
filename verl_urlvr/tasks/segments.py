"""Generate tasks that hide a sentence, for `next_segment` (RLPT)."""

import random
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

MASK = "[MISSING SENTENCE]"

NEXT_PROMPT = """The text between the tags breaks off. Predict its next sentence.

<text>{question}</text>

Work out where the text is going, then end with that one sentence inside <answer></answer>."""

MIDDLE_PROMPT = f"""One sentence of the text between the tags has been replaced by {MASK}. Restore it.

<text>{{question}}</text>

Work out what joins the two sides, then end with that one sentence inside <answer></answer>."""

# The reference has several sentences, because one predicted sentence may cover two sentences of the text.
REFERENCE_SENTENCES, REFERENCE_CHARS = 3, 1000
_MIN_SENTENCE_BYTES, _MAX_SENTENCE_CHARS = 20, 500
_SENTENCE_END = re.compile(r"""[.!?]["'”’)\]]*\s+(?![a-z\s])|[。！？][”」]?\s*|\n\s*\n\s*""")
_ABBREVIATION = re.compile(r"(?:\b(?:[A-Z]|Mrs?|Ms|Dr|Prof|St|Fig|Eq|No|vs|cf|al|e\.g|i\.e)|(?m:^)\d+)\Z")


def find_sentence_starts(text: str) -> list[int]:
    """Return the offset of each sentence, as delimited by punctuation and blank lines.

    The period of an initial, an abbreviation or a list number does not end a sentence.
    """
    starts = [0]
    for end in _SENTENCE_END.finditer(text):
        offset = end.start()
        if end.end() < len(text) and not (
            text[offset] == "." and _ABBREVIATION.search(text, max(0, offset - 4), offset)
        ):
            starts.append(end.end())
    return starts


class SentenceTaskGenerator:
    """Generates next-sentence tasks, and middle-sentence tasks with probability `middle_share`."""

    def __init__(self, middle_share: float) -> None:
        self.middle_share = middle_share
        self.counts: Counter[str] = Counter()

    def generate_tasks(self, passage: str, count: int, rng: random.Random) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Yield up to `count` tasks, each as its prompt template, its visible text and the reward's columns."""
        starts = [*find_sentence_starts(passage), len(passage)]
        sentence_count = len(starts) - 1
        # The passage may end inside its last sentence.
        indices = list(range(1, sentence_count if _SENTENCE_END.search(passage[-4:] + " ") else sentence_count - 1))
        rng.shuffle(indices)
        for index in indices:
            start, end = starts[index], starts[index + 1]
            sentence, is_middle = passage[start:end].rstrip(), rng.random() < self.middle_share
            # The minimum is in bytes, because a Chinese sentence has few characters.
            has_valid_length = len(sentence.encode()) >= _MIN_SENTENCE_BYTES and len(sentence) <= _MAX_SENTENCE_CHARS
            if not has_valid_length or sentence in passage[:start]:  # A repeated sentence could be copied.
                continue
            reference = passage[start : starts[min(index + REFERENCE_SENTENCES, sentence_count)]].rstrip()
            if not is_middle:
                prompt, question = NEXT_PROMPT, passage[:start].rstrip()
            elif index + 2 <= sentence_count:
                after = passage[start + len(sentence) : starts[index + 2]].rstrip()
                prompt, question = MIDDLE_PROMPT, passage[:start] + MASK + after
            else:
                continue
            self.counts["middle sentences" if is_middle else "next sentences"] += 1
            yield prompt, question, {"continuation": reference[:REFERENCE_CHARS]}
            if not (count := count - 1):
                return
