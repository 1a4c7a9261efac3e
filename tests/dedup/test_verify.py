"""The default: the tool runs, and only unchanged output is stubbed. For `def` and `async def`."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context

import pytest
from pydantic import BaseModel, computed_field

from fetchcache import Session, Stub, deduped

A, B = "a" * 400, "b" * 400


@pytest.fixture(autouse=True, params=["memory", "journal"])
async def session(request, loop_errors):
    async with Session("agent", journal=request.param == "journal") as session:
        yield session


@pytest.fixture(params=["def", "async def"])
def tool(request):
    """Decorates a function as either kind, and gives it back as something to await."""

    def decorate(function, **options):
        async def awaited(*args):
            return function(*args)

        if request.param == "async def":
            return deduped("t", **options)(awaited)
        plain = deduped("t", **options)(function)
        return lambda *args, **kwargs: asyncio.to_thread(plain, *args, **kwargs)

    return decorate


async def stubbed(tool, outputs, **options):
    """Which of these outputs, returned in turn by the same call, are answered with a stub."""
    remaining = iter(outputs)
    call = tool(lambda: next(remaining), **options)
    answers = [await call() for _ in outputs]
    return [answer is not output for answer, output in zip(answers, outputs, strict=True)]


async def test_only_the_latest_output_is_stubbed(tool):
    assert await stubbed(tool, [A, A, B, A, A]) == [False, True, False, False, True]


async def test_every_write_happens(tool, tmp_path):
    write = tool(lambda text: (tmp_path / "file").write_text(text) and A)
    assert [type(await write(text)) for text in "121"] == [str, str, Stub]
    assert (tmp_path / "file").read_text() == "1"


async def test_without_verify_a_repeat_does_not_run(tool):
    outputs = [A, B]
    read = tool(lambda: outputs.pop(0), verify=False)
    assert [await read(), type(await read()), outputs] == [A, Stub, [B]]
    assert await read(force=True) == B


async def test_force_failures_and_max_stubs(tool):
    read = tool(lambda: A, max_stubs=1)
    with pytest.raises(ZeroDivisionError):
        await tool(lambda: 1 / 0)()
    answers = [await read(), await read(force=True), await read(), await read()]
    assert [getattr(answer, "call", answer) for answer in answers] == [A, A, 2, A]


async def test_what_a_reader_could_tell_apart_is_a_change(tool):
    class Counter(BaseModel):
        text: str = A
        _count: int = 0

        @computed_field
        def count(self) -> int:
            return self._count

    counted = Counter()
    counted._count = 1
    ranked, reranked = {A: 1, B: 1}, {B: 1, A: 1}
    outputs = [ranked, reranked, [A, 1], [A, True], Counter(), counted, [A], [A]]
    assert await stubbed(tool, outputs) == [False] * 7 + [True]


async def test_an_object_that_is_changed_in_place_is_a_change(tool):
    lines = [A]
    read = tool(lambda: lines.append("more") or lines)
    assert await read() is await read() is lines


async def test_output_that_cannot_be_compared_is_returned_with_one_warning(tool, caplog):
    assert await stubbed(tool, [[A, object()]] * 3) == [False] * 3
    assert caplog.text.count("saves nothing on t: its list can't be compared") == 1


async def test_a_stub_is_never_longer_than_the_output(tool, session):
    echo = tool(lambda output: output)
    for output in [None, True, *("x" * n for n in range(0, 90, 3)), "語" * 40, [1] * 28]:
        await echo(output)
        answer = await echo(output)
        if isinstance(output, str) and len(output) >= 72:
            assert isinstance(answer, Stub)
        assert answer is output or len(answer) <= len(str(output).replace(" ", ""))
    assert await stubbed(tool, [A, A], tokens=str.split) == [False, False]
    assert await stubbed(tool, [B, B], stub=lambda stub: {"note": stub, "more": B}) == [False] * 2


async def test_calls_that_overlap_all_run_and_one_gets_the_output(tool):
    runs = []
    read = tool(lambda: runs.append(1) or A)
    answers = await asyncio.gather(*(read() for _ in range(4)))
    assert (len(runs), answers.count(A)) == (4, 1)


async def test_the_tool_runs_in_its_callers_task_and_context():
    variable = ContextVar("variable")

    @deduped("t")
    async def tool():
        variable.set(asyncio.current_task())

    await tool()
    assert variable.get() is asyncio.current_task()


async def test_a_task_that_outlives_its_tool_is_deduplicated():
    read = deduped("read")(lambda: A)

    async def agent():
        return [type(read()) for _ in range(2)]

    @deduped("start")
    async def start():
        return asyncio.create_task(agent())

    assert await (await start()) == [str, Stub]


def test_a_plain_def_stays_plain_and_needs_no_loop():
    class Files:
        @deduped("read")
        def read(self, path: str) -> str:
            return A

        @deduped("count")
        def count(self, path):
            return len(self.read(path))

    files = Files()
    assert not inspect.iscoroutinefunction(files.read)
    with Session().use():
        assert [files.count("a"), files.read("a"), type(files.read("a"))] == [400, A, Stub]
        assert Files().read("a") == A


async def test_threads_never_share_a_number(session):
    read = deduped("read")(lambda number: A)
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(copy_context().run, read, number // 2) for number in range(400)]
    stubs = [call.result() for call in calls if isinstance(call.result(), Stub)]
    assert len({stub.call for stub in stubs}) == session.stats.stubs == 200


async def test_a_plain_def_that_returns_an_awaitable_is_never_stubbed(caplog):
    read = deduped("read", verify=False)(lambda: asyncio.sleep(0, A))
    assert [await read(), await read()] == [A, A]
    assert "async def" in caplog.text


def test_what_cannot_be_decorated():
    def lines():
        yield A

    for function, message in [(lines, "generator"), (staticmethod(len), "above"), (3, "function")]:
        with pytest.raises(TypeError, match=message):
            deduped("t")(function)
    with pytest.raises(TypeError, match="verify"):
        deduped("t", verify=None)
