"""Converts NumPy and pandas values to plain Python values, without importing either library."""

import sys
from datetime import datetime, timedelta
from typing import Any

from scenebook.template import limits

_LIBRARIES = ("numpy", "pandas")


def to_python(value: Any) -> Any:
    """Return a NumPy or pandas value as a plain Python one, and any other value unchanged.

    Only the outer level is converted, not a list's items. A Series becomes a dict if it has labels,
    as a table's row does, and a list if its index is numbers.
    """
    kind = type(value)
    if not hasattr(kind, "__array__"):
        return _pandas_scalar(value) if kind.__module__.startswith(_LIBRARIES) else value
    if not hasattr(kind, "tolist"):  # a DataFrame, which could be rows or columns
        return value
    if is_series(value) and value.index.dtype.kind not in "iu" and value.index.is_unique:
        return dict(zip(value.index, _items(value), strict=True))
    numpy = sys.modules.get("numpy")
    if numpy is None or not kind.__module__.startswith(_LIBRARIES):
        return value.tolist()
    if isinstance(value, numpy.generic):
        return _numpy_scalar(value)
    if value.ndim:
        return _items(value)
    return None if value[()] is value else to_python(value[()])  # a masked cell gives itself


def is_series(value: object) -> bool:
    """Return whether a value is a pandas Series."""
    return isinstance(value, getattr(sys.modules.get("pandas"), "Series", ()))


def _items(array: Any) -> list[Any]:
    """Return an array's items as a list, without changing the precision of any."""
    if array.size > limits.RENDERED_BYTES // 2:  # a broadcast array takes no memory yet
        raise limits.TooLargeError
    # tolist() writes a time as a count of nanoseconds, and 0.1 of 32 bits as 0.10000000149.
    exact = array.dtype.kind in "biuU" or array.dtype == "float64"
    return list(array.tolist() if exact else getattr(array, "array", array))


def _numpy_scalar(value: Any) -> Any:
    """Return a NumPy scalar as a Python value: a record as a dict, a time to the microsecond."""
    kind = value.dtype.kind
    if kind == "f":
        return float(str(value))
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    plain = value.item()
    if kind in "Mm" and isinstance(plain, int):  # finer than Python's microseconds, or months
        if str(value.dtype).endswith(("[ns]", "[ps]", "[fs]", "[as]")):
            plain = value.astype(f"{kind}8[us]").item()
        return value if isinstance(plain, int) else plain
    return plain


def _pandas_scalar(value: Any) -> Any:
    """Return None for NA and NaT, and Python's own type for a Timestamp or Timedelta."""
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return value
    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, datetime):
        return value.to_pydatetime(warn=False)  # type: ignore[attr-defined]
    if isinstance(value, timedelta):
        return value.to_pytimedelta()  # type: ignore[attr-defined]
    return value
