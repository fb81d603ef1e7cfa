"""Compare short answers by their words. Every function takes the output of `normalization.strip_markup`."""

import re
import unicodedata

from verl_urlvr.answers.words import QUALIFIER_PATTERN

MAX_LENGTH = 400

# Answers that name different members of one group do not match, regardless of their numbers.
_ALTERNATIVES = [
    [re.compile(rf"\b(?:{member})\b", re.IGNORECASE) for member in group.split()]
    for group in (
        r"increas\w+|rises?|rose|gain\w*|profit|more decreas\w+|falls?|fell|los[st]|loses?|less|fewer",
        "north south east west northeast northwest southeast southwest",
        "left right",
        "clockwise counterclockwise|anticlockwise",
        "max|maximum min(?=[^a-z]*[=:])|minimum",
        "^yes ^no",
        "jan|january feb|february march april may(?=.?[0-9])|may$ june july aug|august sep|september oct|october "
        "nov|november dec|december",
        "monday tuesday wednesday thursday friday saturday sunday",
    )
]
_WORD = re.compile(r"(?<![\\a-z])[a-z]{3,}")
_LATIN_ACCENT = re.compile(r"(?<=[a-z])[\u0300-\u036f]+")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_DETAIL = re.compile(r"-?\d+|(?<=[a-z,] )[A-Z]\w*")
_ITEM_END = re.compile(r"[,;] |\band\b")
_STOP_WORD_TEXT = "an the all any every is are be must it for of only number numbers integer integers value values"
_STOP_WORDS = set(_STOP_WORD_TEXT.split())
_VERB = re.compile(r" (?:is|are|was|were|will|can|has|have|must|should|wins?|won|shows|gets) ")
_PAST_TENSE_VERB = re.compile(r" [a-z]{3,}ed ")
_HEDGE = re.compile(r"\b(?:not|no|never|cannot|neither|nor|or|and|if|unless|either|loses?|wrong|incorrect)\b|n't|[,;?]")
_QUALIFIER = re.compile(rf"\b(?:{QUALIFIER_PATTERN})\b")
_THERE_IS = r"(?:there (?:is|are|exists?) )?"
_VERDICTS = [
    (name, re.compile(pattern))
    for name, pattern in [
        ("yes", r"(?:yes|true)(?:[,.;:!] .*)?|(?:it is )?possible|(?:it |he |she |they )?(?:can|exists?)"),
        ("no", r"(?:no|false)(?:[,.;:!] .*)?"),
        (
            "none",
            r"none|dne|\\\{\\\}|(?:the )?empty set|(?:it is )?(?:impossible|not possible)|(?:\w+ )?cannot|"
            r"[a-z ]*(?:does|do) not exist|"
            rf"{_THERE_IS}no (?:such [a-z ]+|(?:real |integer )?(?:solution|root)s?(?: exists?)?)",
        ),
    ]
]


def has_contradiction(a: str, b: str) -> bool:
    """Return whether the words rule out a match: May 3 and June 3, or "Ann 1, Bob 2" and "Ann 2, Bob 1"."""
    if not (_WORD.search(a.lower()) and _WORD.search(b.lower())):
        return False
    for group in _ALTERNATIVES:
        a_members, b_members = ({member for member in group if member.search(text)} for text in (a, b))
        if a_members and b_members and not a_members & b_members:
            return True
    a_items, b_items = _map_words_to_numbers(a), _map_words_to_numbers(b)
    return any(
        b_items.get(word, numbers) != numbers and numbers in b_items.values() for word, numbers in a_items.items()
    )


def _map_words_to_numbers(text: str) -> dict[str, list[str]]:
    """Map each word that occurs in exactly one item of a list to the numbers of that item."""
    items = [(_WORD.findall(item), _NUMBER.findall(item)) for item in _ITEM_END.split(text.lower())]
    all_words = [word for words, _ in items for word in words]
    unique_words = {word for word in all_words if all_words.count(word) == 1} - _STOP_WORDS
    return {word: numbers for words, numbers in items for word in words if numbers and word in unique_words}


def _extract_content_words(text: str) -> list[str] | None:
    """Return the stemmed words of `text` without stop words, or None if `text` has anything but words."""
    if not re.fullmatch(r"[a-z -]+", text):
        return None
    all_words = re.split("[ -]+", text)
    words = [word for word in all_words if len(word) > 1 and word not in _STOP_WORDS]
    if {"integer", "integers"} & set(all_words) and not {"even", "odd"} & set(words):
        words.append("integer")
    if len(words) > 1 and {"even", "odd"} & set(words):
        words = [word for word in words if word not in ("positive", "natural")]
    # Short letter sequences are variables, and with two variables the word order is significant.
    if not any(len(word) > 2 for word in words) or len(set(re.findall(r"\b[b-z]\b", text))) > 1:
        return None
    return [word.removesuffix("s") if len(word) > 4 else word for word in words]


def has_verb(text: str) -> bool:
    """Return whether `text` is a sentence."""
    return bool(_VERB.search(text))


def _is_stated(sentence: str, phrase: list[str]) -> bool:
    """Return whether `phrase` is the subject of `sentence` ("Ann wins") or its predicate ("f is odd")."""
    verb = _VERB.search(sentence + " ") or _PAST_TENSE_VERB.search(sentence + " ")
    if verb and verb[0].strip() in ("is", "are") and _extract_content_words(sentence[verb.end() :]) == phrase:
        return not _HEDGE.search(sentence[: verb.start()])
    if _HEDGE.search(sentence):
        return False
    if not verb:  # For example, "the series diverges".
        has_subject = sentence.startswith(("the ", "it "))
        return has_subject and sentence.endswith("s") and _extract_content_words(sentence.split()[-1]) == phrase
    subject = sentence[: verb.start()]
    return (_extract_content_words(subject) or [])[: len(phrase)] == phrase and not _QUALIFIER.search(subject)


def _parse_verdict(text: str) -> str | None:
    return next((name for name, pattern in _VERDICTS if pattern.fullmatch(text)), None)


def is_matching_phrase(answer: str, label: str) -> bool:
    """Return whether two verbal answers are equivalent, or one is a sentence that states the other."""
    # A capital letter after a word is a name, not a variable to drop: player A differs from player B.
    answer, label = (re.sub(r"(?<=[a-z]{3} )([A-Z])\b", r"\1letter", text) for text in (answer, label))
    # Labels often omit the accents of Latin letters.
    a, b = (_LATIN_ACCENT.sub("", unicodedata.normalize("NFD", text.lower())) for text in (answer, label))
    verdicts = _parse_verdict(a), _parse_verdict(b)
    if all(verdicts):
        if verdicts[0] != verdicts[1]:
            return "yes" not in verdicts and "no" in (a, b)
        details = [set(_DETAIL.findall(text)) for text in (answer, label)]  # "Yes, 5" is not "Yes, 6".
        return not all(details) or details[0] == details[1]
    a_words, b_words = _extract_content_words(a), _extract_content_words(b)
    return bool((a_words and (a_words == b_words or _is_stated(b, a_words))) or (b_words and _is_stated(a, b_words)))
