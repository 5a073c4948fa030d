"""Operations on Arrow columns and NumPy arrays that the libraries lack."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

type ArrowColumn = pa.Array | pa.ChunkedArray


def to_array(column: ArrowColumn) -> pa.Array:
    """The column as one contiguous array."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_numpy(column: ArrowColumn) -> np.ndarray:
    return np.asarray(column.to_numpy(zero_copy_only=False))


def flatten_lists(lists: ArrowColumn) -> tuple[np.ndarray, pa.Array]:
    """The offsets `[lists + 1]` and the concatenated elements."""
    lengths = to_numpy(pc.list_value_length(lists).fill_null(0))
    return compute_offsets(lengths), to_array(lists).flatten()


def build_list_array(offsets: np.ndarray, elements: pa.Array | np.ndarray) -> pa.ListArray:
    return pa.ListArray.from_arrays(offsets.astype(np.int32), elements)


def filter_list_elements(offsets: np.ndarray, elements: pa.Array, mask: np.ndarray) -> pa.ListArray:
    """The same lists with only the elements where `mask` is true."""
    return (
        build_list_array(offsets, elements)
        if mask.all()
        else build_list_array(compute_offsets(mask)[offsets], elements.filter(mask))
    )


def filter_rows(table: pa.Table, mask: np.ndarray) -> pa.Table:
    """`table.filter`, without the copy that it makes when `mask` is all true."""
    return table if mask.all() else table.filter(mask)


def dictionary_encode(column: ArrowColumn) -> tuple[np.ndarray, pa.Array]:
    """Each value's index in the dictionary of distinct values, and that dictionary."""
    encoded = to_array(column if pa.types.is_dictionary(column.type) else pc.dictionary_encode(column))
    return to_numpy(encoded.indices), encoded.dictionary


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def get_parent_indices(offsets: np.ndarray) -> np.ndarray:
    """For each element, the index of the list that contains it."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def mark_run_starts(*columns: np.ndarray) -> np.ndarray:
    """Mark the rows of sorted columns that differ from the row before."""
    is_start = np.ones(len(columns[0]), bool)
    is_start[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return is_start


def select_top_per_group(groups: np.ndarray, size: int, *order: np.ndarray) -> np.ndarray:
    """Indices of each group's first `size` rows by the `order` columns, sorted by group."""
    rows = np.lexsort((*order[::-1], groups))
    return rows[get_index_in_run(mark_run_starts(groups[rows])) < size]


def get_index_in_run(is_start: np.ndarray) -> np.ndarray:
    """0 for the first row of each run, 1 for the second, and so on."""
    indices = np.arange(len(is_start))
    return indices - np.maximum.accumulate(indices * is_start)


def mark_periods(firsts: np.ndarray, lasts: np.ndarray, length: int) -> np.ndarray:
    """Mark the indices below `length` that lie in any inclusive range from `firsts` to `lasts`."""
    indices = np.arange(length)
    return np.searchsorted(np.sort(firsts), indices, "right") > np.searchsorted(np.sort(lasts), indices)


def sum_by_keys(table: pa.Table, *keys: str) -> pa.Table:
    """Sum the other columns by `keys`. Pass integers, whose sum does not depend on the row order."""
    value_names = [name for name in table.column_names if name not in keys]
    sums = table.group_by(list(keys), use_threads=False).aggregate([(name, "sum") for name in value_names])
    return sums.rename_columns({f"{name}_sum": name for name in value_names})


def get_string_buffers(texts: ArrowColumn) -> tuple[np.ndarray, np.ndarray]:
    """The offsets `[strings + 1]` and the UTF-8 bytes. Null is treated as empty."""
    array = to_array(texts.fill_null("")).cast(pa.string())
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(array) + 1, 4 * array.offset) if len(array) else [0]
    return np.array(offsets, np.int32), np.frombuffer(data or b"", np.uint8)


def has_disallowed_bytes(texts: ArrowColumn, allowed: bytes) -> np.ndarray:
    """Mark the strings that contain a byte not in `allowed`."""
    offsets, data = get_string_buffers(texts)
    is_disallowed = ~np.isin(np.arange(256), list(allowed))
    mask = np.zeros(len(texts), bool)
    byte_indices = offsets[0] + np.flatnonzero(is_disallowed[data[offsets[0] : offsets[-1]]])
    mask[np.searchsorted(offsets, byte_indices, side="right") - 1] = True
    return mask


def build_period_mask(firsts: np.ndarray, lasts: np.ndarray, interval_count: int) -> np.ndarray:
    """Return a `[rows, intervals]` mask of the periods, inclusive of `lasts`."""
    return (firsts[:, None] <= np.arange(interval_count)) & (np.arange(interval_count) <= lasts[:, None])


def compute_max_window_sum(values: np.ndarray, length: int) -> np.ndarray:
    """Return each row's maximum sum over `length` consecutive columns of the non-negative `values`."""
    sums = np.pad(np.cumsum(values, axis=1), ((0, 0), (length, 0)))
    return (sums[:, length:] - sums[:, :-length]).max(axis=1, initial=0)
