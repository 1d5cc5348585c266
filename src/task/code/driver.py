"""Runs a program on each input that the runner sends, and replies with its output.

Arguments: the seconds for a case, a compiled program or "", a function's name or "", and whether
that takes integer keys. The program runs in a child process, which stops itself after each case
and is continued for the next. No expected output ever enters the sandbox.

Every solution waits for this file's imports, so they are few.
"""

import sys

del sys.path[0]

import atexit
import builtins
import ctypes
import io
import os
import resource
import symtable
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from types import CodeType
    from typing import Any, NoReturn
else:
    # The public module imports `enum`, which is slow.
    import _signal as signal

TICK_SECONDS = 0.05
# A case that takes longer than this in a reused process starts again in a new one.
REUSED_SECONDS = 0.1
STACK_BYTES = 1 << 30
MAX_ERROR_BYTES = 16 << 10
NAME_ERROR_EXIT = 77
PR_SET_DUMPABLE = 4
# The sets' own checkers import all of these for the program, and many solutions rely on that.
PRELUDE = (
    "string re datetime collections heapq bisect copy math random statistics itertools functools "
    "operator io sys json builtins typing"
)

libc = ctypes.CDLL(None)


def memory_file() -> int:
    descriptor: int = libc.memfd_create(b"case", 1)
    if descriptor < 0:
        # A sandbox with no memory cgroup forbids that call. Its /tmp has a limit of its own.
        return os.open("/tmp", os.O_TMPFILE | os.O_RDWR, 0o600)
    return descriptor


def replace_content(descriptor: int, content: bytes) -> None:
    os.ftruncate(descriptor, 0)
    if content and os.pwrite(descriptor, content, 0) != len(content):
        sys.exit("the sandbox has no memory for the input")
    os.lseek(descriptor, 0, os.SEEK_SET)


def size_of(descriptor: int) -> int:
    return os.fstat(descriptor).st_size


def global_names(table: symtable.SymbolTable) -> "set[str]":
    names = {it.get_name() for it in table.get_symbols() if it.is_global()}
    return names.union(*map(global_names, table.get_children()))


def uses_undefined_name(source: str) -> bool:
    table = symtable.symtable(source, "solution.py", "exec")
    defined = {it.get_name() for it in table.get_symbols() if it.is_assigned() or it.is_imported()}
    return bool(global_names(table) - defined - set(vars(builtins)))


def import_prelude() -> "dict[str, Any]":
    names: dict[str, Any] = {}
    exec("\n".join(f"from {module} import *" for module in PRELUDE.split()), names)  # noqa: S102
    return names | {module: sys.modules[module] for module in PRELUDE.split()}


def with_integer_keys(value: "Any") -> "Any":
    if isinstance(value, dict) and all(key.removeprefix("-").isdecimal() for key in value):
        return {int(key): item for key, item in value.items()}
    return value


class Child:
    """The program's side. Only `compile` runs in the driver's own process."""

    def __init__(self) -> None:
        self.binary, self.function, self.takes_integer_keys = sys.argv[2:]
        self.input, self.output, self.error = memory_file(), memory_file(), memory_file()
        self.null = os.open(os.devnull, os.O_RDWR)
        self.prelude: dict[str, Any] = {}
        self.code: CodeType

    def compile(self, program: bytes) -> None:
        source = program.decode("utf-8-sig", "replace")
        self.code = compile(source, "solution.py", "exec", dont_inherit=True)
        if uses_undefined_name(source):
            self.prelude = import_prelude()

    def main(self) -> "NoReturn":
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        if self.binary:
            self.open_streams(self.input, self.output)
            os.execv(self.binary, [self.binary])
        sys.argv[:] = ["solution.py"]
        sys.setrecursionlimit(50_000)
        try:
            if self.function:
                self.call_function()
            else:
                self.run_script()
        except Exception as error:  # noqa: BLE001
            with open(self.error, "w", errors="replace", closefd=False) as sys.stderr:
                sys.__excepthook__(type(error), error, error.__traceback__)
            os._exit(NAME_ERROR_EXIT if isinstance(error, NameError) else 1)

    def open_streams(self, stdin: int, stdout: int) -> None:
        """The last case may have closed or replaced them."""
        for number, descriptor in enumerate((stdin, stdout, self.null)):
            os.dup2(descriptor, number)
        streams = {}
        for number, name in enumerate(("stdin", "stdout", "stderr")):
            mode = "w" if number else "r"
            stream = open(number, mode, io.DEFAULT_BUFFER_SIZE, newline="\n", closefd=False)  # noqa: SIM115
            streams[name] = streams[f"__{name}__"] = stream
        vars(sys).update(streams)
        if self.prelude:
            self.prelude.update(streams)

    def new_module(self, name: str) -> "dict[str, Any]":
        module = sys.modules[name] = type(sys)(name)
        vars(module).update(self.prelude)
        return vars(module)

    def run_script(self) -> "NoReturn":
        pid, exit_handlers = os.getpid(), atexit._ncallbacks()
        while True:
            self.open_streams(self.input, self.output)
            names = self.new_module("__main__")
            try:
                exec(self.code, names)  # noqa: S102
            except SystemExit:
                pass
            threading = sys.modules.get("threading")
            has_threads = threading is not None and threading.active_count() > 1
            if has_threads or atexit._ncallbacks() != exit_handlers or os.getpid() != pid:
                # The interpreter's own exit waits for the rest of the output.
                sys.exit(0)
            for stream in (sys.stdout, sys.__stdout__):
                if stream is not None and not getattr(stream, "closed", False):
                    stream.flush()
            # This flushes the files that the program opened.
            names.clear()
            sys.stdin, sys.stdout = sys.__stdin__, sys.__stdout__
            os.kill(pid, signal.SIGSTOP)

    def call_function(self) -> "NoReturn":
        import json

        dumps, loads = json.dumps, json.loads
        self.open_streams(self.null, self.null)
        names = self.new_module("solution")
        exec(self.code, names)  # noqa: S102
        while True:
            arguments = loads(os.pread(self.input, size_of(self.input), 0))
            if self.takes_integer_keys:
                arguments = map(with_integer_keys, arguments)
            if hasattr(names.get("Solution"), self.function):
                function = getattr(names["Solution"](), self.function)
            elif self.function in names:
                function = names[self.function]
            else:
                raise LookupError(f"the program does not define `{self.function}`")
            # Only NumPy's values have `tolist`; any other object is an error.
            result = dumps(function(*arguments), default=lambda it: it.tolist())
            replace_content(self.output, result.encode())
            os.kill(os.getpid(), signal.SIGSTOP)


