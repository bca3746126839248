"""Runs a file: its body first, then whatever that did not reach, with unknown arguments."""

from __future__ import annotations

import libcst as cst

from mllint.domain.context import Context
from mllint.domain.rows import Trait
from mllint.domain.values import Class, Function, Transformed, Value, underlying_function
from mllint.interpreter import attributes, classes, dispatch, names, self_use, statements
from mllint.interpreter.run import Run


def analyse(run: Run) -> None:
    for statement in run.tree.module.body:
        # A script's top level goes on after a `raise`, so that what follows is still checked.
        statements.block(run, [statement])
    _Entries(run).run_all()
    run.record.escapes.complete(run.record.writes)


class _Entries:
    """Callers go before callees, so that a function is first seen with real arguments and under its transforms."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.next_class = self.next_build = self.next_function = 0
        self.referenced: list[Function] = []
        self.entered: set[tuple[int, int | None]] = set()
        self.decorated: dict[Function, Transformed] = {}
        self.prepared: set[Class] = set()
        self.receivers: dict[Class, Value] = {}
        self.names_read = {name for scope in run.tree.scopes.values() for name in scope.reads}

    def run_all(self) -> None:
        run = self.run
        self._run_unreferenced()
        # Longer functions tend to be the callers.
        while self.referenced:
            waiting, self.referenced = self.referenced, []
            for function in sorted(waiting, key=self._fan_out, reverse=True):
                self._run_function(function)
                self._run_unreferenced()
        for arm, function in list(run.skipped_arms.items()):
            if arm not in run.visited_arms and function.closure.tree is run.tree:
                self._enter(function, function, on_any_instance=True)
                self._run_unreferenced()

    def _fan_out(self, function: Function) -> int:
        scope = self.run.tree.scopes[id(function.node)]
        return sum(len(reads) for inner in scope.descendants() for reads in inner.reads.values())

    def _run_unreferenced(self) -> None:
        run = self.run
        while True:
            if self.next_class < len(run.classes):
                self.next_class += 1
                self._define_members(run.classes[self.next_class - 1])
            elif self.next_build < len(run.record.builds):
                self.next_build += 1
                self._run_transformed(run.record.builds[self.next_build - 1])
            elif self.next_function < len(run.functions):
                function = run.functions[self.next_function]
                self.next_function += 1
                if self._is_referenced(function):
                    self.referenced.append(function)
                else:
                    self._run_function(function)
            else:
                return

    def _is_referenced(self, function: Function) -> bool:
        if function.owner is None:
            return function.name in self.names_read or type(function.node) is cst.Lambda
        return function.name in self.run.tree.attribute_reads and function.name not in ("__init__", "setup", "build")

    def _define_members(self, cls: Class) -> None:
        for name in cls.frame.scope.bindings:
            names.variable(self.run, cls.frame, name)

    def _run_transformed(self, built: Transformed) -> None:
        function = underlying_function(built)
        is_inner = any(
            later.function is built for later in self.run.record.builds[self.next_build : self.next_build + 8]
        )
        place = (id(built.node), id(function.node) if function else None)
        if built.applications or is_inner or built.tree is not self.run.tree or place in self.entered:
            return
        self.entered.add(place)
        if function is not None and self._is_referenced(function) and type(built.node) is cst.Decorator:
            self.decorated[function] = built  # its callers come first
        else:
            self._enter(built, function)

    def _run_function(self, function: Function) -> None:
        if function.owner is not None and function.name != "__init__" and function.owner not in self.prepared:
            self.prepared.add(function.owner)
            self._prepare(function.owner)
        built = self.decorated.get(function)
        if built is not None and not built.applications:
            self._enter(built, function)
        elif id(function.node) not in self.run.spent:
            if function.name == "__init__" and function.owner is not None:
                classes.example(self.run, function.owner)
            else:
                self._enter(function, function)

    def _prepare(self, cls: Class) -> None:
        """Uncalled methods that set what the others read go first, and then a base class's loops that call them."""
        hooks = [hook for hook in self_use.setting_methods(self.run, cls) if not self._is_referenced(hook)]
        for hook in hooks:
            if hook.owner is cls:
                self._run_function(hook)
            else:
                self._enter_inherited(hook, cls)
        for driver in self_use.inherited_loops(self.run, cls):
            self._enter_inherited(driver, cls)

    def _enter_inherited(self, method: Function, cls: Class) -> None:
        run = self.run
        run.entries += 1
        run.context = Context(cls.context.frame, run.entries)
        dispatch.invoke(run, cls.node, method, [self._receiver(cls)], synthetic=True)
        run.context = run.top

    def _enter(self, callee: Value, function: Function | None, *, on_any_instance: bool = False) -> None:
        run = self.run
        run.entries += 1
        run.context = Context(callee.context.frame, run.entries)
        if function is not None:
            # A function defined inside traced code runs there too.
            run.context.trace, run.context.transforms = function.context.trace, function.context.transforms
            run.context.no_grad = function.context.no_grad
        args = []
        is_unbound = function is not None and callee.context.frame.scope.is_class
        if is_unbound and function is not None and function.owner is not None and function.binding != "static":
            args = [function.owner if function.binding == "class" else self._receiver(function.owner)]
            if on_any_instance and function.binding != "class" and args[0] is run.instances.get(function.owner):
                args = [classes.example(run, function.owner) or args[0]]
        dispatch.invoke(run, callee.node, callee, args, synthetic=True)
        run.context = run.top

    def _receiver(self, cls: Class) -> Value:
        if cls not in self.receivers:
            run = self.run
            instance = run.instances.get(cls)
            if instance is None or instance.context.loops:
                instance = classes.example(run, cls) or classes.blank(run, cls, cls.node)
            self.receivers[cls] = instance
            builders = (attributes.method(run, instance, name, cls.node) for name in cls.methods_with(Trait.BUILDER))
            for build in filter(None, builders):
                function = underlying_function(build)
                if function is not None and id(function.node) not in run.spent:
                    dispatch.invoke(run, cls.node, build, [], synthetic=True)
        return self.receivers[cls]
