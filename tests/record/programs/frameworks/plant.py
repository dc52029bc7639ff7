"""Plants a bug in a framework's code, in memory, and leaves its files and line numbers alone."""

import gc
from pathlib import Path
from types import CodeType, FunctionType


def plant(module, old, new, count=1):
    """Runs `module` from now on as if its source had `new` for its first `count` of `old`."""
    source = Path(module.__file__).read_text()
    assert old in source, f"{module.__file__} has no {old!r}"
    assert old.count("\n") == new.count("\n")
    edited = compile(source.replace(old, new, count), module.__file__, "exec", dont_inherit=True)
    codes = {(code.co_name, code.co_firstlineno): code for code in nested(edited)}
    for function in gc.get_objects():
        if type(function) is FunctionType and function.__code__.co_filename == module.__file__:
            old_code = function.__code__
            function.__code__ = codes.get((old_code.co_name, old_code.co_firstlineno), old_code)


def nested(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)
