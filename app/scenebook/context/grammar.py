"""Reads a shell script with tree-sitter, down to its simple commands.

The grammar only approximates Bash. So it is trusted for the structure alone: the text between its
nodes and inside its leaves is checked again, and any surprise makes the script `unclear`.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from scenebook.context.words import Piece, Quoting, Word, join_pieces

_BASH = Language(tree_sitter_bash.language())
_DEPTH = 100

_PLAIN = {"program", "list", "pipeline", "subshell", "compound_statement", "negated_command"}
_SUBSTITUTIONS = {"command_substitution", "process_substitution"}
_EXPANSIONS = {"simple_expansion", "expansion", "arithmetic_expansion", *_SUBSTITUTIONS}
_QUOTED = {"string", "raw_string", "ansi_c_string"}
_WORDS = {"word", "number", "concatenation", *_QUOTED, *_EXPANSIONS}
_BARE_TEXT = {"word", "number", "brace_expression", "regex", "test_operator", "extglob_pattern"}
_RUNS_OF_WORDS = {
    *("command", "command_name", "concatenation"),
    *("test_command", "unary_expression", "binary_expression"),
}
_OPERATORS = {";", "&", "&&", "||", "|", "(", ")", "{", "}", "!", "$(", "`", "<(", ">("}
# The commands inside these can be listed, but the whole does more than run them.
_BEYOND_ALLOW = {
    "a redirection": "redirected_statement file_redirect herestring_redirect file_descriptor |&",
    "an assignment": "variable_assignment variable_assignments variable_name declaration_command",
    "a loop": "for_statement while_statement do_group",
    "a condition": "if_statement elif_clause else_clause case_statement case_item extglob_pattern "
    "test_command test_operator unary_expression binary_expression",
    "a function": "function_definition",
}
_DOUBTS = {kind: doubt for doubt, kinds in _BEYOND_ALLOW.items() for kind in kinds.split()}

_GAP = re.compile(r"(?:[ \t\n](?:\\\n)*+|\\\n[ \t])*+")
_UNQUOTED = re.compile(r"""([ \t]++)|((?:\\.|[^ \t\n\\;&|<>()'"`$]|\$(?![^ \t/.]))++)|.""", re.S)
_IN_QUOTES = {
    Quoting.DOUBLE: re.compile(r"""(?:\\.|[^\\"`$]|\$(?![\w{(\[@*#?$!\\-]))*+""", re.DOTALL),
    Quoting.SINGLE: re.compile(r"[^']*+"),
    Quoting.ANSI: re.compile(r"(?:\\.|[^\\'])*+", re.DOTALL),
}
# Other expansions can evaluate a variable's content as arithmetic, which can run commands.
_HARMLESS_EXPANSION = re.compile(
    r"\$(?:[A-Za-z_]\w*|[0-9@*#?$!-]|\{#?\w+\}|\{\w+(?::?[-+?]|[#%/])[\w .,:/*#%-]*\}"
    r"|\(\([0-9 +*/%-]*\)\))",
    re.ASCII,
)
_EVALUATING_TEST = re.compile(r"-(?:v|eq|ne|lt|le|gt|ge)\b")


@dataclass
class ParsedScript:
    """The simple commands of a script, and the parts of it that could not be accounted for.

    `doubts` names constructs that no `allow` rule can cover, such as a loop. `unclear` names parts
    that may run commands that are not in `commands`. `placed` gives the quoting of each marker (a
    word that stands in for a value) that is inside a command's word.
    """

    commands: list[list[Word]] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    unclear: list[str] = field(default_factory=list)
    placed: dict[str, Quoting] = field(default_factory=dict)


def read_script(text: str, values: Mapping[str, str]) -> ParsedScript:
    """Parse a script into its simple commands.

    `values` maps each marker in the text, a word of letters and digits, to its value.
    """
    return _ScriptWalker(text, values).parsed


class _ScriptWalker:
    """Walks a script's syntax tree when it is made, and leaves its findings in `parsed`."""

    def __init__(self, text: str, values: Mapping[str, str]) -> None:
        self.parsed = ParsedScript()
        self._source = text.encode()
        self._values = values
        self._depth = 0
        root = Parser(_BASH).parse(self._source).root_node
        if root.has_error:
            self.parsed.unclear.append("syntax that cannot be read as Bash")
        self._children(root, 0, len(self._source))

    def _text(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="replace")

    def _written(self, node: Node) -> str:
        return self._text(node.start_byte, node.end_byte)

    def _unclear(self, written: str) -> None:
        """Record a piece of the script as one that cannot be trusted to run only as parsed."""
        for marker in self._values:
            written = written.replace(marker, "...")
        self.parsed.unclear.append(repr(written[:60]))

    def _visit(self, node: Node) -> None:
        """Record the commands in a node, and anything doubtful or unclear about it."""
        if self._depth == _DEPTH:
            self.parsed.unclear.append(f"commands nested or chained more than {_DEPTH} deep")
            return
        self._depth += 1
        # To the grammar `[ a || b ]` is one test, but to Bash `[` is a command like any other.
        if node.type == "command" or (node.type == "test_command" and node.children[0].type == "["):
            self._command(node)
        elif node.type in _WORDS:
            self._words(node)
        else:
            if doubt := _DOUBTS.get(node.type):
                self.parsed.doubts.append(doubt)
            if not self._bash_agrees(node):
                self._unclear(self._written(node))
            if node.children:
                self._children(node, node.start_byte, node.end_byte)
        self._depth -= 1

    def _bash_agrees(self, node: Node) -> bool:
        """Return whether Bash is sure to read a node as the grammar did."""
        written = self._written(node)
        if node.type == "comment":
            before = self._source[max(node.start_byte - 2, 0) : node.start_byte]
            return re.fullmatch(rb"|[^\\]?[ \t\n;]", before) is not None and "\n" not in written
        if node.type in ("{", "!"):
            return self._source[node.end_byte : node.end_byte + 1] in (b" ", b"\t", b"\n")
        if not node.is_named:
            parent = node.parent
            return node.type in _OPERATORS or (parent is not None and parent.type in _DOUBTS)
        if node.type in _PLAIN:
            return not written.startswith("((")
        if node.type == "file_redirect":  # the grammar takes later arguments for more targets
            return len(node.children_by_field_name("destination")) < 2
        if node.type == "declaration_command":
            return all(each.type in ("export", "variable_assignment") for each in node.children)
        if node.type == "test_command":
            return not _EVALUATING_TEST.search(written)
        return node.type in _DOUBTS and bool(node.children or not re.search("[$`]", written))

    def _children(self, node: Node, position: int, end: int) -> None:
        """Visit a node's children, and check that only blanks stand between them."""
        follows_statement = False
        for child in node.children:
            gap = self._text(position, child.start_byte)
            is_statement = child.type == "command" or child.type in _PLAIN
            unseparated = follows_statement and is_statement and "\n" not in gap.replace("\\\n", "")
            if unseparated or not _GAP.fullmatch(gap):
                self._unclear(self._text(position, child.end_byte))
            if child.type == "|&":
                self.parsed.doubts.append(_DOUBTS["|&"])
            else:
                self._visit(child)
            position, follows_statement = child.end_byte, is_statement
        if not _GAP.fullmatch(rest := self._text(position, end)):
            self._unclear(rest)

    def _command(self, node: Node) -> None:
        """Record a simple command, and the quoting around each marker in its words."""
        words = self._words(node)
        if words:
            self.parsed.commands.append([join_pieces(word, self._values) for word in words])
        for written, quoting in (piece for word in words for piece in word):
            for marker in self._values:
                before, found, _ = written.partition(marker)
                escaped = (len(before) - len(before.rstrip("\\"))) % 2
                if found and quoting and (quoting is Quoting.SINGLE or not escaped):
                    self.parsed.placed[marker] = quoting

    def _words(self, node: Node) -> list[list[Piece]]:
        """Return a node's words, split where Bash would, which the grammar does not always do."""
        words: list[list[Piece]] = [[]]
        position = node.start_byte
        for part in _parts(node):
            start = self._start(part)
            self._unquoted(self._text(position, start), words, followed=True)
            position = part.end_byte
            if part.type in _QUOTED:
                words[-1] += self._quoted(part)
            elif part.type in _EXPANSIONS:
                words[-1].append(self._expansion(part))
            else:
                if part.type not in _DOUBTS or words[-1]:
                    self._unclear(self._written(node))
                self._visit(part)
                words.append([])
        self._unquoted(self._text(position, node.end_byte), words, followed=False)
        return [word for word in words if word]

    def _start(self, node: Node) -> int:
        """Return where a node's text starts.

        The grammar counts blanks before some tokens as part of them.
        """
        return node.end_byte - len(self._source[node.start_byte : node.end_byte].lstrip())

    def _unquoted(self, text: str, words: list[list[Piece]], *, followed: bool) -> None:
        """Add unquoted text to `words`, starting a new word at each blank.

        `followed` says that a quoted part or an expansion comes straight after the text.
        """
        if followed and text.endswith("$"):
            self._unclear(text)
        for blank, run in _UNQUOTED.findall(text):
            joined = re.sub(r"\A(?:\\\n)++", "", run)
            if blank:
                words.append([])
            elif not run or (joined.startswith("#") and not words[-1]):
                self._unclear(text)
            elif joined:
                words[-1].append(Piece(joined, Quoting.NONE))

    def _quoted(self, node: Node) -> list[Piece]:
        """Return the pieces of a quoted string: its runs of text and its expansions."""
        quoting = {"string": Quoting.DOUBLE, "raw_string": Quoting.SINGLE}.get(
            node.type, Quoting.ANSI
        )
        position = self._start(node) + len(quoting.value)
        pieces = []
        for child in node.children:
            if child.type in _EXPANSIONS:
                before = self._text(position, self._start(child))
                if before.endswith("$"):
                    self._unclear(self._written(node))
                pieces += [Piece(before, quoting), self._expansion(child)]
                position = child.end_byte
        pieces.append(Piece(self._text(position, node.end_byte - 1), quoting))
        if not all(_IN_QUOTES[quoting].fullmatch(each.written) for each in pieces if each.quoting):
            self._unclear(self._written(node))
        return pieces

    def _expansion(self, node: Node) -> Piece:
        """Return an expansion as a piece, and visit the commands that it substitutes."""
        written = self._written(node).lstrip()
        if node.type not in _SUBSTITUTIONS:
            if not _HARMLESS_EXPANSION.fullmatch(written):
                self._unclear(written)
            return Piece(written, None)
        # Bash ends backticks at the first backtick, quoted or not, and removes backslashes inside.
        if written.startswith(("$((", "$`")) or re.match(r"`[^`\\]*+[`\\](?s:.)", written):
            self._unclear(written)
        self._children(node, node.start_byte, node.end_byte)
        return Piece(written, None)


def _parts(node: Node) -> Iterator[Node]:
    """Yield the nodes of a command or word that are more than unquoted text."""
    pending = [node]
    while pending:
        node = pending.pop()
        if node.type in _RUNS_OF_WORDS:
            pending += reversed(node.children)
        elif node.is_named and node.type not in _BARE_TEXT:
            yield node
