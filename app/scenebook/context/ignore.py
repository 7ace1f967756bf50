"""Which files are hidden from a model, whether a template or an agent's tool asks for them."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec, Pattern

from scenebook.context import git
from scenebook.context.disk import Disk, UnreadableError
from scenebook.template import limits

IGNORE_FILES = (".gitignore", ".scenebookignore", ".qwenignore", ".geminiignore")

_REPOSITORIES = (".git", ".hg", ".svn")
_SECRETS = """
    .env .env[-_.]* *.env .envrc .flaskenv .dev.vars
    !*[-_.]example !*[-_.]sample !*[-_.]template !example.env
    *.pem *.key *.p12 *.pfx *.p8 *.ppk *.jks *.keystore *.kdbx
    id_rsa* id_dsa* id_ecdsa* id_ed25519* !id_*.pub
    .ssh .gnupg .aws .azure .kube kubeconfig **/.docker/config.json **/.config/gcloud **/.config/gh
    .netrc _netrc .npmrc .pypirc .pgpass .my.cnf .git-credentials .htpasswd .vault-token .*_history
    .s3cfg .boto .dockercfg .terraformrc .pg_service.conf *.token *.secret token.json
    credentials.json .credentials.json client_secret*.json service[-_]account*.json
    secrets.toml secrets.yaml secrets.yml secrets.json .secrets *.tfstate *.tfstate.* *.tfvars
"""
# As editors and people name a copy of a file.
_COPY = re.compile(r"#(.+)#|(.+?)(?:~|\.bak|\.backup|\.old|\.orig|\.save)+", re.IGNORECASE)
# With the start of its data, so that a text which only names the header is none.
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?s:.{0,200}?)[A-Za-z0-9+/]{48}"
)
_KEY_FILE_BYTES = 16 * 1024

Parts = tuple[str, ...]


class Hidden(NamedTuple):
    """The reason that a path is hidden, in words that complete "The file was left out: ...".

    `sensitive` is true for a secret or a repository.
    """

    reason: str
    sensitive: bool = False


class _Rule(NamedTuple):
    """One line of an ignore file, as a pattern for each step of a path. None stands for `**`.

    A whole pathspec pattern also matches everything inside a folder that it matches, so `!docs`
    would bring back a `docs/.env` that an outer file ignores.
    """

    ignores: bool
    folders_only: bool
    steps: Sequence[Pattern | None]
    name: Pattern

    def matches(self, parts: Sequence[str], is_folder: bool) -> bool:
        """Return whether the rule matches this very path, and not only a folder above it."""
        if (self.folders_only and not is_folder) or not self.name.match_file(parts[-1]):
            return False
        last = len(parts) - 1
        reached = {0}  # the positions in `parts` at which the next step may start
        for step in self.steps:
            if step is None:  # `**` passes over any number of folders
                reached = set(range(min(reached, default=last + 1), last + 1))
            else:
                reached = {at + 1 for at in reached if at < last and step.match_file(parts[at])}
        return last in reached


class _IgnoreFile(NamedTuple):
    """The rules of one ignore file, last line first.

    For a file above the workspace's root, `lead` is the path from its folder down to the root.
    """

    name: str
    rules: Sequence[_Rule]
    folds_case: bool = False
    lead: Parts = ()

    def rule_for(self, parts: Parts, is_folder: bool) -> _Rule | None:
        """Return the last line that matches a path, or None."""
        below = self.folded((*self.lead, *parts))
        return next((each for each in self.rules if each.matches(below, is_folder)), None)

    def folded(self, parts: Parts) -> Parts:
        """Return the path in lower case if the file system ignores case."""
        return tuple(part.lower() for part in parts) if self.folds_case else parts


class Ignores:
    """Decides which paths under a root are hidden.

    Reads each ignore file once, so one instance serves one injection or one call of a tool.

    Raises UnreadableError at an ignore file that cannot be used: without its rules, nothing can
    tell which of the files beside it are secret.
    """

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._files: dict[Parts, _IgnoreFile] = {}
        self._repositories: dict[Parts, Sequence[_IgnoreFile]] = {}

    def hiding(self, path: Path) -> Hidden | None:
        """Return why a path, a folder above it or a link's target is hidden, or None."""
        root, is_folder = self._disk.root, path.is_dir()
        for each in dict.fromkeys([Path(os.path.normpath(path)), Path(os.path.realpath(path))]):
            parts = each.relative_to(root).parts if each.is_relative_to(root) else ()
            for end in range(1, len(parts) + 1):
                if hidden := self.hiding_entry(parts[:end], is_folder or end < len(parts)):
                    return hidden
        return None

    def hiding_entry(self, parts: Parts, is_folder: bool) -> Hidden | None:
        """Return why one entry is hidden, or None. The folders above it are not checked.

        The kinds of ignore file are independent: none can bring back a file that another hides.
        """
        if parts[-1].casefold() in _REPOSITORIES:
            return Hidden("it is ignored by default", sensitive=True)
        sensitive = is_secret = _has_secret_name(parts, is_folder) or self._holds_key(parts)
        for kind in IGNORE_FILES:
            source, rule = self._deciding(kind, parts, is_folder)
            if rule and rule.ignores:
                return Hidden(f"it is ignored by {source}", sensitive)
            # A wide line such as `!*` is about what the lines above it hide, not about secrets.
            if rule and kind == ".scenebookignore" and not rule.name.match_file("any-name"):
                is_secret = False
        if is_secret:
            way_out = f"if it holds none, add the line !{parts[-1]} to .scenebookignore"
            return Hidden(f"such a file usually holds secrets ({way_out})", sensitive=True)
        return None

    def _holds_key(self, parts: Parts) -> bool:
        """Return whether a file holds a private key, as a file of any name may."""
        try:
            data = self._disk.read(self._disk.root.joinpath(*parts), _KEY_FILE_BYTES)
        except (OSError, UnreadableError):
            return False
        return bool(_PRIVATE_KEY.search(data))

    def _deciding(self, kind: str, parts: Parts, is_folder: bool) -> tuple[str, _Rule | None]:
        """Return the name of the ignore file that decides about a path, and its rule if any.

        The nearest file of this `kind` with a matching line wins, and Git's own lists come last.
        """
        depths = range(len(parts) - 1, -1, -1)
        files = [(depth, self._file((*parts[:depth], kind))) for depth in depths]
        if kind == ".gitignore":
            files += [(depth, each) for depth in depths for each in self._of_git(parts[:depth])]
        for depth, file in files:
            if file.rules and (rule := file.rule_for(parts[depth:], is_folder)):
                return file.name, rule
        return kind, None

    def _file(self, parts: Parts) -> _IgnoreFile:
        if parts not in self._files:
            name, path = "/".join(parts), self._disk.root.joinpath(*parts)
            self._files[parts] = _read(name, path, self._disk.root)
        return self._files[parts]

    def _of_git(self, folder: Parts) -> Sequence[_IgnoreFile]:
        """Return Git's lists for the root, or for a repository that starts below it."""
        if folder not in self._repositories:
            root = self._disk.root
            path = root.joinpath(*folder)
            lists = git.ignore_lists(path) if not folder or git.is_top(path) else []
            files = [
                _read(each.name, each.file)._replace(lead=path.relative_to(each.base).parts)
                for each in lists
            ]
            self._repositories[folder] = _without_rules_hiding_root(files)
        return self._repositories[folder]


def _has_secret_name(parts: Parts, is_folder: bool) -> bool:
    """Return whether a path is named like a secret (`.env`) or its copy (`.env.bak`)."""
    copy = _COPY.fullmatch(parts[-1])
    rule = _SECRET_FILES.rule_for((*parts[:-1], copy[1] or copy[2]) if copy else parts, is_folder)
    return rule is not None and rule.ignores


def _without_rules_hiding_root(files: Sequence[_IgnoreFile]) -> Sequence[_IgnoreFile]:
    """Drop the rules that would hide the whole root, since the application chose it."""
    hiding: list[_Rule] = []
    for climb in range(max((len(file.lead) for file in files), default=0)):
        rules = [
            rule
            for file in files
            if (folder := file.folded(file.lead[: max(len(file.lead) - climb, 0)]))
            for rule in file.rules
            if rule.matches(folder, True)
        ]
        if rules and rules[0].ignores:
            hiding += (rule for rule in rules if rule.ignores)
    return [
        file._replace(rules=[rule for rule in file.rules if rule not in hiding]) for file in files
    ]


def _read(name: str, path: Path, within: Path | None = None) -> _IgnoreFile:
    """Read an ignore file, which has no rules if it does not exist.

    Raises UnreadableError if it is not text, or is a link that leads out of the folder `within`.
    """
    # Path.exists would raise in a folder that is closed to this user, such as another's home.
    if not os.path.exists(path) or path.is_dir() or path == Path(os.devnull):  # noqa: PTH110
        return _IgnoreFile(name, ())
    place = " inside the workspace" if within else ""
    unusable = UnreadableError(f"{name} is not a UTF-8 file{place}")
    real = Path(os.path.realpath(path))
    if within and not real.is_relative_to(within):
        raise unusable
    try:
        data = Disk(within or real.parent).read(real, limits.MB)
    except UnreadableError:
        raise unusable from None
    if b"\0" in data:
        raise unusable
    text = data.decode("utf-8-sig", "surrogateescape")
    # Where this finds the file, `.ENV` opens `.env` too.
    folds_case = path.with_name(path.name.upper()).exists()
    return _IgnoreFile(name, _rules(text.lower() if folds_case else text), folds_case)


@lru_cache(maxsize=256)
def _rules(text: str) -> Sequence[_Rule]:
    """Parse an ignore file's text into rules, the last line first because it wins."""
    rules = []
    for line in reversed(text.splitlines()):
        line = line if line.endswith("\\ ") else line.rstrip(" ")
        glob = line.removeprefix("!")
        path = glob.removesuffix("/")
        if line.startswith("#") or not path:
            continue
        steps = path.removeprefix("/").split("/") if "/" in path else ["**", path]
        if steps[-1] == "**":
            steps.append("*")
        patterns = {step: _pattern(step) for step in steps if step != "**"}
        if all(patterns.values()) and (name := patterns[steps[-1]]):
            above = [patterns.get(step) for step in steps[:-1]]
            rules.append(_Rule(glob == line, glob.endswith("/"), above, name))
    return rules


def _pattern(step: str) -> Pattern | None:
    """Compile one step of a path, such as `*.log`. Return None if it is not a valid pattern."""
    try:
        patterns = GitIgnoreSpec.from_lines([f"/{step}"]).patterns
    except ValueError:  # Git, too, passes over a line that is no pattern
        return None
    return next((each for each in patterns if each.include), None)


_SECRET_FILES = _IgnoreFile("secrets", _rules("\n".join(_SECRETS.split())), folds_case=True)
