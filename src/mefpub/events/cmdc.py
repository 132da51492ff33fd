"""Counts the top-level containers in compact MDC, `<1,4,0,-6,5222,2>[7,,(5:hello),{10,20}]`."""

import functools
import re

from mefpub.events.window import Window
from mefpub.formats.limits import MAX_NESTING, MAX_TOKEN_BYTES

_HEADER = rb"<(?:-?[0-9]{0,20},){5}-?[0-9]{0,20}>\["
_LONGEST_HEADER = 140
_LENGTH = re.compile(rb"\((?:([0-9]{1,20}):|\))")
_NEXT_STRING = re.compile(rb"[,{[]" + _LENGTH.pattern)
_BINARY_ESCAPE = re.compile(rb"\\(?:\\|[0-9A-Fa-f]{2})")
_ANY_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_SPACE = re.compile(rb"\s*+")
_CONTAINER, _LIST = ord("]"), ord("}")


def looks_like_cmdc(head: bytes) -> bool:
    return re.match(rb"\s*<-?[0-9]*,", head) is not None


@functools.cache
def _step() -> re.Pattern[bytes]:
    """Runs over plain values, short strings and flat lists, up to the next bracket that matters."""

    def lengths(tens: int) -> bytes:
        return b"|".join(rb"%d:[^\\]{%d}" % (ones, tens * 10 + ones) for ones in range(10))

    two_digits = b"|".join(rb"%d(?:%b)" % (tens, lengths(tens)) for tens in range(1, 10))
    plain = rb"[^][<>{}()]*+"
    string = rb"\((?:%b|%b)\)" % (lengths(0), two_digits)
    return re.compile(
        rb"%b(?:(?:%b|\{%b\})%b)*+(?:(%b)|([]}])|(\{))?" % (plain, string, plain, plain, _HEADER)
    )


def count_containers(window: Window) -> int:
    events = 0
    while next_container(window):
        skip_container(window)
        events += 1
    return events


def next_container(window: Window) -> bool:
    """Step into the next top-level container. False at the end of the content."""
    while True:
        space = _SPACE.match(window.data, window.start, window.end)
        assert space
        window.start = space.end()
        if window.start < window.end:
            break
        if not window.more():
            return False
    _enter(window)
    return True


def _enter(window: Window) -> None:
    header = re.match(_HEADER, window.peek(_LONGEST_HEADER))
    if not header:
        raise window.damage("a CMDC container must begin <version,fields,depth,key,schema,extension>[")
    window.start += header.end()


def skip_container(window: Window) -> None:
    step = _step().match
    awaited = [_CONTAINER]
    while awaited:
        match = step(window.data, window.start, window.end)
        assert match
        window.start = match.end()
        if match.lastindex == 2:
            if awaited.pop() != window.data[window.start - 1]:
                raise window.damage("the CMDC brackets do not pair up")
            continue
        if match.lastindex:
            awaited.append(_CONTAINER if match.lastindex == 1 else _LIST)
        elif window.start == window.end:
            if not window.more():
                raise window.damage("the CMDC ends inside a container")
        elif window.data[window.start] == ord("("):
            skip_string(window)
        elif window.data[window.start] == ord("<"):
            _enter(window)
            awaited.append(_CONTAINER)
        else:
            raise window.damage(f"a stray {chr(window.data[window.start])!r} is in the CMDC")
        if len(awaited) > MAX_NESTING:
            raise window.damage(f"the CMDC nests deeper than the limit of {MAX_NESTING:,}")


def skip_string(window: Window) -> None:
    """Step over `(n:...)`, or over `()`, which is empty."""
    prefix = _LENGTH.match(window.peek(22))
    if not prefix:
        raise window.damage("a CMDC string must begin with its length, as in (5:hello)")
    if prefix[1] is None:
        window.start += prefix.end()
        return
    start, length = prefix.end(), int(prefix[1])
    if length > MAX_TOKEN_BYTES // 2 - 32:
        raise window.damage(f"a CMDC string is longer than the limit of {MAX_TOKEN_BYTES // 2 - 32:,} bytes")
    end: int | None = start + length
    text = window.peek(start + length + 1)
    if b"\\" in text:
        # One byte more than the longest reading shows what follows it.
        text = window.peek(min(start + 3 * length + 2, MAX_TOKEN_BYTES))
        end = _likeliest_end(text, start, length)
    if end is None or not text.startswith(b")", end):
        raise window.damage(f"a CMDC string does not have the {length:,} bytes that it declares")
    window.start += end + 1


def _likeliest_end(text: bytes, start: int, length: int) -> int | None:
    """Where a string with a backslash ends. The vendor's codec escapes binary fields, but not text."""
    binary, escaped = (_end(escape, text, start, length) for escape in (_BINARY_ESCAPE, _ANY_ESCAPE))
    ends = [end for end in (max(binary, escaped), escaped, start + length) if text.startswith(b")", end)]
    ends = [end for end in ends if text[end + 1 : end + 2] in b",]}"] or ends
    # Plain text that is read as binary can end at the bracket of a later string.
    if len(ends) > 1 and ends[0] > escaped and _NEXT_STRING.search(text, ends[1], ends[0] + 1):
        return ends[1]
    return next(iter(ends), None)


def _end(escape: re.Pattern[bytes], text: bytes, start: int, length: int) -> int:
    """The end of `length` bytes, of which each escape is one."""
    end = start + length
    for match in escape.finditer(text, start):
        if match.start() >= end:
            break
        end += len(match[0]) - 1
    return end
