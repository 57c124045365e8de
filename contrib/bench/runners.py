"""How each contestant is run once."""

import json
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
PORT = 13337
TIME_OUT = 120
MIB = 1 << 20
TRAFFIC_FLAGS = ["-std=c++20", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", f"-I{SOURCE}/framework"]


@dataclass
class Sample:
    """The time of one transfer, and the floor at that moment if it is known; both in nanoseconds."""
    time: float
    floor: float | None = None


Measure = Callable[[], Sample]


def count_for(size: int) -> int:
    """Round trips that take a few tenths of a second at most."""
    return min(200_000, max(5, 400_000_000 // (size + 2000)))


def timed(command: list[str]) -> Measure:
    def measure() -> Sample:
        start = time.perf_counter_ns()
        run(command)
        return Sample(time.perf_counter_ns() - start)
    return measure


class Ferry:
    def __init__(self, bindir: Path) -> None:
        self.bindir = bindir

    def launch(self, ranks: int = 2) -> list[str]:
        return [str(self.bindir / "ferry_run"), "-n", str(ranks), "--timeout", str(TIME_OUT)]

    def processors(self) -> list[str]:
        """The processor on which each rank runs."""
        report = 'echo $FERRY_RANK $(grep Cpus_allowed_list /proc/self/status | grep -o "[0-9]*" | head -n 1)'
        lines = run(self.launch() + ["--bind-to", "core", "sh", "-c", report]).splitlines()
        return [line.split()[1] for line in sorted(lines)]

    def test(self, name: str, size: int, options: str = "", ranks: int = 2, times: int = 1) -> Measure:
        # With more ranks, all share the two processors.
        binding = [] if ranks == 2 else ["taskset", "-c", ",".join(self.processors())]

        def measure() -> Sample:
            arguments = [str(self.bindir / "ferry_perf"), name, "--size", str(size), "--json"] + options.split()
            row = json.loads(run(binding + self.launch(ranks) + arguments))
            return Sample(times * 1e3 / row["rate_mps"], row.get("floor_ns") if ranks == 2 else None)
        return measure

    def traffic(self, options: str = "") -> list[str]:
        return self.launch() + [str(self.bindir / "ferry_perf"), "traffic", "--json"] + options.split()

    def start_and_finish(self) -> Measure:
        return timed(self.launch() + [str(self.bindir / "ferry_info"), "--routes"])

    def under(self, software: str) -> list[str]:
        """What to put before a command of that software's, for it to run on ferry."""
        lines = run([str(self.bindir / "ferry_info"), "--env", software])
        return ["env"] + [word for word in shlex.split(lines) if word != "export"]

    def provider_traffic(self, scratch: Path) -> list[str]:
        root = self.bindir.resolve().parent
        libdir = root / "lib/.libs" if (root / "lib/.libs").exists() else root / "lib"
        program = build(["c++"], "fabric_traffic.cpp", scratch / "fabric_traffic", *TRAFFIC_FLAGS,
                        f"-I{SOURCE}/framework/include", f"-L{libdir}", f"-Wl,-rpath,{libdir}", "-lferry", "-lfabric")
        return self.under("libfabric") + self.launch() + ["--bind-to", "core", program]


def build(compiler: list[str], source: str, program: Path, *flags: str) -> str:
    if not program.exists():
        run(compiler + ["-O2", str(SOURCE / "contrib/bench" / source), *flags, "-o", str(program)])
    return str(program)


class Mpich:
    def __init__(self, prefix: Path, scratch: Path) -> None:
        self.prefix = prefix
        self.scratch = scratch
        self.name = f"MPICH {version_in(run([str(prefix / 'bin/mpichversion')]))}"
        self.ways: dict[str, list[str]] = {
            "shm": [], "ucx": ["MPIR_CVAR_NOLOCAL=1", "MPIR_CVAR_CH4_NETMOD=ucx", "UCX_TLS=sm,self"]}

    def traffic(self, way: str | None) -> list[str]:
        """Without a way, the environment chooses."""
        program = build(["env", "MPICH_CXX=c++", str(self.prefix / "bin/mpicxx")], "mpi_traffic.cpp",
                        self.scratch / "mpi_traffic-mpich", *TRAFFIC_FLAGS, f"-Wl,-rpath,{self.prefix}/lib")
        launcher = [str(self.prefix / "bin/mpiexec.hydra"), "-n", "2", "-bind-to", "core"]
        return ["env"] + (self.ways[way] if way else []) + launcher + [program]


class OpenMpi:
    def __init__(self, prefix: Path, scratch: Path, ferry: Ferry) -> None:
        self.mpirun = [str(prefix / "bin/mpirun"), "--allow-run-as-root"]
        self.version = version_in(run(self.mpirun[:1] + ["--version"]))
        self.shared_memory = "vader" if self.version.startswith("4.") else "sm"
        self.name = f"Open MPI {self.version}"
        self.ways = [self.shared_memory] + (["ucx"] if "pml: ucx" in run([str(prefix / "bin/ompi_info")]) else [])
        self.ferry = ferry
        self.scratch = scratch
        self.prefix = prefix
        self.program = self.build("mpicc", "mpi_peer.c")

    def build(self, compiler: str, source: str, *flags: str) -> str:
        return build(["env", "OMPI_CC=cc", "OMPI_CXX=c++", str(self.prefix / "bin" / compiler)], source,
                     self.scratch / f"{Path(source).stem}-{self.version}", *flags)

    def launch(self, way: str, options: str = "-n 2 --bind-to core") -> list[str]:
        """`way` is ferry, for what ferry_info --env sets; ob1 or cm, for that PML on ferry; ucx; or a BTL under ob1."""
        ours = self.ferry.under(f"openmpi{self.version[0]}") if way in ("ferry", "ob1", "cm") else []
        choice = {"ferry": "", "ob1": "--mca pml ob1",
                  "cm": "--mca pml cm --mca btl_ofi_mode 0",
                  "ucx": "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=sm,self"}
        return ours + self.mpirun + options.split() + choice.get(way, f"--mca pml ob1 --mca btl {way},self").split()

    def launch_debians(self, way: str, program: str) -> list[str]:
        """Debian's programs run on Open MPI 5 too."""
        return self.launch(way) + ["env", f"LD_LIBRARY_PATH={self.prefix}/lib", program]

    def traffic(self, way: str) -> list[str]:
        return self.launch(way) + [self.build("mpicxx", "mpi_traffic.cpp", *TRAFFIC_FLAGS)]

    def pingpong(self, size: int) -> Measure:
        command = self.launch(self.shared_memory) + [self.program, str(size), str(count_for(size))]
        return lambda: Sample(float(run(command).split()[-1]))

    def ring(self, ranks: int, laps: int) -> Measure:
        options = f"-n {ranks} --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
        command = ["taskset", "-c", ",".join(self.ferry.processors())] + self.launch(self.shared_memory, options)
        return lambda: Sample(float(run(command + [self.program, "8", str(laps)]).split()[-1]))

    def start_and_finish(self) -> Measure:
        return timed(self.launch(self.shared_memory) + [self.program])

    def netpipe(self, way: str, size: int) -> Measure:
        def measure() -> Sample:
            with tempfile.NamedTemporaryFile("r") as output:
                options = ["-p", "0", "-l", str(size), "-u", str(size), "-n", str(count_for(size) // 2)]
                run(self.launch_debians(way, "NPopenmpi") + ["-o", output.name] + options)
                mebibits_per_second = float(output.read().split()[1])  # it has more digits than the time
            return Sample(8e9 * size / MIB / mebibits_per_second)
        return measure

    def lammps(self, way: str) -> Measure:
        options = ["-in", "/usr/share/lammps/examples/melt/in.melt", "-log", "none"]
        command = ["env", "OMP_NUM_THREADS=1"] + self.launch_debians(way, "lmp") + options
        return lambda: Sample(1e9 * float(run(command).split("Loop time of")[1].split()[0]))

    def hpcc(self, way: str, figure: str, nanoseconds: Callable[[float], float]) -> Measure:
        lines = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
        (self.scratch / "hpccinf.txt").write_text(re.sub(r"(?m)^2( +Ps)", r"1\1", lines))
        output = self.scratch / "hpccoutf.txt"

        def measure() -> Sample:
            output.unlink(missing_ok=True)
            run(["env", "-C", str(self.scratch), "OMP_NUM_THREADS=1"] + self.launch_debians(way, "hpcc"))
            return Sample(nanoseconds(float(output.read_text().split(f"\n{figure}=")[1].split()[0])))
        return measure


class Ucx:
    def __init__(self, prefix: Path, processors: list[str]) -> None:
        self.perftest = str(prefix / "bin/ucx_perftest")
        self.version = version_in(run([str(prefix / "bin/ucx_info"), "-v"]))
        self.processors = processors

    def test(self, name: str, size: int) -> Measure:
        transport = [] if name.startswith(("ucp_", "tag_")) else ["-x", "posix", "-d", "memory"]
        count = count_for(size) * (1 if name.endswith("_lat") else 5)
        options = ["-t", name, "-s", str(size), "-n", str(count), "-w", str(count // 10 + 1), "-f", "-v"]

        # With CMA on offer, UCX 1.22 takes it even for memory that it has mapped, and is slower.
        tls = "posix,self" if name in ("ucp_put_bw", "ucp_get", "ucp_fadd") else "sm,self"

        def measure() -> Sample:
            def command(rank: int) -> list[str]:
                placement = ["-p", str(PORT), "-c", self.processors[rank]]
                return ["env", f"UCX_TLS={tls}", self.perftest] + placement + transport
            return Sample(1e9 / float(run_pair(command(1), command(0) + options).split(",")[-1]))
        return measure


def fi_pingpong(provider: str, size: int, count: int, processors: list[str]) -> Measure:
    def command(rank: int, port_option: str) -> list[str]:
        return ["taskset", "-c", processors[rank], "fi_pingpong", "-p", provider, "-e", "rdm", "-S", str(size),
                "-I", str(count), port_option, str(PORT)]

    def measure() -> Sample:
        # Of its figures, the bytes per microsecond have the most digits.
        return Sample(1e3 * size / float(run_pair(command(1, "-B"), command(0, "-P")).split()[-3]))
    return measure


def provides(prefix: Path, program: str) -> bool:
    return shutil.which(program, path=prefix / "bin") is not None


def version_in(text: str) -> str:
    return str(re.findall(r"\d+\.\d+", text)[0])


def run_pair(server_command: list[str], client_command: list[str]) -> str:
    """The last line of the client."""
    with subprocess.Popen(server_command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for_listener(server)
            last_line = run(client_command + ["127.0.0.1"]).splitlines()[-1]
            server.wait(TIME_OUT)
        finally:
            server.kill()
    return last_line


def wait_for_listener(server: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + TIME_OUT
    while not any(f":{PORT:04X} " in line and " 0A " in line for line in open("/proc/net/tcp")):
        if server.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"the server did not start: {server.args!r}")
        time.sleep(0.002)


def run(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIME_OUT + 10)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout
