import ast
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from fetchcache import Session, deduped
from fetchcache.otel import metrics_hook
from tests.helpers import ROOT, counting, python

# From the bottom up. A module may import from its own layer and from those before it. The record
# of tool calls is one of the parts that a session builds, so it stands below the rest of dedup.
LAYERS = """
    errors support keys core stores hosts dedup.calls dedup.journal dedup.conversations
    session functions dedup agents http http.aiohttp http.__init__
    documents otel cli __main__ __init__
"""
SOURCES = {
    ".".join(path.relative_to(ROOT / "fetchcache").with_suffix("").parts): ast.parse(
        path.read_text()
    )
    for path in (ROOT / "fetchcache").rglob("*.py")
}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def layer_of(name):
    layers = LAYERS.split()
    return layers.index(max((it for it in layers if f"{name}.".startswith(f"{it}.")), key=len))


def test_imports_point_down():
    for module, tree in SOURCES.items():
        for name in imports(tree):
            if name.startswith("fetchcache."):
                imported = layer_of(name.removeprefix("fetchcache."))
                assert imported <= layer_of(module), f"{module} imports {name}"


def test_the_http_rules_know_no_client_library():
    rules = [name for name in SOURCES if layer_of(name) <= layer_of("http")]
    assert "http.decide" in rules
    assert [it for name in rules for it in imports(SOURCES[name]) if it.startswith("aiohttp")] == []


def test_every_class_says_what_it_is():
    nodes = [node for tree in SOURCES.values() for node in ast.walk(tree)]
    assert [
        it.name for it in nodes if isinstance(it, ast.ClassDef) and not ast.get_docstring(it)
    ] == []


def test_importing_loads_no_heavy_library():
    loaded = python("-c", "from fetchcache import *; import sys; print(*sys.modules)").split()
    assert not {"aiohttp", "tenacity", "redis", "trafilatura", "msgspec", "yarl"} & set(loaded)


@pytest.mark.parametrize(
    ("missing", "code", "extra"),
    [
        ("trafilatura", "import fetchcache.documents", "documents"),
        ("opentelemetry", "import fetchcache.otel", "otel"),
        ("msgspec", "fetchcache.Session('s', ttl=1, store='sqlite:///x.db')", "sqlite"),
        ("redis", "fetchcache.Session('s', ttl=1, store='redis://127.0.0.1')", "redis"),
    ],
)
def test_a_missing_extra_gives_the_install_command(missing, code, extra):
    script = f"import sys, fetchcache; sys.modules[{missing!r}] = None; {code}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"pip install 'fetchcache[{extra}]'" in done.stderr


def test_the_typing_sample():
    command = ("-m", "mypy", "--strict", "--follow-imports=silent", "tests/typing_sample.py")
    assert "Success" in python(*command, cwd=ROOT)


async def test_opentelemetry_metrics():
    reader = InMemoryMetricReader()
    fetch = counting(lambda name: "x" * 400 if name else 1 / 0, namespace="pages")
    read = deduped("read", verify=False)(fetch)
    async with Session(on_event=metrics_hook(MeterProvider([reader]))) as session:
        await fetch("a"), await read("a"), await read("a")
        with pytest.raises(ZeroDivisionError):
            await fetch("")
    points = {
        (metric.name, *point.attributes.values()): point.value
        for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        for point in metric.data.data_points
    }
    assert points.pop(("fetchcache.hit.duration", "pages")) > 0
    assert points == {
        ("fetchcache.events", "miss", "pages"): 2,
        ("fetchcache.events", "hit", "pages"): 1,
        ("fetchcache.events", "stub", "read"): 1,
        ("fetchcache.events", "error", "pages", "ZeroDivisionError"): 1,
        ("fetchcache.hit.size", "pages"): 400,
        ("fetchcache.stub.tokens", "read"): session.stats.tokens_saved,
    }
