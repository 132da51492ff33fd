"""Counts the top-level containers in compact MDC, `<1,4,0,-6,5222,2>[7,,(5:hello),{10,20}]`."""

import functools
import re

from mefpub.formats.limits import MAX_NESTING, MAX_TOKEN_BYTES
from mefpub.formats.window import Window

_HEADER = rb"<(?:-?[0-9]{0,20},){5}-?[0-9]{0,20}>\["
_LONGEST_HEADER = 140
_LENGTH = re.compile(rb"\(([0-9]{1,20}):")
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
    while _next_container(window):
        _skip_container(window)
        events += 1
    return events


def _next_container(window: Window) -> bool:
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


def _skip_container(window: Window) -> None:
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
            _skip_string(window)
        elif window.data[window.start] == ord("<"):
            _enter(window)
            awaited.append(_CONTAINER)
        else:
            raise window.damage(f"a stray {chr(window.data[window.start])!r} is in the CMDC")
        if len(awaited) > MAX_NESTING:
            raise window.damage(f"the CMDC nests deeper than the limit of {MAX_NESTING:,}")


def _skip_string(window: Window) -> None:
    """Step over `(n:...)`, where n counts either the bytes as written or an escape as one byte."""
    prefix = _LENGTH.match(window.peek(22))
    if not prefix:
        raise window.damage("a CMDC string must begin with its length, as in (5:hello)")
    length = int(prefix[1])
    if length > MAX_TOKEN_BYTES // 2 - 32:
        raise window.damage(f"a CMDC string is longer than the limit of {MAX_TOKEN_BYTES // 2 - 32:,} bytes")
    written = prefix.end() + length
    text = window.peek(written + 1)
    ends = [written]
    if b"\\" in text:
        # One byte more than the longest reading shows what follows it.
        text = window.peek(written + length + 2)
        ends.insert(0, _unescaped_end(text, prefix.end(), length))
    fitting = [end for end in ends if text[end : end + 1] == b")"]
    if not fitting:
        raise window.damage(f"a CMDC string does not have the {length:,} bytes that it declares")
    window.start += next((end for end in fitting if text[end + 1 : end + 2] in b",]}"), fitting[0]) + 1


def _unescaped_end(text: bytes, start: int, length: int) -> int:
    end = start + length
    while (escape := text.find(b"\\", start, end)) >= 0:
        start, end = escape + 2, end + 1
    return end
