"""Checks that the imports in src/ point down, that none run in a circle, and that no two types share a name."""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

type Name = tuple[str, ...]

# Each folder may use only those that come after it.
ORDER: dict[Name, str] = {
    (): "cli daemon http retention audit mongo archive policy model",
    ("retention",): "subjects operator restore purge run ttl holds pipeline permit mistakes base",
    ("mongo",): "delete write control read catalog connect pace",
    ("archive",): "copy remove read write store format",
}
NOT_CODE = re.compile(r"""//[^\n]*|r(#+)".*?"\1|\br"[^"]*"|'(?:[^'\\]|\\.)'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
USE = re.compile(r"(pub(?:\([^)]*\))? )?\buse ([^;]+);")
TYPE = re.compile(r"^(?:pub(?:\([^)]*\))? )?(?:struct|enum|trait|type) (\w+)", re.MULTILINE)


def leaves(tree: str) -> Iterator[tuple[Name, str]]:
    """Each path in a `use`, with the name that it binds."""
    stack: list[Name] = [()]
    for text, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        path, _, alias = text.strip().partition(" as ")
        whole = stack[-1] + tuple(part for part in path.split("::") if part and (part != "self" or not stack[-1]))
        if mark == "{":
            stack.append(whole)
        elif path:
            yield whole, alias or whole[-1]
        if mark == "}":
            stack.pop()


class Crate:
    def __init__(self, root: Path) -> None:
        self.code: dict[Name, str] = {}
        for file in sorted(set(root.rglob("*.rs")) - {root / "main.rs"}):
            module = tuple(part for part in file.relative_to(root).with_suffix("").parts if part not in ("mod", "lib"))
            self.code[module] = NOT_CODE.sub("", file.read_text()).partition("#[cfg(test)]\nmod tests {")[0]
        self.bound = {
            module: {name: path for _, tree in USE.findall(code) for path, name in leaves(tree)}
            for module, code in self.code.items()
        }

    def resolve(self, module: Name, path: Name) -> tuple[Name, Name] | None:
        """The module that defines what `path` names, and the rest of the path. None for another crate's."""
        if path[0] not in ("crate", "super", "self") and (*module, path[0]) not in self.code:
            return None
        for position, part in enumerate(path):
            if part in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[part]
            elif (*module, part) in self.code and not (position == len(path) - 1 and part in self.bound[module]):
                module = (*module, part)
            elif part in self.bound[module] and f"fn {part}(" not in self.code[module]:
                return self.resolve(module, self.bound[module][part] + path[position + 1 :])
            else:
                return module, path[position:]
        return module, ()

    def imports(self, module: Name) -> Iterator[tuple[Name, str]]:
        """A re-export is no import. It counts for whoever uses it."""
        code = self.code[module]
        paths = [path for is_public, tree in USE.findall(code) if not is_public for path, _ in leaves(tree)]
        paths += [tuple(path.split("::")) for path in re.findall(r"\b[a-z_]+(?:::\w+)+", USE.sub("", code))]
        for path in paths:
            if found := self.resolve(module, path):
                yield found[0], path[-1]

    def calls(self) -> Iterator[tuple[Name, Name, str]]:
        """A method that another file adds to a type needs no import. Those with a telling name of their own count."""
        homes = defaultdict(set)
        for module, code in self.code.items():
            for name in re.findall(r"\bfn (\w+_\w+)", code):
                homes[name].add(module)
        added = {
            name: module
            for module, code in self.code.items()
            for owner, body in re.findall(r"^impl(?:<[^>]*>)? (\w+)(?:<[^>]*>)? \{(.*?)^\}", code, re.M | re.S)
            if owner not in TYPE.findall(code)
            for name in re.findall(r"pub(?:\([^)]*\))? (?:async )?fn (\w+)", body)
            if len(homes[name]) == 1
        }
        for module, code in self.code.items():
            for name in added.keys() & re.findall(r"\.(\w+)\(", code):
                yield module, added[name], name


def fork(a: Name, b: Name) -> tuple[Name, str, str]:
    """The folder that holds both, and the entry of it that holds each."""
    depth = next((at for at, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]), min(len(a), len(b)))
    return a[:depth], (*a, "mod")[depth], (*b, "mod")[depth]


def problems(crate: Crate) -> Iterator[str]:
    imports = {(module, *used) for module in crate.code for used in crate.imports(module)}
    uses: dict[Name, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for module, target, name in sorted(imports | set(crate.calls())):
        folder, user, used = fork(module, target)
        order = ORDER.get(folder, "").split()
        if user in order and used in order and order.index(used) < order.index(user):
            yield f"{'/'.join(module)} uses {name} from {'/'.join(target)}, which lies above it"
        elif user != used and (module, target, name) in imports:
            uses[folder][user].add(used)
    for folder, graph in uses.items():
        while True:
            try:
                graphlib.TopologicalSorter(graph).prepare()
                break
            except graphlib.CycleError as error:
                circle = error.args[1][::-1]
                yield f"imports run in a circle in src/{'/'.join(folder)}: {' -> '.join(circle)}"
                graph[circle[0]].remove(circle[1])
    for *folder, entry in filter(None, crate.code):
        if entry not in ORDER.get(tuple(folder), entry).split():
            yield f"{'/'.join([*folder, entry])} has no place in the order of its folder"
    homes = defaultdict(list)
    for module, code in crate.code.items():
        for name in TYPE.findall(code):
            homes[name].append("/".join(module))
    yield from (f"{name} names several types: {', '.join(all)}" for name, all in sorted(homes.items()) if len(all) > 1)


if __name__ == "__main__":
    sys.exit("\n".join(problems(Crate(Path(__file__).parent.parent / "src"))) or None)
