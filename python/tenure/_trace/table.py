"""Reads a delimited text file, however an editor or a spreadsheet has saved it."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

from tenure._trace.packed import GZIP_MAGIC, BombError, unpacked

# Far above any real row, and low enough that a file of another kind is refused at once.
_LONGEST_LINE = 1 << 16
_MOST_TITLE_LINES = 1000
_MOST_TITLE_CHARACTERS = 1 << 18
# A spreadsheet may save all its 1,048,576 rows, however few are in use.
_MOST_SKIPPED_IN_A_ROW = 1_500_000

SAVE_AS_TEXT = "save the log as CSV in UTF-8, plain or gzip"

_SEPARATORS = ",;\t| "
# These begin like a comment, but stand in a row of data: #N/A, #REF!, #####.
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|#+)")
# Between fields that spaces separate, RMM's one value of two words must stay whole.
_SPACE_IN_PHRASE = re.compile(r"(?<=allocate) (?=failure)", re.IGNORECASE)
# Starting only where a run of padding starts keeps the search linear.
_HEADING_EXTRAS = re.compile(r"^#\s*|(?<![\s_])[\s_]*+[(\[]?bytes[)\]]?$")


class LineError(ValueError):
    """A fault in a file, and the line that it is on."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line = line


def bare(cell: str) -> str:
    """The cell in lower case, without the padding and stray quotes around it."""
    return cell.strip().strip("\ufeff'\"").strip().lower()


class Table:
    """The rows below the first line that names all the required columns.

    `other_names` gives a column's second heading, which counts where the first is missing.
    """

    def __init__(
        self, file: io.BufferedReader, required: Sequence[str], other_names: Mapping[str, str]
    ) -> None:
        self.cut_line = 0  # the last line, if it stops short and was left out
        self._line = 0
        self._line_is_open = False  # it has no line break, so it is the last
        self._last_column = ""
        self._other_names = other_names
        self._lines = self._read_lines(file)
        self.separator, self._headings = self._find_header(required)
        self.columns = self._columns_under(self._headings)

    def rows(self, names: Sequence[str]) -> Iterator[tuple[int, tuple[str, ...]]]:
        """Yields each row's line number and its cells in two or more named columns."""
        for name in names:
            if self.columns.count(name) > 1:
                raise LineError(self._line, f"the header has two {name.title()} columns")
        positions = [self.columns.index(name) for name in names]
        pick = itemgetter(*positions)
        width, narrowest = len(self.columns), max(positions) + 1
        first = positions[0]
        first_name = self._headings[first]
        line = last_row = self._line
        lines = self._lines
        if self.separator == " ":
            lines = (_SPACE_IN_PHRASE.sub("_", text) for text in lines)
        try:
            for row in csv.reader(lines, delimiter=self.separator, skipinitialspace=True):
                line += 1
                if line != self._line:
                    raise LineError(line, "a quote is not closed on this line")
                if line - last_row > _MOST_SKIPPED_IN_A_ROW + 1:
                    cause = f"over {_MOST_SKIPPED_IN_A_ROW:,} lines without data follow this one"
                    raise LineError(last_row, cause)
                if len(row) != width or not row[first].strip() or row[0].startswith("#"):
                    if _is_blank_or_comment(row):
                        continue
                    if len(row) < narrowest and self._line_is_open:
                        self.cut_line = line
                        return
                    if len(row) < narrowest or any(map(bare, row[width:])):
                        raise LineError(line, f"expected {width} fields, but found {len(row)}")
                # Files that were joined repeat their header.
                if first_name in row[first].lower() and _column_names(row) == self._headings:
                    continue
                last_row = line
                if self._line_is_open:
                    self._last_column = self.columns[min(len(row), width) - 1]
                yield line, pick(row)
        except csv.Error as error:
            raise LineError(line + 1, f"a quote is not closed ({error})") from None

    def open_column(self) -> str:
        """If the file ends within the row that was just yielded, the column in which it does."""
        return self._last_column

    def _columns_under(self, headings: list[str]) -> list[str]:
        meant = {other: name for name, other in self._other_names.items() if name not in headings}
        return [meant.get(heading, heading) for heading in headings]

    def _find_header(self, required: Sequence[str]) -> tuple[str, list[str]]:
        nearest_line, fewest_missing = 1, list(required)
        characters = 0
        for text in self._lines:
            for separator in _SEPARATORS:
                row = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
                headings = _column_names(row)
                columns = self._columns_under(headings)
                missing = [name for name in required if name not in columns]
                # A title may name the columns too, but in a sentence.
                if not missing and not (separator == " " and re.search("[,;:]", text)):
                    return separator, headings
                if missing and len(missing) < len(fewest_missing):
                    nearest_line, fewest_missing = self._line, missing
            characters += len(text)
            if self._line >= _MOST_TITLE_LINES or characters > _MOST_TITLE_CHARACTERS:
                break
        if self._line == 0:
            raise LineError(1, "the file is empty")
        names = ", ".join(name.title() for name in fewest_missing)
        if len(fewest_missing) == len(required):
            expected = f"a row that names the columns {names}, in UTF-8 or UTF-16"
            raise LineError(1, f"no header; expected {expected}")
        raise LineError(nearest_line, f"the header has no column named {names}")

    def _read_lines(self, file: io.BufferedReader) -> Iterator[str]:
        try:
            source = unpacked(file) if file.peek(2).startswith(GZIP_MAGIC) else file
            # The json module's rule for UTF-8 and UTF-16 suits any text that begins in ASCII.
            encoding = json.detect_encoding(source.peek(4))
            # Titles come in any code page. In a cell that matters, a replaced byte is refused.
            with io.TextIOWrapper(source, encoding, errors="replace") as text:
                while line := text.readline(_LONGEST_LINE):
                    self._line += 1
                    if "\0" in line:
                        raise LineError(self._line, f"binary data; {SAVE_AS_TEXT}")
                    if len(line) == _LONGEST_LINE:
                        raise LineError(self._line, f"longer than {_LONGEST_LINE - 1} characters")
                    self._line_is_open = not line.endswith("\n")
                    yield line
        except BombError as error:
            raise LineError(self._line + 1, str(error)) from None
        except EOFError:
            raise LineError(self._line + 1, "the gzip file is cut short; copy it again") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise LineError(self._line + 1, f"the gzip file is damaged ({error})") from None


def _column_names(row: list[str]) -> list[str]:
    names = [_HEADING_EXTRAS.sub("", bare(cell)) for cell in row]
    while names and not names[-1]:
        names.pop()
    return names


def _is_blank_or_comment(row: list[str]) -> bool:
    return not any(map(bare, row)) or (
        row[0].startswith("#") and not _SPREADSHEET_ERROR.fullmatch(row[0])
    )
