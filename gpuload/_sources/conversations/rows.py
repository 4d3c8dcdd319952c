"""One row of any of the usual lists, as turns of text and attachments."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import msgspec

from gpuload._base.errors import BadData
from gpuload._sources.annotations.roles import SPAN_ROLES, role_of
from gpuload._sources.files.video_names import is_image_name, is_video_name

KINDS = "video", "image"

_MARKER = re.compile("<(video|image)>")
_ROLES = {"human": "user", "gpt": "assistant"} | {r: r for r in ("system", "user", "assistant")}
_UNREAD = "tools", "tool_calls", "reasoning_content", "audios", "audio", "chosen", "objects"
_WEIGHTS = "loss", "loss_scale", "weight"
_SPAN = "video_start", "video_end"

PositiveOrNone = Annotated[float, msgspec.Meta(gt=0)] | None


class Attachment(msgspec.Struct, frozen=True):
    """A video or an image, with the settings that qwen-vl-utils reads."""

    kind: str
    file: str | Annotated[list[str], msgspec.Meta(min_length=1)]  # or a video's frames
    video_start: float | None = None
    video_end: float | None = None
    fps: PositiveOrNone = None
    nframes: PositiveOrNone = None
    min_frames: PositiveOrNone = None
    max_frames: PositiveOrNone = None
    sample_fps: PositiveOrNone = None
    raw_fps: PositiveOrNone = None
    min_pixels: PositiveOrNone = None
    max_pixels: PositiveOrNone = None
    total_pixels: PositiveOrNone = None
    resized_height: PositiveOrNone = None
    resized_width: PositiveOrNone = None

    @property
    def first_file(self) -> str:
        return self.file if isinstance(self.file, str) else self.file[0]


class ChatTurn(NamedTuple):
    role: str
    parts: list[str | Attachment]
    is_trained: bool


def attachments_in(turns: list[ChatTurn]) -> list[Attachment]:
    return [part for turn in turns for part in turn.parts if isinstance(part, Attachment)]


def turns_of(row: Any) -> list[ChatTurn]:
    """Read a row. A value of None counts as absent, since Arrow gives all rows the same keys."""
    row = row if isinstance(row, dict) else {"messages": row}
    messages = row.get("messages") or row.get("conversations")
    if not (isinstance(messages, list) and messages and all(type(m) is dict for m in messages)):
        raise BadData("it needs 'messages' or 'conversations', with a list of turns")
    if unread := [key for each in (row, *messages) for key in _UNREAD if each.get(key)]:
        raise BadData(f"its {unread[0]!r} is not read; write it into the text, or leave it out")
    if row.get("system") and _role(messages[0]) != "system":
        messages = [{"role": "system", "content": row["system"]}, *messages]
    files = {kind: _files(row, kind) for kind in KINDS}
    contents = [m.get("value") if m.get("content") is None else m["content"] for m in messages]
    # Where typed parts name their own files, text is only text. So is what the assistant says.
    has_markers = any(files.values()) or not any(isinstance(each, list) for each in contents)
    roles = list(map(_role, messages))
    turns = [
        list(_parts(content, has_markers and role != "assistant"))
        for role, content in zip(roles, contents, strict=True)
    ]
    entries = [part for parts in turns for part in parts if isinstance(part, dict)]
    _fill(entries, files)
    for entry in entries:
        if entry["kind"] == "video":
            _settle_span(entry, row)
    if not entries:
        _refuse_unread_files(row)
    return [
        ChatTurn(
            role,
            [part if isinstance(part, str) else _attachment(part) for part in parts],
            role == "assistant" and _is_trained(message),
        )
        for role, parts, message in zip(roles, turns, messages, strict=True)
    ]


def _role(message: dict[str, Any]) -> str:
    given = message.get("role") or message.get("from")
    if (role := _ROLES.get(str(given).strip().lower())) is None:
        raise BadData(f"a turn's role must be one of {', '.join(_ROLES)}, not {given!r:.40}")
    return role


def _is_trained(message: dict[str, Any]) -> bool:
    weights = {key: message[key] for key in _WEIGHTS if message.get(key) is not None}
    for key, weight in weights.items():
        if weight not in (0, 1):
            raise BadData(f"a turn's {key!r} must be 0 or 1, or false or true, not {weight!r:.40}")
    return all(weights.values())


def _settle_span(entry: dict[str, Any], row: dict[str, Any]) -> None:
    """Give a video its row's span. One under other keys may as well be what a question asks for."""
    entry.update({key: row.get(key) for key in _SPAN if entry.get(key) is None})
    if any(entry[key] is not None for key in _SPAN):
        return
    for key, value in (*entry.items(), *row.items()):
        if value is not None and role_of(str(key)) in SPAN_ROLES:
            raise BadData(
                f"its {key!r} may give the video's span; give that in seconds as video_start and "
                "video_end, or add video_start=0 for the whole video"
            )


