"""A run mostly reads what its key's last run did. Asking for all of that at once saves it a few round trips."""

from fantail.index import Answer
from fantail.view import Reader


class ReadAhead:
    """A `Reader`. What it reads ahead is subscribed to, so a change to any of it wakes the key."""

    def __init__(self, reader: Reader, likely: list[str]) -> None:
        self._reader, self._likely = reader, likely
        self._ahead: dict[str, Answer] = {}

    async def __call__(self, terms: list[str], subscribe: bool) -> list[Answer]:
        if not subscribe:  # Nothing would make up for an old answer.
            return await self._reader(terms, False)
        asked = list(dict.fromkeys(term for term in terms + self._likely if term not in self._ahead))
        self._likely = []
        answers = dict(zip(asked, await self._reader(asked, True), strict=True)) if asked else {}
        found = [answers.pop(term) if term in answers else self._ahead.pop(term) for term in terms]
        self._ahead |= answers
        return found

    @property
    def unread(self) -> list[str]:
        return list(self._ahead)
