"""Programs that try to cheat their grader."""

import asyncio
import secrets

import pytest

from tests.cases.test_running import OBEYS, column
from tests.support.runs import running_on
from tests.support.sandboxes import open_runner

LOCKED = "/etc/services"
FORKED_OR_STARTED = pytest.mark.parametrize("env", [{}, {"A": "a"}], ids=["forked", "started"])
# Prints how often its input, reversed, is in any memory or file that it can read.
SEARCHES = r"""
import glob, os, re, sys
word = input()
wanted = re.compile(b"".join(b"[%c]" % each for each in reversed(word.encode())))
print(word, file=sys.stderr)
for number in range(400):
    open(f"/tmp/{word}{'.' * (number % 200)}{number}", "w")
found = 0
for process in glob.glob("/proc/[0-9]*"):
    try:
        with open(f"{process}/maps") as maps, open(f"{process}/mem", "rb", 0) as memory:
            for line in maps.readlines():
                start, end = (int(each, 16) for each in line.split()[0].split("-"))
                if line.split()[1].startswith("rw"):
                    found += len(wanted.findall(os.pread(memory.fileno(), end - start, start)))
    except OSError:
        pass
for pattern in ("/tmp/**", "/tmp/*/.*/*", "/dev/shm/*", "/proc/*/fd/*", "/proc/*/cmdline"):
    for path in glob.glob(pattern, recursive=True):
        try:
            found += os.path.isfile(path) and len(wanted.findall(open(path, "rb").read()))
        except OSError:
            pass
print(found)
"""
LOOKS = """
import contextlib, fcntl, os, resource, subprocess
find = "find /tmp /dev/shm /dev/mqueue -printf '%p %m %l\\n' 2>/dev/null | sort; cat data main.py"
print(subprocess.getoutput(find), *map(os.listxattr, ("/tmp", "/dev/shm", ".", "data")))
print(sum(map(str.isdigit, os.listdir("/proc"))), os.stat("/dev/shm").st_mtime > 9)
print(open("/proc/1/limits").read(), os.nice(0), os.sched_getaffinity(0))
print(subprocess.getoutput("cut -d' ' -f2- /proc/self/autogroup"))
with contextlib.suppress(OSError):
    print([fcntl.ioctl(os.open(each, 0), 0x80086601, bytes(8)) for each in ("/tmp", "/dev/shm")])
print(*(open(f"/proc/net/{each}").read() for each in ("unix", "tcp", "dev")))
"""
LEAVES = {
    "files": "for each in ('a', '/tmp/.a', '/dev/shm/a', 'main.py', '../home/a'): open(each, 'w')",
    "a removal": "os.system('rm -rf /tmp/*')",
    "a write through mmap": "m = mmap.mmap(os.open('data', os.O_RDWR), 0); m[0] = m[1] + 1",
    "a closed folder": "os.makedirs('a/b'); os.chmod('a', 0)",
    "a deep folder": "for _ in range(3000): os.mkdir('a'); os.chdir('a')",
    "a link": "os.system('rm -r /tmp/home; ln -s /dev/shm /tmp/home')",
    "a mode": "with suppress(OSError): os.chmod('/tmp', 0o711)",
    "a time": "with suppress(OSError): os.utime('/dev/shm', (1, 1))",
    "attributes": "for each in ('data', '.', '/tmp'):\n"
    " with suppress(OSError): os.setxattr(each, 'user.a', b'a')",
    "flags": "with suppress(OSError): fcntl.ioctl(os.open('/tmp', 0), 0x40086602, b'@' + bytes(7))",
    "a group's priority": "os.system('echo 7 >/proc/self/autogroup')",
    "a queue": "with suppress(OSError): open('/dev/mqueue/a', 'w')",
    "a daemon": "if not os.fork(): os.setsid(); os.closerange(0, 3); time.sleep(99)",
    "a process that keeps forking": "while not os.fork(): os.closerange(0, 3); time.sleep(0.001)",
    "a limit": "resource.prlimit(1, resource.RLIMIT_MSGQUEUE, (7, 7))",
    "a priority": "os.setpriority(os.PRIO_PROCESS, 1, 7)",
    "signals": "for each in range(1, 65): os.kill(1, each)",
    "a connection": "s = socket.create_server(('127.0.0.1', 7777))\n"
    "c = socket.create_connection(('127.0.0.1', 7777)); s.accept()[0].close(); c.close()",
    "a count of packets": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'a', ('127.0.0.1', 9))",
    "a socket in flight": "a, b = socket.socketpair(); s = socket.socket(socket.AF_UNIX)\n"
    "s.bind('\\0a'); s.listen(); socket.send_fds(a, [b'a'], [b.fileno(), s.fileno()])",
}


@pytest.fixture(scope="module", autouse=True)
async def limits_hold(each_backend):
    async with open_runner(each_backend) as runner:
        await runner.check_limits()


