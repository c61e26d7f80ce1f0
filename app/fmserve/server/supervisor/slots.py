"""Which of the shared counters counts what."""

from collections.abc import Collection, Hashable
from typing import Generic, TypeVar

Label = TypeVar("Label", bound=Hashable)


class Slots(Generic[Label]):
    """A label keeps its slot, and so its count, until all slots are taken and it has been out of use the longest."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._slots: dict[Label, int] = {}  # The last to be used comes last.

    def assign(self, labels: Collection[Label]) -> dict[Label, int]:
        """These are all the labels in use, and no more than there are slots."""
        assigned = {label: self._slots.pop(label) for label in labels if label in self._slots}
        for label in labels:
            if label not in assigned:
                taken = len(self._slots) + len(assigned)
                assigned[label] = taken if taken < self._count else self._slots.pop(next(iter(self._slots)))
        self._slots |= assigned
        return assigned
