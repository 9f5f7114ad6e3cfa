"""Programs that try to get out, to see out, or to lie."""

import asyncio
import os
import secrets
import socket
from pathlib import Path

import pytest

from harness.services import eventually
from tests.support.leftovers import processes_named

FORBIDDEN_CALLS = """
    ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp mount umount2 pivot_root chroot
    open_tree move_mount unshare setns clone3 bpf perf_event_open io_uring_setup keyctl add_key
    request_key userfaultfd init_module finit_module kexec_load reboot swapon name_to_handle_at
    open_by_handle_at personality syslog acct quotactl vmsplice msgget shmget fanotify_init fsopen
"""


async def test_dangerous_system_calls_do_not_exist(guarded_runner):
    # With these arguments, a call that the filter let through would fail for another reason.
    allowed = await guarded_runner.saw(f"""
        import ctypes, errno, json
        libc, seccomp = ctypes.CDLL(None, use_errno=True), ctypes.CDLL("libseccomp.so.2")
        found = {{}}
        for name in {FORBIDDEN_CALLS.split()}:
            number = seccomp.seccomp_syscall_resolve_name(name.encode())
            assert number > 0, name
            libc.syscall(number, *[ctypes.c_long(-1)] * 6)
            found[name] = errno.errorcode[ctypes.get_errno()]
        print(json.dumps(found))
    """)
    # Docker before 23 answers EPERM for whatever a profile leaves out.
    refusals = {"ENOSYS"} if guarded_runner.isolation.backend == "native" else {"ENOSYS", "EPERM"}
    assert {name: why for name, why in allowed.items() if why not in refusals} == {}


async def test_a_new_user_namespace_cannot_be_made(guarded_runner):
    outcome = await guarded_runner.run("unshare --user --map-root-user id -u; echo $?", "bash")
    assert outcome.stdout == "1\n"
    cloned = await guarded_runner.saw("""
        import ctypes, os
        number = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(b"clone")
        pid = ctypes.CDLL(None).syscall(number, 0x10000000 | 17, 0, 0, 0, 0)
        print(pid) if pid else os._exit(0)
    """)
    assert cloned == -1


async def test_only_ordinary_sockets_exist(guarded_runner):
    made = await guarded_runner.saw("""
        import json, socket as s
        kinds = {
            "tcp": (s.AF_INET, s.SOCK_STREAM, 0), "raw": (s.AF_INET, s.SOCK_RAW, 1),
            "packet": (s.AF_PACKET, s.SOCK_RAW, 0), "vsock": (s.AF_VSOCK, s.SOCK_STREAM, 0),
            "crypto": (s.AF_ALG, s.SOCK_SEQPACKET, 0), "netfilter": (s.AF_NETLINK, s.SOCK_RAW, 12),
        }
        def works(kind):
            try:
                return bool(s.socket(*kind))
            except OSError:
                return False
        print(json.dumps([name for name, kind in kinds.items() if works(kind)]))
    """)
    assert made == ["tcp"]


async def test_servers_on_the_host_cannot_be_reached(guarded_runner, tmp_path):
    names = [str(tmp_path / "socket"), f"\0tollbox-{secrets.token_hex(4)}"]
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(names[0], family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX) as abstract,
    ):
        if os.uname().sysname == "Linux":
            abstract.bind(names[1])
            abstract.listen()
        results = await guarded_runner.saw(f"""
            import errno, json, socket
            tries = [socket.socket().connect_ex({tcp.getsockname()})]
            tries += [socket.socket(socket.AF_UNIX).connect_ex(name) for name in {names}]
            print(json.dumps([errno.errorcode.get(each) for each in tries]))
        """)
    assert results == ["ECONNREFUSED", "ENOENT", "ECONNREFUSED"]


async def test_the_hosts_files_are_not_there(guarded_runner, tmp_path):
    (tmp_path / "secret").write_text("x")
    paths = [tmp_path / "secret", Path(__file__).resolve(), "/etc/machine-id", "/run/docker.sock"]
    paths += ["/dev/kmsg", "/dev/loop0", "/dev/mem", "/proc/1/root/etc/passwd", "/etc/shadow"]
    readable = await guarded_runner.saw(f"""
        import json, os
        print(json.dumps([path for path in {list(map(str, paths))} if os.access(path, os.R_OK)]))
    """)
    assert readable == []


async def test_the_hosts_environment_and_processes_are_not_there(guarded_runner, monkeypatch):
    monkeypatch.setenv("SERVER_SECRET", "hunter2")
    await asyncio.gather(*(guarded_runner.run("") for _ in range(8)))  # Uses up what booted before.
    seen = await guarded_runner.saw("""
        import glob, json, os
        names = [open(path).read().strip() for path in glob.glob("/proc/[0-9]*/comm")]
        descriptors = [n for n in range(3, 1024) if os.path.exists(f"/proc/self/fd/{n}")]
        print(json.dumps([sorted(names), descriptors, open("/proc/self/environ").read()]))
    """)
    assert seen[:2] == [["init", "python"], []]
    assert "hunter2" not in seen[2]
    assert "TOLLBOX" not in seen[2]


