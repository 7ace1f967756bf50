"""Finds probable credentials in model settings, metadata and imported texts.

Everyone who may read prompts can read those, in every version. So importers leave a credential
behind, and writers refuse it.
"""

import re
from typing import Any

from scenebook.errors import TemplateError
from scenebook.prompts.content import IGNORE_KEY, Content, ignored_rules

# Listed under `check_ignore` in a scene's metadata, it says that what was found is no credential.
RULE = "credential"

_FIELDS = ("model", "meta")
_PROVIDERS = (
    "openai|anthropic|claude|azure|aws|google|gemini|cohere|mistral|groq|deepseek|openrouter"
    "|together|hf|huggingface|langfuse"
)
# These are matched against a key in lower case, without separators, after its parent's and a dot.
_SECRET_KEY = re.compile(
    r"(?:secret|password|passwd|passphrase|authorization|credentials?|connectionstring|cookie"
    rf"|(?:api|access|secret|private|subscription|account|auth|master|{_PROVIDERS})key"
    rf"|(?:access|auth|api|bearer|ad|session|refresh|github|gitlab|bot|{_PROVIDERS})token|\.token"
    rf"|(?:connection|configuration|auth|authentication|credentials?|api|{_PROVIDERS})\.key)$"
)
# `output_key` and `eos_token` are no secrets, so under other such names the value decides.
_DOUBTFUL_KEY = re.compile(r"(?:key|token)$")
_RANDOM = re.compile(r"(?=.*[A-Za-z])(?=.*\d)[\w.+/=-]*[A-Za-z0-9]{20}[\w.+/=-]*")
_KNOWN_FORM = re.compile(
    r"(?:sk-(?=[\w-]*\d)[\w-]{20,}|(?:hf|gh[pousr]|gsk)_[A-Za-z0-9]{30,}|AKIA[A-Z0-9]{16}"
    r"|AIza[\w-]{35}|xox[abp]-[\w-]{20,}|Bearer [\w.~+/=-]{20,}|eyJ[\w-]+\.eyJ[\w-]+\.[\w-]+)\Z"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY"
)
# Says where the credential is, such as ${env:NAME} or OPENAI_API_KEY, and does not hold it.
_REFERENCE = re.compile(
    r"(?:Bearer )?(?:\$\{(?:(?i:env):)?\w+\}|\$[A-Z_]+|\{\{[^{}]+\}\}|<[^<>]+>|os\.environ/\w+)"
    r"|[A-Z]+(?:_[A-Z]+)+"
)
_URL = re.compile(r"[A-Za-z][\w+.-]*://\S+")
_URL_USER = re.compile(r"(?<=://)[^/\s]*@")
_SIGNED = ("key", "code", "sig", "signature", "xamzsignature")
_LONGEST = 10_000
_MOST_WORDS_IN_A_SECRET = 4
_TOKEN = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY|[\w.~+/-]{16,}")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:(?![{<$]|(?i:pass\w*)@)[^/\s@]+@")


class CredentialError(TemplateError):
    """New content holds a credential."""


def without_credentials(content: Content) -> tuple[Content, list[str]]:
    """Return the content less the credentials in its settings, and the dotted path of each."""
    found: list[str] = []
    fields = {name: content.value(name) or {} for name in _FIELDS}
    if RULE in ignored_rules(fields["meta"]):
        return content, found
    kept = {name: _cleaned(data, (name,), found) for name, data in fields.items()}
    return (content.replacing(**kept) if found else content), found


def check_credentials(content: Content) -> None:
    """Raise CredentialError if the settings hold one. It names the place, and never the value."""
    if found := without_credentials(content)[1]:
        raise CredentialError(
            f"{', '.join(found[:5])} looks like a credential, which everyone who reads prompts "
            f"would see. Remove it; or, if it is none, put `{IGNORE_KEY}: [{RULE}]` in meta.",
            field=found[0].partition(".")[0],
        )


def holds_credential(name: str, text: str) -> bool:
    """Return whether a text from an application's code or table is, or contains, a credential.

    `name` is its variable or key. Under `db_password`, a few words are a secret. A sentence is a
    prompt, unless it has a key of a known form in it.
    """
    is_short = text.isascii() and len(text.split()) <= _MOST_WORDS_IN_A_SECRET
    if is_short and (_is_credential((name,), text) or _is_signed_url(text)):
        return True
    tokens = (token.rstrip(".") for token in _TOKEN.findall(text))
    parts = (part for token in tokens for part in token[:_LONGEST].split("/"))
    return bool(_URL_PASSWORD.search(text)) or any(map(_KNOWN_FORM.match, parts))


def _is_signed_url(text: str) -> bool:
    """Return whether a text is a URL with a user, a key or a signature in it."""
    return bool(_URL.fullmatch(text)) and _plain_url(text) != text


def _cleaned(data: Any, path: tuple[str, ...], found: list[str]) -> Any:
    """Return JSON data without its credentials, and add the dotted path of each to `found`."""
    if isinstance(data, str) and _URL.fullmatch(data):
        if (url := _plain_url(data)) != data:
            found.append(".".join(path))
        return url
    if not isinstance(data, dict | list):
        return data
    kept = {}
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        place = (*path, key) if isinstance(key, str) else path
        if isinstance(value, str) and _is_credential(place, value):
            found.append(".".join(place))
        else:
            kept[key] = _cleaned(value, place, found)
    return kept if isinstance(data, dict) else list(kept.values())


def _is_credential(path: tuple[str, ...], value: str) -> bool:
    """Return whether a value looks like a secret, by its own form or by the keys above it."""
    if not value or _REFERENCE.fullmatch(value):
        return False
    key = "." + ".".join(map(_plain, path[-2:]))
    short = value[:_LONGEST]
    return bool(
        _SECRET_KEY.search(key)
        or _KNOWN_FORM.match(short)
        or (_DOUBTFUL_KEY.search(key) and _RANDOM.fullmatch(short[:200]))
    )


def _plain(key: str) -> str:
    """Return a key in lower case and without separators, so that `API-Key` is `apikey`."""
    return re.sub(r"[\s_.-]", "", key[-100:]).casefold()


def _plain_url(url: str) -> str:
    """Return a URL without its user, its password and its secret query parameters."""
    address, _, query = _URL_USER.sub("", url).partition("?")
    pairs = query.split("&")
    kept = [pair for pair in pairs if not _is_secret_parameter(*pair.partition("=")[::2])]
    if kept == pairs:
        return _URL_USER.sub("", url)
    return f"{address}?{'&'.join(kept)}" if kept else address


def _is_secret_parameter(name: str, value: str) -> bool:
    return _is_credential(("secret" if _plain(name) in _SIGNED else name,), value)
