"""The modules being imported, and what each name in them refers to."""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from scenebook.formats.core.calls import PythonFile, last_name

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
CHANGING_METHODS = (
    *("update", "pop", "popleft", "popitem", "clear", "append", "extend", "insert", "remove"),
    *("sort", "reverse"),
)
# These leave a table or list as it is. Any other function may change the one that it is given.
_READING_FUNCTIONS = (
    *("len", "join", "dict", "list", "tuple", "set", "sorted", "reversed", "enumerate", "zip"),
    *("str", "print", "dumps", "deepcopy", "choice", "sample", "isinstance", "format"),
)
_MOST_STEPS = 30


class Ref(NamedTuple):
    """A variable of a module, class or function, and the keys under it, each as its `repr`.

    With no steps, it is the module or class itself. With no scope, it is a dotted name from
    outside the files being imported, such as `string.Template`.
    """

    scope: ast.AST | None
    steps: tuple[str, ...] = ()

    def child(self, step: str) -> "Ref":
        """Return the entry under this table or list that has the key `step`."""
        return Ref(self.scope, (*self.steps, step))

    def containers(self) -> list["Ref"]:
        """Return the tables and lists that hold this entry, from the outermost."""
        return [Ref(self.scope, self.steps[:end]) for end in range(1, len(self.steps))]


