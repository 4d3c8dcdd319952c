"""MessagePack with NumPy arrays in it, as msgpack-numpy and old tensorpack write them."""

from typing import Any

import msgspec

from gpuload._base.errors import BadData
from gpuload._formats.plain import values as plain


def load_msgpack(data: bytes) -> Any:
    plain.check_record_size(len(data))
    try:
        value = msgspec.msgpack.decode(data)
        plain.check_plain(value)
        return _with_arrays(value)
    except RecursionError:
        raise plain.too_deep() from None
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError) as error:
        raise BadData(f"it is neither a pickle nor whole msgpack ({error!s:.100})") from None


def _with_arrays(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_arrays(item) for item in value]
    if not isinstance(value, dict):
        return value
    if b"nd" not in value:
        return {key: _with_arrays(item) for key, item in value.items()}
    code = value.get(b"type")
    code = code.decode("latin-1") if isinstance(code, bytes) else str(code)
    shape = value.get(b"shape") if value[b"nd"] else ()
    array = plain.array_from(value.get(b"data"), plain.plain_dtype(code), shape)
    return array if value[b"nd"] else array[()]