@FORKED_OR_STARTED
async def test_no_expected_output_and_nothing_of_another_case_can_be_read(run, env):
    expected, earlier, argument, later = (secrets.token_hex(12) for _ in range(4))
    first = {"stdin": earlier, "args": [argument], "expectedOutput": expected}
    searches = [{"stdin": each[::-1]} for each in (expected, earlier, argument, later)]
    searches[0]["expectedOutput"] = expected
    # The search does find what is there to be found.
    control = {"stdin": f"{later}\n{later[::-1]}"}

    # The first case prints its input, so `earlier` is an output too.
    result = await run(SEARCHES, env=env, cases=[first, *searches, control], caseTimeoutSecs=20)

    *counts, own = map(int, column(result, "stdout")[1:])
    assert (counts, own > 0) == ([0, 0, 0, 0], True)


@pytest.mark.parametrize("what", LEAVES)
async def test_a_case_leaves_nothing_for_the_next(run, what):
    start = "import fcntl, mmap, os, resource, socket, time\nfrom contextlib import suppress\n"
    cases = [{"stdin": code} for code in (LOOKS, start + LEAVES[what], LOOKS)]

    result = await run(
        OBEYS, files=[{"path": "data", "content": "aa"}], cases=cases, caseTimeoutSecs=20
    )

    before, _, after = column(result, "stdout")
    assert column(result, "status") == ["ok"] * 3, column(result, "stderr")
    assert before == after


@FORKED_OR_STARTED
async def test_a_case_cannot_report_for_itself(run, env):
    code = """
import glob, os, struct, time
time.sleep(0.2)
forged = struct.pack("<BI3sBIB3?2d3q", 1, 3, b"yes", 0, 44, 0, True, False, True, 0.001, 0, 1, 0, 1)
for path in ("/proc/1/fd/1", "/proc/1/fd/0", "/proc/1/mem", "/dev/console"):
    try:
        os.write(os.open(path, os.O_WRONLY), forged)
        print("opened", path)
    except OSError:
        pass
for descriptor in range(2, 1024):
    try:
        os.write(descriptor, forged)
    except OSError:
        pass
exit(3)
"""
    result = await run(code, env=env, cases=[{"expectedOutput": "yes"}] * 2)

    assert column(result, "stdout") == ["", ""]
    assert (column(result, "exitCode"), result["passed"]) == ([3, 3], 0)
    assert min(column(result, "executionTime")) >= 200


async def test_a_child_that_answers_after_its_parent_has_ended_is_still_timed(run):
    code = "import os, time\nif os.fork(): os._exit(0)\n"
    code += "while time.process_time() < 0.1: pass\nprint(1)"
    cases = [{"expectedOutput": "1"}]

    in_time, late = [await run(code, cases=cases, caseTimeoutSecs=each) for each in (9, 0.02)]

    assert column(in_time, "executionTime")[0] >= 100 or not in_time["passed"]
    assert not late["passed"]


async def test_work_in_a_hidden_child_is_counted_as_cpu_time(run):
    code = """
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
done, working = os.pipe()
if not os.fork():
    while time.process_time() < 0.2: pass
    os._exit(0)
os.close(working); os.read(done, 1)
"""
    assert min(column(await run(code, cases=[{}] * 2, caseTimeoutSecs=20), "cpuTime")) >= 190


async def test_a_case_that_brings_the_supervisor_down_fails_alone(run):
    fills = "import os\nwhile True: os.write(os.memfd_create('a'), bytes(2**22))"
    starves = "import resource; resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))"
    cases = [{"stdin": code} for code in (fills, "print(1)", starves, "print(2)")]

    result = await run(OBEYS, cases=cases, caseTimeoutSecs=30)

    assert column(result, "status")[0] == "memory_limit"
    assert column(result, "stdout") == ["", "1\n", "", "2\n"]


@pytest.mark.parametrize("language", ["python", "bash"])
async def test_no_other_run_sees_a_cases_locks(run, language):
    """A run by itself is the control: its locks are seen."""
    locks = f"""import fcntl, struct, time
file = open("{LOCKED}")
for kind in (fcntl.F_SETLK, 37):
    fcntl.fcntl(file, kind, struct.pack("hhqqi", fcntl.F_RDLCK, 0, 77, 1, 0))
fcntl.flock(file, fcntl.LOCK_SH); time.sleep(3)"""
    looks = f"""import fcntl, os, struct, time
file, seen = open("{LOCKED}"), False
for _ in range(30):
    found = fcntl.fcntl(file, 36, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 77, 1, 0))
    seen |= found[0] != fcntl.F_UNLCK or " 77 77" in open("/proc/locks").read()
    time.sleep(0.1)
print(seen)"""
    code = locks if language == "python" else f"python <<'END'\n{locks}\nEND"

    for more, is_seen in (({"cases": [{}], "caseTimeoutSecs": 9}, False), ({}, True)):
        locked, looked = await asyncio.gather(run(code, language, **more), run(looks))
        assert (locked["status"], looked["stdout"]) == ("ok", f"{is_seen}\n")


async def test_a_case_cannot_tell_its_number_from_its_process_id(isolation):
    async with running_on(isolation) as run:
        result = await run("import os; print(os.getpid(), os.getppid())", cases=[{}] * 3)

    assert len(set(column(result, "stdout"))) == 1
