import sys
from pathlib import Path

from tests.cli.running import cli, finish, start


async def run(code, *flags, **options):
    return await cli("run", "--session", "s", *flags, "--", sys.executable, "-c", code, **options)


async def test_run_stubs_a_repeat_but_always_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = bytes(range(256)) * 10
    Path("data").write_bytes(data)
    code = "import os; os.write(1, open('data', 'rb').read()); os.write(2, b'ran\\n')"
    first, second = await run(code), await run(code)
    assert (first.out, first.err) == (data, "ran\n# fetchcache: call #1, ~1,600 tokens\n")
    assert second.out.startswith(b"# run: already returned in call #1 (~")
    assert second.out.endswith(b"pass --force to repeat\n")
    assert second.err.startswith("ran\n# fetchcache: same as call #1, ~1,58")
    assert (await run(code, "--force")).out == data
    monkeypatch.setenv("FETCHCACHE_FOOTER", "off")
    quiet = await run(code, "--format", "json")
    assert (quiet.column("dup_of_call"), quiet.err) == ([3], "ran\n")
    Path("data").write_bytes(b"changed")
    assert (await run(code)).out == b"changed"
    Path("elsewhere").mkdir()
    Path("elsewhere/data").write_bytes(b"changed")
    assert (await run(code, cwd="elsewhere")).out == b"changed"


async def test_run_never_stubs_or_records_a_failure():
    code = "import sys; print('same'); sys.exit(int(input()))"
    results = [await run(code, input=status) for status in (b"3", b"0", b"3")]
    assert [(done.code, done.out) for done in results] == [(n, b"same\n") for n in (3, 0, 3)]
    assert (await run("import os; os.kill(os.getpid(), 9)")).code == 137
    assert (await cli("run", "--session", "s", "--", "no-such-command")).code == 127


async def test_run_passes_long_output_through():
    assert [len((await run("print('x' * 2**25)")).out) for _ in range(2)] == [2**25 + 1] * 2


async def test_run_passes_a_signal_on_and_keeps_what_was_printed():
    code = "import os, time; os.write(1, b'so far'); os.write(2, b'\\n'); time.sleep(60)"
    process = await start("run", "--session", "s", "--", sys.executable, "-c", code)
    await process.stderr.readline()
    process.terminate()
    assert (await finish(process))[:2] == (143, b"so far")


async def test_run_without_a_session_uses_no_shell_and_loads_no_aiohttp():
    done = await cli("run", "echo", "$HOME;", "--force", flags=["-X", "importtime"])
    assert done.out == b"$HOME; --force\n"
    assert "FETCHCACHE_SESSION_ID" in done.err
    assert "aiohttp" not in done.err
    assert "asyncio" not in done.err