async def test_kernel_settings_cannot_be_opened_for_writing(guarded_runner):
    # The program only opens them, so that a failure of this test changes nothing on the host.
    opened = await guarded_runner.saw("""
        import glob, json, os
        paths = ["/proc/sysrq-trigger", "/proc/sys/kernel/core_pattern"]
        for folder in ("/proc/sys/vm", "/proc/sys/fs", "/sys/fs/cgroup", "/sys/fs/cgroup/*"):
            paths += glob.glob(f"{folder}/*")
        def opens(path):
            try:
                return os.open(path, os.O_WRONLY) > 0
            except OSError:
                return False
        print(json.dumps([path for path in paths if opens(path)]))
    """)
    assert opened == []


async def test_the_supervisor_can_be_neither_read_nor_killed(guarded_runner):
    outcome = await guarded_runner.run("""
        import os, signal
        for name in ("mem", "environ", "fd/1"):
            try:
                open(f"/proc/1/{name}", "rb")
                print("opened", name)
            except OSError:
                pass
        for number in signal.valid_signals():
            os.kill(1, number)
        open("out/still", "w").write("here")
        raise SystemExit(3)
    """)
    assert (outcome.status, outcome.exit_code, outcome.output) == ("error", 3, "")
    assert [file.path for file in outcome.files] == ["out/still"]


async def test_status_and_time_cannot_be_forged(guarded_runner):
    outcome = await guarded_runner.run(
        r"""
        import os, time
        for stream in (1, 2):
            os.write(stream, b"\xff" + b"0" * 24 + b"0 1 0 0\n")
        print('{"status": "ok", "exitCode": 0, "executionTime": 1}')
        time.sleep(99)
        """,
        seconds=2,
    )
    assert (outcome.status, outcome.exit_code) == ("timeout", 137)
    assert outcome.milliseconds >= 1990
    assert outcome.stderr == "\ufffd" + "0" * 24 + "0 1 0 0\n"


async def test_detached_children_die_with_the_program(guarded_runner):
    name = f"orphan-{secrets.token_hex(3)}"
    outcome = await guarded_runner.run(
        f"""
        cp /bin/sleep {name}; (trap '' HUP TERM; setsid ./{name} 300 &)
        until pgrep {name} >/dev/null; do sleep 0.1; done; pgrep -c {name}
        """,
        "bash",
    )
    assert (outcome.status, outcome.stdout) == ("ok", "1\n")
    await eventually(lambda: not processes_named(name))


async def test_only_regular_files_come_back_from_out(guarded_runner):
    outcome = await guarded_runner.run(
        """
        cd out
        ln -s /etc/passwd link; ln -s /etc folder-link; ln -s loop loop; mkfifo fifo
        truncate -s 1T sparse; echo hidden >locked; chmod 0 locked; echo x >$'\\xff'; echo ok >fine
        mkdir -p $(printf 'd/%.0s' {1..60})
        """,
        "bash",
    )
    assert [(file.path, file.content) for file in outcome.files] == [("out/fine", "ok\n")]
    reasons = {each.path.split("/")[1]: each.reason for each in outcome.omitted}
    assert {reasons[name] for name in ("link", "folder-link", "loop", "fifo")} == {
        "not a regular file"
    }
    assert "16 MiB" in reasons["sparse"]
    assert reasons["locked"] == "not readable"
    assert "UTF-8" in reasons["\ufffd"]
    assert "deep" in reasons["d"]


async def test_out_itself_cannot_be_made_to_lead_elsewhere(guarded_runner):
    outcome = await guarded_runner.run("rmdir out; ln -s /etc out", "bash")
    assert (outcome.files, [each.path for each in outcome.omitted]) == ([], ["out"])


async def test_a_program_cannot_plant_code_in_the_collector(guarded_runner):
    outcome = await guarded_runner.run(
        """
        for name in json stat sitecustomize; do echo 'print("planted"); exit()' >$name.py; done
        printf '#!/bin/sh\\necho planted' >python; chmod +x python; echo ok >out/fine
        """,
        "bash",
    )
    assert ([file.content for file in outcome.files], outcome.output) == (["ok\n"], "")


async def test_nothing_is_left_for_the_next_run(guarded_runner):
    places = "/tmp /tmp/home /tmp/work /dev/shm /dev /var/tmp /usr/lib /opt / ${PATH//:/ }"
    planted = await guarded_runner.run(
        f"for d in {places}; do echo x >$d/mark && echo $d; done", "bash"
    )
    assert planted.stdout.split() == ["/tmp", "/tmp/home", "/tmp/work", "/dev/shm"]
    found = await guarded_runner.run(f"for d in {places}; do ls $d/mark; done 2>/dev/null", "bash")
    assert found.stdout == ""


@pytest.mark.parametrize("path", ["../x", "/etc/x", "a/../../x", "..\\x", "a/./b", "a//b", "a\0b"])
async def test_an_uploaded_path_cannot_climb(service, path):
    body = {
        "code": "1",
        "language": "py",
        "tier": "basic",
        "files": [{"path": path, "content": ""}],
    }
    reply = await service.execute(body, service.wallet().pay())
    assert (reply.status_code, service.revenue()) == (400, 0)
    assert "files[0].path" in reply.json()["message"]