class Program:
    """An index of the modules, made in one pass.

    `loads` and `stores` give the places that read and assign each variable. `loose_attributes`
    gives, by name, the attributes of objects whose class the source does not tell.
    """

    def __init__(self, modules: Iterable[PythonFile]) -> None:
        distinct = {each.resolved_path: each for each in modules}.values()
        self.modules: dict[ast.AST, PythonFile] = {each.tree: each for each in distinct}
        self.parent: dict[ast.AST, ast.AST] = {}
        self.scope: dict[ast.AST, ast.AST] = {}
        self.loads: dict[Ref, list[ast.expr]] = defaultdict(list)
        self.stores: dict[Ref, list[ast.AST]] = defaultdict(list)
        self.loose_attributes: dict[str, list[ast.Attribute]] = defaultdict(list)
        self._bound: dict[tuple[ast.AST, str], ast.AST] = {}
        self._bindings: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self._declared: dict[tuple[ast.AST, str], ast.AST] = {}  # by global or nonlocal
        self._stars: dict[ast.AST, list[ast.alias]] = defaultdict(list)
        self._by_name: dict[tuple[str, ...], list[ast.AST]] = defaultdict(list)
        self._refs: dict[ast.AST, Ref | None] = {}
        self._entries: dict[ast.AST, dict[str, ast.expr]] = {}
        self._keys: dict[ast.AST, dict[ast.AST, str]] = {}
        self._changed: set[Ref] = set()
        self._set_attributes: set[str] = set()
        self._uncertain: set[Ref] = set()  # variables, modules and classes with no fixed values
        for tree, module in self.modules.items():
            self._index(tree)
            self._name_module(module)
        for node in reversed(self.scope):  # from the inside out, so that no long chain recurses
            self.resolve(node)
        for node in self.scope:
            self._record(node)
            self._record_setting_by_name(node)
        self._record_ambiguous_names()
        set_by_name = {ref.scope for ref in self._uncertain if not ref.steps}
        for lineage in self._lineages:
            if not set_by_name.isdisjoint(lineage):
                self._uncertain.update(map(Ref, lineage))

    def _index(self, tree: ast.AST) -> None:
        """Record each node's parent and scope, and the names that each scope binds."""
        waiting = [(tree, tree)]
        while waiting:
            node, scope = waiting.pop()
            self.scope[node] = scope
            if isinstance(node, ast.Global | ast.Nonlocal):
                self._declared |= {(scope, name): node for name in node.names}
            elif (name := bound_name(node)) == "*" and isinstance(node, ast.alias):
                self._stars[tree].append(node)
            elif name:
                owner = self.parent[self.parent[node]] if isinstance(node, ast.arg) else scope
                self._bindings[owner, name].append(node)
                if (owner, name) not in self._bound or isinstance(node, ast.alias):
                    self._bound[owner, name] = node
            # Defaults, decorators and bases run in the scope around their function or class.
            body = node.body if isinstance(node, (*FUNCTIONS, ast.ClassDef)) else []
            inside = set(body) if isinstance(body, list) else {body}
            for child in reversed(list(ast.iter_child_nodes(node))):
                if not isinstance(child, ast.expr_context):
                    self.parent[child] = node
                    is_inside = child in inside or isinstance(node, _COMPREHENSIONS)
                    waiting.append((child, node if is_inside else scope))

    def _name_module(self, module: PythonFile) -> None:
        """Index a module under its path, and under each name that an `import` could give it."""
        path = module.resolved_path.with_suffix("")
        path = path.parent if path.name == "__init__" else path
        self._by_name[path.parts].append(module.tree)
        for folder in path.parents:
            if not (folder / "__init__.py").exists():
                self._by_name[path.relative_to(folder).parts].append(module.tree)

    def _record(self, node: ast.AST) -> None:
        """Record a node as a read, an assignment or a change of what it refers to."""
        parent = self.parent.get(node)
        if isinstance(node, ast.arg):
            self.stores[Ref(self.parent[self.parent[node]], (node.arg,))].append(node)
        if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call):
            return
        is_read = isinstance(node, ast.Call) or isinstance(node.ctx, ast.Load)
        if ref := self.resolve(node):
            if is_read:
                self.loads[ref].append(node)
                if self._is_handed_on(node):
                    self._changed.add(ref)
            elif not (isinstance(parent, ast.AnnAssign) and parent.value is None):
                self.stores[ref].append(node)
        elif isinstance(node, ast.Attribute | ast.Subscript):
            changes = not is_read or last_name(node) in CHANGING_METHODS
            if changes and (owner := self.resolve(node.value)):
                self._changed.add(owner)
            if isinstance(node, ast.Attribute) and is_read:
                self.loose_attributes[node.attr].append(node)
        if isinstance(node, ast.Attribute) and not is_read and not ref:
            self._set_attributes.add(node.attr)

    def _is_handed_on(self, node: ast.expr) -> bool:
        """Return whether a value gets another name, through which code could change it."""
        parent = self.parent[node]
        while isinstance(parent, ast.BoolOp | ast.IfExp | ast.keyword):
            parent = self.parent[parent]
        if isinstance(parent, ast.Call):
            return parent.func is not node and last_name(parent.func) not in _READING_FUNCTIONS
        return isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr | ast.Return)

    def _record_setting_by_name(self, node: ast.AST) -> None:
        """Record a module or class that `setattr`, `__dict__`, `vars` or `globals` assigns to."""
        owner = None
        match node:
            case ast.Call(ast.Name("setattr"), [_, ast.Constant(str(name)), _]):
                self._set_attributes.add(name)
                if (target := self.resolve(node.args[0])) and not target.steps:
                    self._uncertain.add(self._member(target, name, node))
            case ast.Call(ast.Name("setattr"), [value, *_]):
                owner = self.resolve(value)
            case ast.Subscript(table, _, ast.Store()) | ast.Attribute(table, "update"):
                match table:
                    case ast.Attribute(value, "__dict__") | ast.Call(ast.Name("vars"), [value]):
                        owner = self.resolve(value)
                    case ast.Call(ast.Name("globals")):
                        owner = Ref(self.module_of(node).tree)
        if owner and not owner.steps:
            self._uncertain.add(owner)

    def _record_ambiguous_names(self) -> None:
        """Record all that a name may mean, if imports in an `if` or with `*` give it several."""
        for (scope, name), bindings in self._bindings.items():
            if len(bindings) > 1:
                meanings = {self._meaning(each, Ref(scope, (name,))) for each in bindings}
                if len(meanings) > 1:
                    self._uncertain |= meanings
        modules_with = Counter(name for scope, name in self._bound if scope in self.modules)
        shared_names = [name for name, count in modules_with.items() if count > 1]
        for tree, stars in self._stars.items():
            for name in shared_names:
                own = self._bound.get((tree, name))
                later = (each for each in stars if each.lineno > getattr(own, "lineno", 0))
                meanings = set(filter(self._exists, (self._imported(s, name, 0) for s in later)))
                if own:
                    meanings.add(self._meaning(own, Ref(tree, (name,))))
                if len(meanings) > 1:
                    self._uncertain |= meanings

    def _meaning(self, binding: ast.AST, variable: Ref) -> Ref:
        """Return what one import, class definition or assignment makes `variable` refer to."""
        if isinstance(binding, ast.alias):
            return self._imported(binding, binding.name, 0)
        return Ref(binding) if isinstance(binding, ast.ClassDef) else variable

    def resolve(self, node: ast.AST) -> Ref | None:
        """Return what an expression refers to, through imports, attributes and fixed keys."""
        if node not in self._refs:
            self._refs[node] = None  # a class may name itself as its base
            self._refs[node] = self._resolve(node)
        return self._refs[node]

    def _resolve(self, node: ast.AST) -> Ref | None:
        match node:
            case ast.Name(id=name):
                return self.lookup(name, node)
            case ast.Attribute(value=value, attr=name):
                owner = self.resolve(value)
                is_namespace = owner and (owner.scope is None or not owner.steps)
                return self._member(owner, name, node) if owner and is_namespace else None
            case (
                ast.Subscript(value=value, slice=ast.Constant(value=key))
                | ast.Call(
                    func=ast.Attribute(value=value, attr="get"), args=[ast.Constant(value=key), *_]
                )
            ):
                owner = self.resolve(value)
                return owner.child(repr(key)) if owner and owner.scope and owner.steps else None
        return None

    def lookup(self, name: str, place: ast.AST) -> Ref:
        """Return what `name` would refer to if it were written at `place`."""
        scope = first = self.scope[place]
        while not isinstance(scope, ast.Module):
            declared = self._declared.get((scope, name))
            if isinstance(declared, ast.Global):
                return self._member(Ref(self.module_of(scope).tree), name, place)
            binding = None if declared else self._bound.get((scope, name))
            if binding and not isinstance(scope, ast.ClassDef):
                break
            # A class's names count only in its own body, and `A = A` there reads the outer one.
            if (
                binding
                and scope is first
                and getattr(self.parent[binding], "value", None) is not place
            ):
                break
            scope = self.scope[scope]
        return self._member(Ref(scope), name, place)

    def _member(self, owner: Ref, name: str, place: ast.AST, depth: int = 0) -> Ref:
        """Return what `name` means in a module, class or function, through imports and bases."""
        scope = owner.scope
        if scope is None:
            return self.module_named((*owner.steps, name), place)
        binding = self._bound.get((scope, name))
        own = Ref(scope, (name,))
        if depth > _MOST_STEPS:
            return own
        if isinstance(binding, ast.alias):
            return self._imported(binding, binding.name, depth + 1)
        if isinstance(binding, ast.ClassDef):
            return Ref(binding)
        if isinstance(binding, ast.arg) and name in ("self", "cls"):
            is_static = "staticmethod" in map(last_name, getattr(scope, "decorator_list", ()))
            is_method = isinstance(self.scope[scope], ast.ClassDef) and not is_static
            return Ref(self.scope[scope]) if is_method else own
        if binding:
            return own
        inherited = [self._member(each, name, place, depth + 1) for each in self._bases(scope)]
        inherited += [self._imported(each, name, depth + 1) for each in self._stars.get(scope, ())]
        if scope in self.modules and (path := self.modules[scope].resolved_path).stem == "__init__":
            inherited.append(self.module_named((*path.parent.parts, name), place))
        return next(filter(self._exists, inherited), own)

    def _exists(self, ref: Ref) -> bool:
        """Return whether the files being imported define this module, class or variable."""
        return bool(ref.scope) and (not ref.steps or (ref.scope, ref.steps[0]) in self._bound)

    def _bases(self, scope: ast.AST) -> list[Ref]:
        """Return the bases of a class that the files being imported define."""
        written = scope.bases if isinstance(scope, ast.ClassDef) else ()
        bases = (self.resolve(b.value if isinstance(b, ast.Subscript) else b) for b in written)
        return [each for each in bases if each and each.scope and not each.steps]

    def _imported(self, alias: ast.alias, name: str, depth: int) -> Ref:
        """Return what an `import` statement gives under `name`."""
        statement = self.parent[alias]
        if not isinstance(statement, ast.ImportFrom):
            parts = tuple(name.split("."))
            return self.module_named(parts if alias.asname else parts[:1], alias)
        parts = self._from_parts(statement)
        submodule = self.module_named((*parts, name), alias)
        member = self._member(self.module_named(parts, alias), name, alias, depth)
        return submodule if submodule.scope and not self._is_assigned(member) else member

    def _is_assigned(self, ref: Ref) -> bool:
        binding = ref.scope and ref.steps and self._bound.get((ref.scope, ref.steps[0]))
        return bool(binding) and not isinstance(binding, ast.alias)

    def _from_parts(self, statement: ast.ImportFrom) -> tuple[str, ...]:
        """Return the dotted name of the module in `from ... import`, or its path if relative."""
        parts = tuple(statement.module.split(".")) if statement.module else ()
        if not statement.level:
            return parts
        return (*self.module_of(statement).resolved_path.parts[: -statement.level], *parts)

    def module_named(self, parts: tuple[str, ...], place: ast.AST) -> Ref:
        """Return the module that `place` gets by this name. Of namesakes, it gets its neighbour."""
        found = self._by_name.get(parts, [])
        if len(found) > 1:
            found = self._by_name.get((*self.module_of(place).resolved_path.parts[:-1], *parts), [])
        return Ref(found[0]) if found else Ref(None, parts)

    def imported_by(self, tree: ast.AST) -> set[ast.AST]:
        """Return the modules that are run when this one is imported, itself included."""
        found, waiting = set(), [tree]
        while waiting:
            if (module := waiting.pop()) in found:
                continue
            found.add(module)
            for node in ast.walk(module):
                if isinstance(node, ast.alias) and not self.function_of(node):
                    statement, parts = self.parent[node], tuple(node.name.split("."))
                    start = (
                        self._from_parts(statement) if isinstance(statement, ast.ImportFrom) else ()
                    )
                    named = (self.module_named(each, node) for each in (start, (*start, *parts)))
                    waiting += (each.scope for each in named if each.scope)
        return found

    def module_of(self, node: ast.AST) -> PythonFile:
        """Return the file that holds a node."""
        while node not in self.modules:
            node = self.scope[node]
        return self.modules[node]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the nodes around a node, from the nearest."""
        while node in self.parent:
            yield (node := self.parent[node])

    def function_of(self, node: ast.AST) -> ast.AST | None:
        """Return the function whose calls run this node, or None if its module runs it."""
        scope = self.scope[node]
        while not isinstance(scope, (*FUNCTIONS, ast.Module)):
            scope = self.scope[scope]
        return None if isinstance(scope, ast.Module) else scope

    def holder_of(self, node: ast.AST) -> Ref | None:
        """Return the variable, or the entry of a table or list, that is given this value."""
        parent = self.parent[node]
        match parent:
            case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
                return self.resolve(target) if node is parent.value else None
            case ast.Dict() | ast.List() | ast.Tuple():
                key = self._keys_in(parent).get(node)
                owner = self.holder_of(parent) if key else None
                return owner.child(key) if owner and key else None
        return None

    def _keys_in(self, container: ast.AST) -> dict[ast.AST, str]:
        """Return the key of each value in a dict, list or tuple."""
        if container not in self._keys:
            self._keys[container] = {
                value: key for key, value in self._entries_of(container).items()
            }
        return self._keys[container]

    def _entries_of(self, node: ast.AST) -> dict[str, ast.expr]:
        """Return the values of a dict, list or tuple whose keys the source tells."""
        if node not in self._entries:
            entries = self._entries[node] = {}
            if isinstance(node, ast.Dict):
                for key, value in zip(node.keys, node.values, strict=True):
                    if isinstance(key, ast.Constant):
                        entries[repr(key.value)] = value
                    else:  # `**others` or a computed key may replace the earlier entries
                        entries.clear()
            elif isinstance(node, ast.List | ast.Tuple) and ast.Starred not in map(type, node.elts):
                entries |= {str(at): each for at, each in enumerate(node.elts)}
        return self._entries[node]

    def value_of(self, ref: Ref | None) -> ast.expr | None:
        """Return the expression that a variable or entry holds, if nothing gives it another."""
        if not (ref and ref.steps) or self.is_uncertain(ref):
            return None
        value = None
        for each in [*ref.containers(), ref]:
            value = self._entries_of(value).get(each.steps[-1]) if value else None
            stores = self.stores.get(each, [])
            if len(stores) + (value is not None) != 1 or (each != ref and each in self._changed):
                return None
            if stores:
                statement = self.parent[stores[0]]
                if not isinstance(statement, ast.Assign | ast.AnnAssign):
                    return None
                value = statement.value
        return value

    def is_uncertain(self, ref: Ref) -> bool:
        """Return whether `setattr`, `globals()` or another import may replace a variable."""
        return not self._uncertain.isdisjoint([Ref(ref.scope), Ref(ref.scope, ref.steps[:1])])

    def may_be_enum_member(self, node: ast.expr) -> bool:
        """Return whether a string may be a member of a `(str, Enum)` class of the program."""
        if not (self._has_str_enum and isinstance(node, ast.Name | ast.Attribute | ast.Subscript)):
            return False
        ref = self.resolve(node)
        for store in self.stores.get(ref, []) if ref else []:
            declaration = store if isinstance(store, ast.arg) else self.parent[store]
            if last_name(getattr(declaration, "annotation", None) or store) == "str":
                return False
        return True

    @cached_property
    def _has_str_enum(self) -> bool:
        """Whether an enum's members are strings that `format` writes as their names."""
        classes = (each for each in self.scope if isinstance(each, ast.ClassDef))
        return any(_is_enum(each) and "str" in map(last_name, each.bases) for each in classes)

    def may_differ(self, node: ast.AST) -> bool:
        """Return whether a class's attribute may have another value where `node` reads it."""
        ref = self.resolve(node)
        if not (ref and ref.steps and isinstance(owner := ref.scope, ast.ClassDef)):
            return False
        if _is_enum(owner):
            return True
        while not isinstance(node, ast.Name):
            node = getattr(node, "func", None) or getattr(node, "value")  # noqa: B009
        name = ref.steps[0]
        if name in self._set_attributes:
            return True
        if node.id not in ("self", "cls"):
            return False
        statement = self.parent.get(self._bound.get((owner, name), owner))
        is_field = (
            isinstance(statement, ast.AnnAssign)
            and bool(owner.bases or owner.decorator_list)
            and "ClassVar" not in ast.unparse(statement.annotation)
        )
        return is_field or Ref(owner, (name,)) in self._overridden

    @cached_property
    def _overridden(self) -> set[Ref]:
        """The class attributes that a subclass or a mixin redefines, or a related class assigns."""
        names: dict[ast.AST | None, set[str]] = defaultdict(set)
        for scope, name in self._bound:
            names[scope].add(name)
        set_in_methods: dict[ast.AST | None, set[str]] = defaultdict(set)
        for ref, stores in self.stores.items():
            if any(isinstance(each, ast.Attribute) for each in stores):
                set_in_methods[ref.scope].update(ref.steps[:1])
        overridden: set[Ref] = set()
        for lineage in self._lineages:
            earlier: set[str] = set()
            for each in lineage:
                own = names[each] | set_in_methods[each]
                others = (set_in_methods[other] for other in lineage if other is not each)
                overridden.update(Ref(each, (name,)) for name in own & earlier.union(*others))
                earlier |= names[each]
        return overridden

    @cached_property
    def _lineages(self) -> list[list[ast.AST]]:
        """For each class, a list of that class and its bases, depth first."""
        lineages = []
        for node in self.scope:
            if isinstance(node, ast.ClassDef):
                lineage: list[ast.AST] = []
                waiting: list[ast.AST] = [node]
                while waiting:
                    if (each := waiting.pop()) not in lineage:
                        lineage.append(each)
                        waiting += (base.scope for base in self._bases(each)[::-1] if base.scope)
                lineages.append(lineage)
        return lineages

    def function_called(self, call: ast.Call) -> ast.AST | None:
        """Return the function that a call runs, or the `__init__` of its class."""
        ref = self.resolve(call.func)
        if ref and isinstance(ref.scope, ast.ClassDef) and not ref.steps:
            ref = self._member(ref, "__init__", call)
        found = (
            self._bound.get((ref.scope, ref.steps[0])) if ref and ref.scope and ref.steps else None
        )
        return found if isinstance(found, FUNCTIONS) else None


def _is_enum(node: ast.AST | None) -> bool:
    return any(last_name(base).endswith("Enum") for base in getattr(node, "bases", ()))


def bound_name(node: ast.AST) -> str | None:
    """Return the name that a node assigns, imports or defines, or None."""
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return name
        case ast.MatchMapping(rest=rest):
            return rest
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    name_given = getattr(node, "name", None)  # a function, a class, or a caught exception
    return name_given if isinstance(name_given, str) else None
