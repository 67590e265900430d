"""What came of one call, before any judgement."""

from typing import NamedTuple

from opconform.reference.call import Arrays


class Returned(NamedTuple):
    arrays: Arrays
    dtypes: dict[str, str]
    modified: tuple[str, ...] = ()  # the inputs that the call changed


class Raised(NamedTuple):
    types: tuple[str, ...]  # the exception's class, then its bases
    message: str


Outcome = Returned | Raised
