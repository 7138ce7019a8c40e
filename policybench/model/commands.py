"""A user's command, as it is stored and shown: without its secrets, and fit to be copied."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence

MASK = "<secret>"
_SECRET_NAME = re.compile(
    r"(token|secret|pass(word|wd|phrase)|credentials?|api_?key|authorization|cookie|signature)$"
    r"|(^|_)(key|auth|pass|pat|sig|dsn)$|_pwd$|token_\d+$|(api_?key|access_key|secret|password)s$"
    r"|(^|_)(secret|password|api_?keys?|(hf|api|auth|access)_token)_(?!file|path|dir)"
)
# Language models have tokens of another kind.
_HARMLESS_NAME = re.compile(r"(^|_)(eos|bos|pad|unk|sep|mask|max|min|per|stop|first|next)_token$")
_VALUE = r"""(?P<value>"[^"]+"|'[^']+'|[^\s"';&|]+)"""
_NAME = r"(?<![\w-])(?P<name>-{0,2}[A-Za-z_][\w-]*)"
_SCHEME = r"(?:(?i:bearer|basic|token) +)?"
_LIKE_A_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\w[\w-]{7,}")  # a server may take several
# Each is a lookahead, as one setting can stand inside another's value.
_SETTINGS = [
    re.compile(rf"""(?={_NAME}["']?(?:=|: *){_SCHEME}{_VALUE})"""),
    re.compile(rf"(?=(?<!\S)(?P<name>--?[A-Za-z][\w.-]*) +(?!--){_VALUE})"),
]
_BY_FORM = [
    re.compile(r"://[^\s/:@]*:(?P<value>[^\s/]+)@"),
    re.compile(r"://(?P<value>[^\s/:@]{20,})@"),
    re.compile(r"(?<!\S)(?:-u|--user)[ =][^\s:]+:(?P<value>(?!\d+\b)\S+)"),
    re.compile(
        r"\b(?P<value>(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|nvapi-|AKIA|eyJ)"
        r"(?=[\w-]*[A-Z0-9]{2})(?![a-z]+_)[\w.-]{16,})"
    ),
]
_SHORTEST_SECRET = 8  # of a variable's value, for it to be looked for by itself


def masked_command(words: Sequence[str]) -> tuple[str, ...]:
    masked = []
    flag = ""
    for before, word in zip(["", *words], words, strict=False):
        flag = before if before.startswith("-") else flag
        is_another_key = re.fullmatch(r"--api[_-]?keys?", flag) and _LIKE_A_KEY.fullmatch(word)
        setting = re.fullmatch(r"([\w-]+)=.+", word, re.DOTALL)
        is_flag = re.fullmatch(r"--?[\w.-]+", before)
        is_script = re.fullmatch(r"-\w{0,3}c", before)
        if is_another_key or (is_flag and _is_secret(before) and not word.startswith("--")):
            masked.append(MASK)
        elif setting and _is_secret(setting[1]) and not is_script:
            masked.append(f"{setting[1]}={MASK}")
        elif before in ("-u", "--user"):
            masked.append(masked_text(f"{before} {word}").partition(" ")[2])
        else:
            masked.append(masked_text(word))
    return tuple(masked)


def masked_text(text: str) -> str:
    """Such as a shell's command line."""
    settings = (each for pattern in _SETTINGS for each in pattern.finditer(text))
    found = [each for each in settings if _is_secret(each["name"])]
    found += [each for pattern in _BY_FORM for each in pattern.finditer(text)]
    pieces = []
    reached = 0
    for start, end in sorted(each.span("value") for each in found):
        is_quoted = text[start] in "\"'" and text[start] == text[end - 1]
        if start >= reached:
            pieces += [text[reached : start + is_quoted], MASK]
        reached = max(reached, end - is_quoted)
    return "".join([*pieces, text[reached:]])


def without_known_secrets(text: str, command: Sequence[str] = ()) -> str:
    """Without the values of secret variables, or what is masked in `command`, under any name."""
    secrets = [value for name, value in os.environ.items() if _is_secret(name)]
    for word, masked in zip(command, masked_command(command), strict=True):
        around = "(.*)".join(map(re.escape, masked.split(MASK)))
        if MASK in masked and (found := re.fullmatch(around, word, re.DOTALL)):
            secrets += found.groups()
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return text


def shell_line(words: Iterable[str]) -> str:
    return " ".join(map(_quoted, words))


def command_to_copy(words: Sequence[str]) -> str:
    line = shell_line(words)
    if MASK not in line:
        return line
    named = re.findall(rf"([\w-]+)[\s\"':=]+(?:(?i:bearer|basic|token) )?{MASK}", " ".join(words))
    which = f" ({', '.join(dict.fromkeys(named))})" if named else ""
    return f"# Put back the real value of each {MASK}{which}.\n{line}"


def _is_secret(name: str) -> bool:
    spelling = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name.lstrip("-")).lower()
    return bool(_SECRET_NAME.search(spelling)) and not _HARMLESS_NAME.search(spelling)


def _quoted(word: str) -> str:
    """A terminal would not copy a tab or another control character as it is."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = os.fsencode(word).decode("latin-1").encode("unicode_escape").decode()
    return "$'" + escaped.replace("'", r"\'") + "'"
