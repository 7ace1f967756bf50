"""A Jinja expression as Python source, for the call that will pass its value."""

from scenebook.errors import needs_extra

with needs_extra("formats", "Reading Jinja templates"):
    from jinja2 import nodes

_COMPARISONS = {
    **{"eq": "==", "ne": "!=", "gt": ">", "gteq": ">=", "lt": "<", "lteq": "<="},
    **{"in": "in", "notin": "not in"},
}
# A filter's name and number of arguments, and the Python that gives the same.
_FILTERS = {
    **dict.fromkeys([("length", 0), ("count", 0)], "len({})"),
    ("list", 0): "list({})",
    ("string", 0): "str({})",
    ("upper", 0): "str({}).upper()",
    ("lower", 0): "str({}).lower()",
    ("trim", 0): "str({}).strip()",
    ("replace", 2): "str({}).replace({}, {})",
    ("first", 0): "next(iter({}))",
    ("last", 0): "next(reversed({}))",
    ("round", 0): "round({}, 0)",
    ("round", 1): "round({}, {})",
    ("abs", 0): "abs({})",
    ("sum", 0): "sum({})",
    ("format", 1): "(str({}) % ({},))",
    ("join", 1): "str({1}).join(map(str, {0}))",
}


class NoPythonError(Exception):
    """`node` has no plain counterpart in Python."""

    def __init__(self, node: nodes.Node) -> None:
        self.node = node


def names_in(node: nodes.Node) -> set[str]:
    """Return the variable names in a node and under it."""
    found = (node, *node.find_all(nodes.Name))
    return {each.name for each in found if isinstance(each, nodes.Name)}


def called_on(node: nodes.Node, *methods: str) -> nodes.Node | None:
    """Return `x` if the node is `x.method()` for one of these methods, or else None."""
    match node:
        case nodes.Call(node=nodes.Getattr(node=owner, attr=method), args=[], kwargs=[]):
            return owner if method in methods else None
    return None


def python_of(node: nodes.Node) -> str:
    """Return a Jinja expression as Python source, or raise NoPythonError."""
    match node:
        case nodes.Name(name=name):
            return name
        case nodes.Const(value=value):
            return repr(value)
        case nodes.List(items=items):
            return f"[{', '.join(map(python_of, items))}]"
        case nodes.Tuple(items=items):
            return f"({''.join(f'{python_of(item)}, ' for item in items)})"
        case nodes.Getattr(node=inner, attr=attribute):
            return f"{python_of(inner)}.{attribute}"
        case nodes.Getitem(node=inner, arg=index):
            return f"{python_of(inner)}[{python_of(index)}]"
        case nodes.Slice(start=start, stop=stop, step=step):
            return ":".join(python_of(each) if each else "" for each in (start, stop, step))
        case nodes.Call(node=function, args=given, kwargs=named, dyn_args=None, dyn_kwargs=None):
            keywords = (f"{each.key}={python_of(each.value)}" for each in named)
            return f"{python_of(function)}({', '.join([*map(python_of, given), *keywords])})"
        case nodes.BinExpr(left=left, operator=operator, right=right):
            return f"({python_of(left)} {operator} {python_of(right)})"
        case nodes.UnaryExpr(operator=operator, node=inner):
            return f"({operator} {python_of(inner)})"
        case nodes.Compare(expr=first, ops=others):
            rest = (f"{_COMPARISONS[each.op]} {python_of(each.expr)}" for each in others)
            return f"({python_of(first)} {' '.join(rest)})"
        case nodes.CondExpr(test=test, expr1=then, expr2=nodes.Node() as otherwise):
            return f"({python_of(then)} if {python_of(test)} else {python_of(otherwise)})"
        case nodes.Concat(nodes=parts):
            return f"({' + '.join(f'str({python_of(part)})' for part in parts)})"
        case nodes.Test(name="none", node=inner):
            return f"({python_of(inner)} is None)"
        case nodes.Test(name="string", node=inner):
            return f"isinstance({python_of(inner)}, str)"
        case nodes.Filter(name=name, node=nodes.Node() as inner, args=given, kwargs=[]):
            if python := _FILTERS.get((name, len(given))):
                return python.format(*map(python_of, [inner, *given]))
    raise NoPythonError(node)