class Supervisor:
    """Starts, continues and limits the child."""

    def __init__(self, child: Child) -> None:
        self.child = child
        self.case_seconds = float(sys.argv[1])
        self.pid = 0
        self.max_output = 0
        self.seconds_left = self.cpu_seconds = 0.0
        self.exceeded = ""
        signal.signal(signal.SIGALRM, self.on_tick)

    def read_cpu_seconds(self) -> float:
        # The id of another process's CPU clock, as `clock_getcpuclockid` computes it.
        return time.clock_gettime(~self.pid << 3 | 2)

    def is_waiting_for_machine(self) -> bool:
        for thread in os.listdir(f"/proc/{self.pid}/task"):
            with open(f"/proc/{self.pid}/task/{thread}/stat", "rb") as stat:
                if stat.read().rpartition(b")")[2].split()[0] in (b"R", b"D"):
                    return True
        return False

    def on_tick(self, *_: object) -> None:
        """Charges the time spent computing or sleeping, but not waiting for a processor."""
        if not self.pid:
            return
        try:
            before, self.cpu_seconds = self.cpu_seconds, self.read_cpu_seconds()
            used = self.cpu_seconds - before
            self.seconds_left -= used if self.is_waiting_for_machine() else max(used, TICK_SECONDS)
            if self.seconds_left < 0 or size_of(self.child.output) > self.max_output:
                self.exceeded = "time_limit" if self.seconds_left < 0 else "output_limit"
                os.kill(self.pid, signal.SIGKILL)
        except OSError:
            pass  # The process or one of its threads has just ended.

    def end_process(self) -> None:
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            self.pid = 0

    def run(self, content: bytes) -> str:
        """Runs one case, in the stopped child if there is one, and returns its status."""
        child = self.child
        for descriptor, start in ((child.input, content), (child.output, b""), (child.error, b"")):
            replace_content(descriptor, start)
        self.exceeded = ""
        if self.pid:
            self.seconds_left = min(REUSED_SECONDS, self.case_seconds)
            self.cpu_seconds = self.read_cpu_seconds()
            os.kill(self.pid, signal.SIGCONT)
        else:
            self.seconds_left, self.cpu_seconds = self.case_seconds, 0.0
            self.pid = os.fork()
            if self.pid == 0:
                child.main()
        signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
        _, status = os.waitpid(self.pid, os.WUNTRACED)
        signal.setitimer(signal.ITIMER_REAL, 0)
        if not os.WIFSTOPPED(status):
            self.pid = 0
        elif self.exceeded:
            self.end_process()
        if self.exceeded or size_of(child.output) > self.max_output:
            return self.exceeded or "output_limit"
        if self.pid or status == 0:
            return "ok"
        if os.WEXITSTATUS(status) == NAME_ERROR_EXIT and not child.binary and not child.prelude:
            child.prelude = import_prelude()
            return "name_error"
        if not size_of(child.error):
            code = os.waitstatus_to_exitcode(status)
            cause = f"exit code {code}" if code > 0 else f"signal {-code}"
            replace_content(child.error, f"The program ended with {cause}.".encode())
        return "runtime_error"


def reply(status: str, is_reused: bool, output: bytes, error: bytes) -> None:
    header = f"{status} {is_reused:d} {len(output)} {len(error)}\n"
    unsent = memoryview(header.encode() + output + error)
    while unsent:
        unsent = unsent[os.write(1, unsent) :]


def main() -> None:
    # The program runs as the same user, and must not reach this process's memory or streams.
    libc.prctl(PR_SET_DUMPABLE, ctypes.c_ulong(0))
    _, most = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(
        resource.RLIMIT_STACK, (most if 0 <= most < STACK_BYTES else STACK_BYTES, most)
    )
    requests = sys.stdin.buffer
    program = requests.read(int(requests.readline()))
    child = Child()
    supervisor = Supervisor(child)
    try:
        if not child.binary:
            child.compile(program)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        requests.read(int(requests.readline().split()[0]))
        reply("compile_error", False, b"", ascii(error).encode()[:MAX_ERROR_BYTES])
        return
    for header in requests:
        length, supervisor.max_output, needs_new_process = map(int, header.split())
        content = requests.read(length)
        if needs_new_process:
            supervisor.end_process()
        is_reused = supervisor.pid != 0
        status = supervisor.run(content)
        if status == "name_error":
            # The program may define a name of the prelude only after using it.
            is_reused, status = False, supervisor.run(content)
        output = os.pread(child.output, min(size_of(child.output), supervisor.max_output), 0)
        error_start = max(0, size_of(child.error) - MAX_ERROR_BYTES)
        reply(status, is_reused, output, os.pread(child.error, MAX_ERROR_BYTES, error_start))
    supervisor.end_process()


main()
