import os
import pty
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.running import cli, finish, start

SESSION = ("--session", "s")
LONG = "print('word ' * 50)"
OUTPUT = b"word " * 50 + b"\n"


def python(code):
    return sys.executable, "-c", code


def run_into(stdout, *flags):
    """Runs LONG with this stdout, and returns the footer."""
    command = (sys.executable, "-m", "fetchcache", "run", *SESSION, *flags, "--", *python(LONG))
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, check=True).stderr


def stubs_in(output):
    return [line.startswith(b"# run: already") for line in output.splitlines()]


async def run(code, *flags, **options):
    return await cli("run", *SESSION, "--reader", "harness", *flags, "--", *python(code), **options)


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
    Path("data").write_bytes(b"changed" * 20)
    assert (await run(code)).out == b"changed" * 20
    Path("elsewhere").mkdir()
    Path("elsewhere/data").write_bytes(b"changed" * 20)
    assert (await run(code, cwd="elsewhere")).out == b"changed" * 20


async def test_run_never_stubs_or_records_a_failure():
    code = "import sys; print('same' * 50); sys.exit(int(input()))"
    results = [await run(code, input=status) for status in (b"3", b"0", b"3")]
    assert [(done.code, done.out) for done in results] == [
        (n, b"same" * 50 + b"\n") for n in (3, 0, 3)
    ]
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


async def test_run_with_a_stub_loads_no_asyncio(monkeypatch):
    await run(LONG)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = await run(LONG)
    assert stubs_in(done.out) == [True]
    assert "fetchcache.dedup.journal" in done.err
    assert "asyncio" not in done.err


async def test_run_never_prints_a_stub_longer_than_the_output():
    code = "print('x' * 75)"
    await run(code)
    assert (await run(code, "--format", "json")).out == b"x" * 75 + b"\n"
    assert stubs_in((await run(code)).out) == [True]
    assert [(await run("print('ok')")).out for _ in range(2)] == [b"ok\n"] * 2


@pytest.mark.parametrize("flags", [(), ("--reader", "harness")])
def test_run_never_stubs_into_a_file(tmp_path, flags):
    with (tmp_path / "log").open("wb") as log:
        footers = [run_into(log, *flags) for _ in range(2)]
    assert (tmp_path / "log").read_bytes() == OUTPUT * 2
    assert b"stdout is a file" in footers[1]


async def test_run_does_not_count_discarded_output_as_seen():
    run_into(subprocess.DEVNULL, "--reader", "harness")
    assert (await run(LONG)).out == OUTPUT


def socket_pair():
    return [end.detach() for end in socket.socketpair()]


@pytest.mark.parametrize("open_ends", [os.pipe, socket_pair, pty.openpty])
def test_run_stubs_only_for_the_pipe_or_terminal_that_got_the_output(open_ends):
    for runs in (2, 1):  # a new terminal gets the number of the one just closed
        reading, writing = open_ends()
        seen = []
        for _ in range(runs):
            run_into(writing)
            seen += stubs_in(os.read(reading, 4096))
        os.close(reading), os.close(writing)
        assert seen == [False, True][:runs]


def test_run_does_not_take_a_named_pipe_for_one_reader(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for _ in range(2):
        both_ends = os.open(tmp_path / "fifo", os.O_RDWR)
        run_into(both_ends)
        assert os.read(both_ends, 4096) == OUTPUT
        os.close(both_ends)


async def test_run_keeps_named_readers_apart():
    outputs = [(await run(LONG, "--reader", name)).out for name in "abab"]
    assert stubs_in(b"".join(outputs)) == [False, False, True, True]
    assert (await run(LONG, "--reader", "")).code == 2


async def test_run_inside_a_named_readers_command_has_no_name(monkeypatch):
    monkeypatch.setenv("FETCHCACHE_SESSION_ID", "s")
    inner = '"$0" -m fetchcache run -- seq 100 | wc -l'
    script = ("sh", "-c", f"{inner}; {inner}", sys.executable)
    assert (await cli("run", "--reader", "harness", "--", *script)).out.split() == [b"100"] * 2


@pytest.mark.parametrize("name", ["HUP", "QUIT"])
async def test_run_passes_on_a_hangup_or_a_quit(name):
    code = (
        f"import os, signal, time; signal.signal(signal.SIG{name}, lambda *_: os._exit(3));"
        f" os.write(1, b'so far'); os.kill(os.getppid(), signal.SIG{name}); time.sleep(20)"
    )
    assert (await run(code, start_new_session=True))[:2] == (3, b"so far")


@pytest.mark.parametrize("flags", [(), SESSION])
def test_run_dies_of_ctrl_c_so_that_a_script_stops(flags):
    terminal, inner = pty.openpty()
    code = "import os, time; os.write(1, b'so far'); os.write(2, b'\\n'); time.sleep(20)"
    command = (sys.executable, "-m", "fetchcache", "run", *flags, "--", *python(code))
    on_terminal = f"import os, sys; os.login_tty({inner}); os.execv(sys.argv[1], sys.argv[1:])"
    with subprocess.Popen((*python(on_terminal), *command), pass_fds=[inner]) as process:
        seen = b""
        while b"\n" not in seen:
            seen += os.read(terminal, 4096)
        os.write(terminal, b"\x03")
        assert process.wait() == -signal.SIGINT
    assert b"so far" in seen + os.read(terminal, 4096)
    os.close(terminal), os.close(inner)


def test_run_does_not_wait_for_what_the_command_leaves_running():
    script = "exec 3<&0; (read -r word <&3; echo $word) & seq 100"
    command = (sys.executable, "-m", "fetchcache", "run", *SESSION, "--reader", "harness")
    for word in (b"one", b"two"):
        with subprocess.Popen(
            (*command, "--", "sh", "-c", script), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process:
            assert process.wait(20) == 0
            lines = process.communicate(word)[0].split()
        assert lines == [*(b"%d" % n for n in range(1, 101)), word]


async def test_run_works_in_a_folder_that_has_been_removed(tmp_path):
    (tmp_path / "gone").mkdir()
    script = 'rmdir "$PWD"; "$0" -m fetchcache run --session s -- echo ran'
    done = await cli("run", "--", "sh", "-c", script, sys.executable, cwd=tmp_path / "gone")
    assert done[:2] == (0, b"ran\n")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the original environment")
@pytest.mark.parametrize("given", [None, "C", "C.UTF-8"])
async def test_run_leaves_the_locale_as_it_was(given, monkeypatch):
    for name in ("LANG", "LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(name, raising=False)
    if given:
        monkeypatch.setenv("LC_CTYPE", given)
    done = await cli("run", *SESSION, "--", "printenv", "LC_CTYPE")
    assert done.out.decode().strip() == (given or "")
