"""Similarity of questions. Both measures cover millions of pairs, so neither compares each pair in full."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

_ORDERS, _SMOOTHING = (1, 2, 3, 4), 0.1


def _enumerate_occurrences(items: Iterable[Hashable]) -> frozenset[tuple[Hashable, int]]:
    """Return a multiset as a set, so that the size of an intersection is a clipped count."""
    return frozenset((item, index) for item, count in Counter(items).items() for index in range(count))


def compute_bleu_matrix(texts: Sequence[str]) -> np.ndarray:
    """Return the sentence BLEU of each text (row) against each other (column), with NLTK's smoothing method 1."""
    from scipy import sparse

    words = [text.split() for text in texts]
    lengths = np.array([len(text) for text in words], float)
    log_bleu = np.minimum(0, 1 - lengths[None, :] / np.maximum(lengths[:, None], 1))
    for order in _ORDERS:
        grams = [_enumerate_occurrences(zip(*(text[i:] for i in range(order)), strict=False)) for text in words]
        columns: dict[Hashable, int] = {}
        indices = [columns.setdefault(gram, len(columns)) for text_grams in grams for gram in text_grams]
        sizes = np.array([len(text_grams) for text_grams in grams])
        table = sparse.csr_array((np.ones(len(indices)), indices, [0, *sizes.cumsum()]), (len(texts), len(columns) + 1))
        shared = (table @ table.T).toarray()
        log_bleu += np.log(np.maximum(shared, _SMOOTHING) / np.maximum(sizes, 1)[:, None]) / len(_ORDERS)
        if order == 1:
            log_bleu[shared == 0] = -np.inf
    return np.exp(log_bleu)


def compute_cluster_sizes(texts: Sequence[str], max_distance: float) -> list[int]:
    """Return the size of each text's cluster, under average linkage on 1 - BLEU below `max_distance`."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    if len(texts) < 2:
        return [1] * len(texts)
    # BLEU is not symmetric. Sorted, a pair has the same direction in any order of the batch.
    sorted_texts = sorted(texts)
    distances = 1 - compute_bleu_matrix(sorted_texts)
    # Smoothing gives a text of under four words a nonzero distance to itself.
    text_ids = np.unique(np.array(sorted_texts, object), return_inverse=True)[1]
    distances[text_ids[:, None] == text_ids[None, :]] = 0
    tree = linkage(squareform(distances, checks=False), "average")
    clusters = fcluster(tree, np.nextafter(max_distance, 0), "distance")
    sizes = dict(zip(sorted_texts, np.bincount(clusters)[clusters].tolist(), strict=True))
    return [sizes[text] for text in texts]


class NoveltyFilter:
    """A set of texts. Another is new if its ROUGE-L F-measure with each is at most `max_similarity`."""

    def __init__(self, texts: Iterable[str], max_similarity: float) -> None:
        from rouge_score.rouge_scorer import RougeScorer
        from rouge_score.tokenizers import DefaultTokenizer

        self._tokenizer = DefaultTokenizer()
        self._scorer = RougeScorer(["rougeL"], tokenizer=self._tokenizer)
        self._max_similarity = max_similarity
        self._words_by_text: dict[str, frozenset[Hashable]] = {}
        for text in texts:
            self.add_text(text)

    def add_text(self, text: str) -> None:
        self._words_by_text[text] = _enumerate_occurrences(self._tokenizer.tokenize(text))

    def remove_text(self, text: str) -> None:
        del self._words_by_text[text]

    def is_new(self, text: str) -> bool:
        new_words = _enumerate_occurrences(self._tokenizer.tokenize(text))
        # A common subsequence is no longer than the words in common, which rules out nearly every pair cheaply.
        candidates = (
            other
            for other, words in self._words_by_text.items()
            if 2 * len(new_words & words) > self._max_similarity * (len(new_words) + len(words))
        )
        return text not in self._words_by_text and all(
            self._scorer.score(other, text)["rougeL"].fmeasure <= self._max_similarity + 1e-9 for other in candidates
        )
