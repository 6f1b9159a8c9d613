import ast
import re
import subprocess
import sys
from pathlib import Path

import weft
from weft import _native

PACKAGE = Path(weft.__file__).parent


def test_the_command_is_installed_beside_python():
    command = Path(sys.executable).with_name("weft")
    assert weft.__version__ in subprocess.check_output([command, "--version"], text=True)
    assert subprocess.run([command, "opt"], capture_output=True, check=False).returncode == 2


def test_the_module_needs_neither_libtorch_nor_the_libraries_that_it_was_built_with():
    libraries = dict(re.findall(r"(\S+) => (\S+)", subprocess.check_output(["ldd", _native.__file__], text=True)))
    assert not [name for name in libraries if re.match("lib(torch|c10|cuda)", name)]
    bundled = [path for name, path in libraries.items() if re.match("lib(deflate|fmt|hwy|zip)[.]", name)]
    assert all(Path(path).is_relative_to(PACKAGE) for path in bundled)


def test_the_stub_declares_what_the_module_has():
    def declared(body):
        names = (
            getattr(x, "name", None) or ast.unparse(x).split()[0].rstrip(":")
            for x in body
            if not isinstance(x, ast.Expr | ast.Import | ast.ImportFrom)
        )
        return {name for name in names if not name.startswith("_")}

    def defined(scope):
        return {name for name in vars(scope) if not name.startswith("_")}

    stub = ast.parse((PACKAGE / "_native.pyi").read_text())
    assert declared(stub.body) == defined(_native)
    for node in stub.body:
        if isinstance(node, ast.ClassDef):
            assert declared(node.body) == defined(getattr(_native, node.name))
    assert (PACKAGE / "py.typed").exists()


def test_every_public_name_exists():
    assert all(hasattr(weft, name) for name in weft.__all__)