def _refuse_unread_files(row: dict[str, Any]) -> None:
    """Stop at a row that would be taken for text alone, though it names a video or an image."""
    for key, value in row.items():
        name = value[0] if isinstance(value, list) and value else value
        if key != "id" and isinstance(name, str) and (is_video_name(name) or is_image_name(name)):
            raise BadData(
                f"its {key!r} names a file that no turn shows; call it 'video' or 'image', and put "
                "a <video> or <image> in a turn, or leave it out"
            )


def _parts(content: Any, has_markers: bool) -> Iterator[str | dict[str, Any]]:
    """Give a turn's text, and a dict for each attachment. A marker's has no file yet."""
    if isinstance(content, str):
        for place, piece in enumerate(_MARKER.split(content) if has_markers else [content]):
            if piece:
                yield {"kind": piece, "file": None} if place % 2 else piece
        return
    if not isinstance(content, list):
        raise BadData(f"a turn must hold text or a list of parts, not {content!r:.60}")
    for part in content:
        part = part if isinstance(part, dict) else {"text": part}
        named = part.get("type") or next((kind for kind in KINDS if part.get(kind)), "text")
        if (kind := str(named).removesuffix("_url")) in KINDS:
            yield _entry(part, kind)
        elif kind == "text" and isinstance(part.get("text"), str):
            yield part["text"]
        else:
            raise BadData(f"a part must be text, an image or a video, not {part!r:.60}")


def _entry(given: Any, kind: str) -> dict[str, Any]:
    """Give the kind, the file and the settings of a path, a list of frames, or a dict."""
    entry = given if isinstance(given, dict) else {kind: given}
    if entry.get("bytes"):  # which JSON holds in Base64
        entry = entry | {kind: f"data:;base64,{entry['bytes']}"}
    file = next(filter(None, map(entry.get, (kind, f"{kind}_url", "url", "path"))), None)
    return entry | {
        "kind": kind,
        "file": _entry(file, kind)["file"] if type(file) is dict else file,
    }


def _files(row: dict[str, Any], kind: str) -> list[Any]:
    files = row.get(f"{kind}s") or row.get(kind) or []
    return files if isinstance(files, list) else [files]


def _fill(entries: list[dict[str, Any]], files: dict[str, list[Any]]) -> None:
    """Give the i-th marker of each kind the row's i-th file of that kind."""
    markers = [entry for entry in entries if entry["file"] is None]
    if not files["image"] and all(marker["kind"] == "image" for marker in markers):
        for marker in markers if files["video"] else ():  # LLaVA-Video writes <image> for a video.
            marker["kind"] = "video"
    for kind, listed in files.items():
        own = [marker for marker in markers if marker["kind"] == kind]
        if kind == "video" and len(own) == 1 and listed[1:] and all(map(_is_frame, listed)):
            listed = [listed]
        if len(own) != len(listed):
            raise BadData(
                f"it has {len(own)} <{kind}> markers and {len(listed)} {kind} files; give a file "
                "for each marker, or use typed parts, whose text holds no markers"
            )
        for marker, file in zip(own, listed, strict=True):
            given = _entry(file, kind).items()
            marker.update((key, value) for key, value in given if value is not None)


def _is_frame(file: Any) -> bool:
    return isinstance(file, str) and file.lower().endswith((".jpg", ".jpeg", ".png"))


def _attachment(entry: dict[str, Any]) -> Attachment:
    if entry["kind"] == "image" and isinstance(entry["file"], list):
        raise BadData("an image must be one file, and not a list")
    try:
        return msgspec.convert(entry, Attachment, strict=False)
    except msgspec.ValidationError as error:
        raise BadData(f"its {entry['kind']} is not described rightly: {error}") from None
