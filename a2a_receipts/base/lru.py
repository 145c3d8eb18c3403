"""A map bounded in entries and bytes."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Lru(Generic[K, V]):
    def __init__(self, entries: int, size: float = float("inf")) -> None:
        self._max_entries = entries
        self._max_size = size
        self._size = 0
        self._items: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._items)

    def get(self, key: K) -> V | None:
        if (item := self._items.get(key)) is None:
            return None
        self._items.move_to_end(key)
        return item[0]

    def peek(self, key: K) -> V | None:
        """Does not count as a use."""
        return self._items.get(key, (None, 0))[0]

    def values(self) -> Iterator[V]:
        """Least recently used first."""
        return (value for value, _ in self._items.values())

    def put(self, key: K, value: V, size: int = 0) -> list[V]:
        """Gives what no longer fits. A value larger than the whole map is not kept, and pushes out no other key."""
        self.pop(key)
        if size > self._max_size:
            return [value]
        self._items[key], evicted = (value, size), []
        self._size += size
        while len(self._items) > self._max_entries or self._size > self._max_size:
            oldest, its_size = self._items.popitem(last=False)[1]
            self._size -= its_size
            evicted.append(oldest)
        return evicted

    def take_all(self) -> list[V]:
        items, self._items, self._size = self._items, OrderedDict(), 0
        return [value for value, _ in list(items.values())]

    def has_room(self, size: int) -> bool:
        return len(self._items) < self._max_entries and self._size + size <= self._max_size

    def oldest(self) -> tuple[K, V] | None:
        return next(((key, value) for key, (value, _) in self._items.items()), None)

    def pop(self, key: K) -> V | None:
        value, size = self._items.pop(key, (None, 0))
        self._size -= size
        return value
