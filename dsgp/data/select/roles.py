"""Which columns are the inputs, the target and the rest. Only names are looked at here."""

from collections.abc import Collection, Mapping, Sequence

from dsgp.data.schema import ROLES, Role, Schema
from dsgp.data.select.opening import Data, column_names


def choose_roles(
    data: Data, names: Collection[str], usual: Mapping[Role, Sequence[str]], schema: Schema | None
) -> dict[Role, list[str]]:
    """The columns in each role: the caller's, else those the model had, else the `usual` ones.

    `names` are those of the data set. A column in a role is not an input, even in a call that
    does not use that role.
    """
    given = {role: column_names(data.value(role)) for role in ROLES}
    taken = dict.fromkeys(data.x or (), "an input")
    for role, chosen in given.items():
        for name in chosen:
            if name in taken:
                raise ValueError(f"{name!r} is {taken[name]}, so it cannot also be {role}")
            taken[name] = role
    free = set(names) - {*taken, *data.exclude, *_model_inputs(schema)}

    roles = {}
    for role in ROLES:
        trained = _model_names(schema, role, len(names))
        candidates = (list(c) for c in (trained, usual.get(role, ())) if c and free.issuperset(c))
        roles[role] = given[role] or next(candidates, [])
        free -= set(roles[role])
    return roles


def named_inputs(
    data: Data, names: Collection[str], positional: bool, schema: Schema | None
) -> list[str] | None:
    """The inputs that the caller or the model names. None leaves the choice to the format.

    A `positional` data set is one whose columns may have no names to match with a model's.
    """
    if data.x is not None:
        return [name for name in data.x if name not in data.exclude]
    if schema and schema.arrays and set(names).issuperset(schema.arrays):
        return list(schema.arrays)
    trained = _model_inputs(schema)
    return trained if trained and (not positional or set(names).issuperset(trained)) else None


def _model_names(schema: Schema | None, role: Role, width: int) -> list[str]:
    """The names that were in a role. Positions mean the same only in a table that is as wide."""
    names = [column.name for column in schema.columns_in(role) if column.name] if schema else []
    if schema and not schema.named and names and all(map(str.isdecimal, names)):
        return names if width == len(schema.columns) + len(schema.names) else []
    return names


def _model_inputs(schema: Schema | None) -> list[str]:
    return [column.name for column in schema.columns] if schema and schema.named else []
