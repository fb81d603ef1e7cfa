"""Convert between verl's data rows and prompts. A row's label never enters its prompt."""

import dataclasses
import pickle
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from verl.utils import tensordict_utils
from verl.utils.dataset.rl_dataset import collate_fn

from verl_urlvr.plugin.rollout.records import row_to_prompt
from verl_urlvr.rewards import Prompt
from verl_urlvr.rewards.client import GENERATED_SOURCE
from verl_urlvr.rewards.method import Method
from verl_urlvr.utils import atomic_write

_PENDING_ROWS_FILE = "urlvr_pending_rows.pickle"
_NO_LABEL = {"style": "rule", "ground_truth": None}
_UNLABELLED_FIELDS = {"data_source": GENERATED_SOURCE, "reward_model": _NO_LABEL, "extra_info": {}}


class PromptSource(Sequence[Prompt]):
    """The training data as a lazy sequence of prompts. It remembers the row of each problem that it has returned."""

    def __init__(self, trainer: Any, method: Method) -> None:
        self._trainer, self._method = trainer, method
        self._indexes: dict[str, int] = {}
        self._fetched_rows: dict[str, Mapping[str, Any]] = {}
        self._pending_rows: list[Mapping[str, Any]] = []

    def __len__(self) -> int:
        return len(self._trainer.train_dataset)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(indexes := range(len(self))[index], range):
            return [self[each] for each in indexes]
        prompt = row_to_prompt(self._trainer.train_dataset[indexes], self._method)
        self._indexes[prompt.problem_id] = indexes
        return prompt

    def fetch_prompts(self, count: int) -> list[Prompt]:
        """Return the next prompts of verl's data loader, which yields whole batches."""
        while len(self._pending_rows) < count:
            batch = self._trainer._fetch_one_gen_batch()
            columns = {name: tensordict_utils.get(batch, name) for name in batch.keys()}  # noqa: SIM118
            self._pending_rows += [{name: columns[name][row] for name in columns} for row in range(len(batch))]
        rows, self._pending_rows = self._pending_rows[:count], self._pending_rows[count:]
        prompts = [dataclasses.replace(row_to_prompt(row, self._method), group_id=row["uid"]) for row in rows]
        self._fetched_rows.update(zip((prompt.problem_id for prompt in prompts), rows, strict=True))
        return prompts

    def save_pending_rows(self, directory: Path) -> None:
        """Save the rows that `fetch_prompts` has not returned yet, which verl's checkpoint counts as consumed."""
        atomic_write.write_file(directory / _PENDING_ROWS_FILE, pickle.dumps(self._pending_rows))

    def load_pending_rows(self, directory: Path) -> None:
        """Restore the rows of `save_pending_rows`, if the checkpoint in `directory` has any."""
        if (path := directory / _PENDING_ROWS_FILE).exists():
            self._pending_rows = pickle.loads(path.read_bytes())

    def build_batch(self, prompts: Sequence[Prompt]) -> Any:
        """Return verl's batch for `prompts`, with the label and the columns of each one's problem in the data."""
        # Every row of a batch needs the same fields, so a generated prompt borrows those of the data's first row.
        generated_row = {**self._trainer.train_dataset[0], **_UNLABELLED_FIELDS}
        rows = []
        for prompt in prompts:
            row = self._fetched_rows.get(prompt.problem_id, generated_row)
            if row is generated_row and prompt.problem_id in self._indexes:
                row = self._trainer.train_dataset[self._indexes[prompt.problem_id]]
            extra_info = {**(row.get("extra_info") or {}), **prompt.columns, "question": prompt.question or None}
            fields = {"raw_prompt": list(prompt.messages), "extra_info": extra_info}
            rows.append({**_UNLABELLED_FIELDS, **row, **fields, "uid": prompt.group_id or str(uuid.uuid4())})
        batch = tensordict_utils.get_tensordict(collate_fn(rows))
        tensordict_utils.assign_non_tensor_data(batch, "global_steps", self._trainer.global_steps)
        return batch
