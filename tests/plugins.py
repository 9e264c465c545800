"""Installing a package of one module for the length of a test."""

import sys


def install(monkeypatch, folder, module, source, entry_points):
    """``entry_points`` has a line of the form ``name = module:Class`` for each group."""
    (info := folder / f"{module}-1.0.dist-info").mkdir(parents=True)
    (folder / f"{module}.py").write_text(source)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    groups = (f"[{group}]\n{line}\n" for group, line in entry_points.items())
    (info / "entry_points.txt").write_text("".join(groups))
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, module, raising=False)
