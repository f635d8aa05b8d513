"""Which columns `--stack` joins into which array field."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from packfmt.base.errors import UsageError
from packfmt.base.text import quoted, some_of

# What pandas calls the row numbers that it saves. As a feature they would give away a sorted label.
_ROW_NUMBERS = ("column_1", "Unnamed: 0", "index", "__index_level_0__")


def stacked_columns(
    path: str,
    stacks: Mapping[str, list[str] | None],
    columns: Sequence[str],
    numeric: Sequence[str],
    labels: Sequence[str | None],
) -> dict[str, list[str]]:
    """Members are names, globs or ranges such as a..f. With none, all `numeric` columns not yet taken."""
    chosen: dict[str, list[str]] = {}
    free = [column for column in numeric if column not in labels]
    for name, members in stacks.items():
        if members is None:
            chosen[name] = [column for column in free if column not in _ROW_NUMBERS]
        else:
            chosen[name] = [column for member in members for column in _expanded(member, columns)]
        for column in chosen[name]:
            if column not in free:
                cause = _why_not_free(column, numeric, labels)
                raise UsageError(f"{quoted(path)}: --stack {name} cannot take {column!r}. {cause}")
            free.remove(column)
        if not chosen[name]:
            raise UsageError(f"--stack {name} has no numeric column to take.")
    taken = {column for members in chosen.values() for column in members}
    for name in chosen:
        if name in columns and name not in taken:
            raise UsageError(f"--stack {name} has the name of another column. Choose another name.")
    return chosen


def _why_not_free(column: str, numeric: Sequence[str], labels: Sequence[str | None]) -> str:
    if column in labels:
        return "It is the label. Leave it out of --stack."
    if column in numeric:
        return "It is stacked already. Name each column once."
    flag = quoted(f"{column}=float")
    return f"Not all of its cells are numbers. Correct them, or leave it out. In a CSV file, --types {flag} finds one."


def _expanded(member: str, columns: Sequence[str]) -> Sequence[str]:
    first, _, last = member.partition("..")
    if member in columns:
        return [member]
    if first in columns and last in columns:
        found = columns[columns.index(first) : columns.index(last) + 1]
    else:
        found = [column for column in columns if fnmatchcase(column, member)]
    if not found:
        raise UsageError(f"--stack names {member!r}, which matches none of the columns {some_of(columns, 20)}.")
    return found
