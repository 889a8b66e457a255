"""Loads a pickle that holds only lists, dictionaries, texts and numbers, and refuses any other.

Unpickling runs whatever class or function a file names. So every instruction is checked before the
first is carried out. A regular expression does that, since pickletools is far slower.
"""

import io
import pickle
import pickletools
import re
from typing import NoReturn

_NAMES_CODE = (
    *(pickle.GLOBAL, pickle.STACK_GLOBAL, pickle.INST, pickle.EXT1, pickle.EXT2, pickle.EXT4),
    *(pickle.PERSID, pickle.BINPERSID),
)
_RUNS_CODE = (
    "names a class or a function, so loading it could run code; "
    "a PyTorch memory snapshot holds only data"
)
_LENGTH_BYTES = 4  # of a BINUNICODE


def _any_of(*instructions: bytes) -> bytes:
    return b"[%s]" % re.escape(b"".join(instructions))


def _counted(most: int) -> bytes:
    """A byte, and as many bytes as it says."""
    return b"(?:%s)" % b"|".join(b"\\x%02x.{%d}" % (count, count) for count in range(most + 1))


# A new frame can begin after any value, even within a tuple.
_FRAME = pickle.FRAME + rb"....\x00{4}"
_VALUE = b"|".join(
    [
        pickle.BININT1 + b".",
        pickle.BININT2 + b"..",
        pickle.BININT + b".{4}",
        pickle.LONG1 + _counted(16),
        pickle.BINFLOAT + b".{8}",
        _any_of(pickle.NONE, pickle.NEWTRUE, pickle.NEWFALSE),
    ]
)
_NUMBER = b"(?:(?:%s)(?:%s)?)" % (_VALUE, _FRAME)
_HARMLESS = re.compile(
    b"(?:%s)*+"
    % b"|".join(
        [
            _any_of(pickle.BINGET, pickle.BINPUT, pickle.PROTO) + b".",
            pickle.LONG_BINGET + b".{4}",
            # Tuples hold only numbers, since hashing nested ones can take for ever.
            b"%s{3}%s|%s{2}%s|%s%s?"
            % (_NUMBER, pickle.TUPLE3, _NUMBER, pickle.TUPLE2, _NUMBER, pickle.TUPLE1),
            rb"\(%s*+%s" % (_NUMBER, pickle.TUPLE),
            _any_of(
                *(pickle.MARK, pickle.MEMOIZE, pickle.EMPTY_TUPLE),
                *(pickle.EMPTY_LIST, pickle.APPEND, pickle.APPENDS),
                *(pickle.EMPTY_DICT, pickle.SETITEM, pickle.SETITEMS),
            ),
            pickle.SHORT_BINUNICODE + _counted(255),
            # The unpickler makes a table as long as this number, so it stays under 2**26.
            pickle.LONG_BINPUT + rb"...[\x00-\x03]",
            _FRAME,
        ]
    ),
    re.DOTALL,
)


class NotPlainError(Exception):
    """A pickle that is not loaded. The message goes after the file's name."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        """A wrong frame length could make the unpickler see other instructions than the check."""
        raise NotPlainError(_RUNS_CODE)


def load(data: bytes) -> object:
    _check(data)
    try:
        return _Unpickler(io.BytesIO(data)).load()
    except (
        pickle.UnpicklingError,
        EOFError,
        ValueError,
        TypeError,
        AttributeError,
        LookupError,
    ) as error:
        raise NotPlainError(f"is a damaged pickle ({error})") from None


def _check(data: bytes) -> None:
    at = 0
    while True:
        harmless = _HARMLESS.match(data, at)
        at = harmless.end() if harmless else at
        instruction = data[at : at + 1]
        if instruction != pickle.BINUNICODE:
            break
        at += 1 + _LENGTH_BYTES + int.from_bytes(data[at + 1 : at + 1 + _LENGTH_BYTES], "little")
    if instruction == pickle.STOP:
        return
    if instruction in _NAMES_CODE:
        raise NotPlainError(_RUNS_CODE)
    try:
        description, _, _ = next(pickletools.genops(data[at:]))
    except ValueError:
        raise NotPlainError("is a pickle that is cut short or damaged; copy it again") from None
    raise NotPlainError(f"is a pickle with {description.name}, which no memory snapshot has")
