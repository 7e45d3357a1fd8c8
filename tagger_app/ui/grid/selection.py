"""The selection state of a list of photos."""

from contextlib import suppress
from itertools import compress

# Up to this many selected photos, a linear search for each is faster than testing every id against a set.
MAX_LINEAR_SEARCH_COUNT = 4


class Selection:
    """Which of `photo_ids` are selected, and where the keyboard cursor is.

    `mask` has one byte per photo, 1 if it is selected, so that selecting a million photos is instant.
    The length and truth value of a selection refer to its selected photos.
    """

    def __init__(self, photo_ids: list[int]) -> None:
        self.photo_ids = photo_ids
        self.mask = bytearray(len(photo_ids))
        self.current_index = -1  # the keyboard cursor; -1 if there is none
        self._anchor_index = -1  # where a Shift range starts

    def __len__(self) -> int:
        return self.mask.count(1)

    def __bool__(self) -> bool:
        return 1 in self.mask

    def get_selected_ids(self) -> list[int]:
        """Return the ids of the selected photos in list order."""
        if not self:
            return []
        start, stop = self.mask.find(1), self.mask.rfind(1) + 1
        return list(compress(self.photo_ids[start:stop], self.mask[start:stop]))

    def find_index(self, photo_id: int) -> int:
        """Return the index of `photo_id` in the list, or -1 if it is absent."""
        with suppress(ValueError):
            return self.photo_ids.index(photo_id)
        return -1

    def set_all_selected(self, is_selected: bool) -> None:
        self.mask = bytearray([is_selected]) * len(self.photo_ids)

    def select_index(self, index: int, *, extend: bool = False, keep_selection: bool = False) -> None:
        """Apply a click on the photo at `index`, and move the cursor there.

        With `extend` (Shift) it selects the range from the previous click. With `keep_selection` (Ctrl) the
        other photos stay selected, and a click without `extend` toggles the photo.
        """
        if not keep_selection:
            self.set_all_selected(False)
        if extend and self._anchor_index >= 0:
            first, last = sorted((self._anchor_index, index))
            self.mask[first : last + 1] = b"\1" * (last + 1 - first)
        else:
            self.mask[index] ^= 1
            self._anchor_index = index
        self.current_index = index

    def remap_to(self, photo_ids: list[int]) -> Selection:
        """Return a selection over `photo_ids` with the same selected photos and cursor, where present."""
        remapped = Selection(photo_ids)
        if self.current_index >= 0:
            remapped.current_index = remapped.find_index(self.photo_ids[self.current_index])
            remapped._anchor_index = remapped.current_index
        selected_ids = self.get_selected_ids()
        if len(selected_ids) > MAX_LINEAR_SEARCH_COUNT:
            is_selected = set(selected_ids).__contains__  # `map` calls it without a Python frame per photo
            remapped.mask = bytearray(map(is_selected, photo_ids))
        else:
            for index in map(remapped.find_index, selected_ids):
                if index >= 0:
                    remapped.mask[index] = 1
        return remapped
