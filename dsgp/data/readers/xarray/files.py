"""Opens NetCDF files and the zarr stores that xarray wrote, and joins several into one grid."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import xarray

from dsgp.compat import close_files
from dsgp.data.options import Options
from dsgp.data.readers.xarray.cf import DECODING, Conventions, standardised
from dsgp.data.readers.xarray.handle import DatasetHandle
from dsgp.data.readers.xarray.variables import Variables
from dsgp.data.storage.location import Location
from dsgp.data.units import ratio


def open_netcdf(locations: Sequence[Location], label: str, options: Options) -> Variables:
    opener = partial(_open_netcdf, locations, label)
    return Variables(DatasetHandle(locations[0], opener, locations), label, options)


def open_store(ref: Any, path: str, options: Options) -> Variables:
    """The group at `path` in the zarr store of a `StoreRef`."""
    handle = DatasetHandle(ref.location, partial(_open_store, ref, path))
    return Variables(handle, str(ref.location / path), options)


def join_stores(parts: Sequence[Any], label: str, options: Options) -> Variables:
    """The results of several calls of `open_store`, as one grid."""
    opener = partial(_open_stores, [part.handle.opener for part in parts], label)
    return Variables(DatasetHandle(parts[0].handle.location, opener), label, options)


def combined(datasets: Sequence[Any], label: str) -> Any:
    """Data sets that are pieces of one grid, put together by their coordinates."""
    parts = [standardised(dataset) for dataset in datasets]
    _check_alike(parts, label)
    try:
        return xarray.combine_by_coords(
            parts,
            join="exact",
            data_vars="minimal",
            coords="minimal",
            compat="no_conflicts",
            combine_attrs="override",
        )
    except ValueError as error:
        raise ValueError(f"the parts of {label} do not make up one grid: {error}") from None


def _check_alike(parts: Sequence[Any], label: str) -> None:
    """Refuse parts whose numbers are in different units or calendars, which joining would hide."""
    seen: dict[tuple[str, str], str] = {}
    for part in parts:
        for name, variable in part.variables.items():
            facts = Conventions(variable).facts
            for fact in ("unit", "calendar"):
                if not (own := facts.get(fact)):
                    continue
                first = seen.setdefault((name, fact), own)
                if own != first and not (fact == "unit" and ratio(own, first) == 1):
                    raise ValueError(
                        f"the {fact} of {name!r} is {first!r} in one part of {label} "
                        f"and {own!r} in another: convert them to one {fact} first"
                    )


def _opening(to_join: bool) -> dict[str, Any]:
    """xarray's arguments. Joining needs Dask and indexes, which a lone data set does without."""
    return {"chunks": {} if to_join else None, "create_default_indexes": to_join, **DECODING}


def _open_netcdf(locations: Sequence[Location], label: str) -> Any:
    parts: list[Any] = []

    def close() -> None:
        for part in parts:
            close_files(part)

    with ExitStack() as on_failure:
        on_failure.callback(close)
        for place in locations:
            file: Any = place.url if place.local else place.open()
            try:
                parts.append(xarray.open_dataset(file, cache=False, **_opening(len(locations) > 1)))
            except ValueError as error:
                raise ValueError(f"cannot read {place} as NetCDF: {error}") from None
        dataset = combined(parts, label) if parts[1:] else parts[0]
        on_failure.pop_all()
    if parts[1:]:
        dataset.set_close(close)
    return dataset


def _open_store(ref: Any, path: str, to_join: bool = False) -> Any:
    settings = {"group": path or None, "consolidated": ref.location.on_web, **_opening(to_join)}
    dataset = xarray.open_zarr(ref.store, **settings)
    return dataset[sorted(dataset.variables)]


def _open_stores(openers: Sequence[Callable[..., Any]], label: str) -> Any:
    return combined([opener(to_join=True) for opener in openers], label)
