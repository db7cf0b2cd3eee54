"""Minibatches of the train rows, built once and drawn without replacement."""

import math

import torch

from sonn_tune.trainer.samples import Sample

_BATCH_SIZES = {400_000: 1024, 8000: 512, 0: 256}  # Batch size by minimum row count.
# With fewer batches in an epoch, several permutations of the rows are divided into batches.
_MIN_BATCH_COUNT = 16


class Minibatches:
    """An endless sequence of batches of `size` of the shuffled `rows`."""

    def __init__(self, rows: Sample, generator: torch.Generator) -> None:
        self.size = min(
            len(rows), next(size for count, size in _BATCH_SIZES.items() if len(rows) >= count)
        )
        self.count_per_epoch = len(rows) / self.size
        self._generator, self._pending_indices = generator, list[int]()
        epoch_count = math.ceil(_MIN_BATCH_COUNT / self.count_per_epoch)
        if epoch_count > 1:
            permutations = [self._draw_permutation(len(rows)) for _ in range(epoch_count)]
            rows = rows[torch.cat(permutations)]
        self._rows, self._batches = rows, dict[int, Sample]()

    def draw_batch(self) -> Sample:
        if not self._pending_indices:
            batch_count = math.ceil(len(self._rows) / self.size)
            self._pending_indices = self._draw_permutation(batch_count).tolist()
        if (index := self._pending_indices.pop()) not in self._batches:
            start = min(index * self.size, len(self._rows) - self.size)
            self._batches[index] = self._rows[start : start + self.size]
        return self._batches[index]

    def _draw_permutation(self, count: int) -> torch.Tensor:
        return torch.randperm(count, generator=self._generator, device=self._generator.device)
