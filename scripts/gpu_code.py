"""Checks the machine code in CUDA object files: gpu_code.py OBJECT... It needs cuobjdump."""

import functools
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

# Where a kernel's parameters start in its constant bank.
PARAMETER_OFFSETS = {"sm_80": 0x160, "sm_90a": 0x210}
INSTRUCTION_BYTES = 16

# Patterns for demangled names. Precision 0 is Float32.
TENSOR_CORE_GEMM = r"(latency|throughput)_gemm<"
FLOAT32_GEMM = r"(latency|throughput)_gemm<.*Precision\)0|tiled_gemm<float"
ANY_GEMM = r"_gemm\b|sum_gemm_splits|apply_epilogue"
ELEMENTWISE = r"interpret_map|map_(dense|multi_tensor|strided)|convert_strided|transpose_|sum_quads"
RELU = r"map_dense<0>"


@dataclass
class Kernel:
    name: str
    architecture: str
    resources: dict[str, int]
    opcodes: list[str] = field(default_factory=list)
    loops: list[slice] = field(default_factory=list)

    def count_opcodes(self, pattern: str, span: slice = slice(None)) -> int:
        return sum(re.match(pattern, opcode) is not None for opcode in self.opcodes[span])

    def count_instructions(self) -> int:
        return len(self.opcodes) - self.count_opcodes("NOP")

    def count_parameter_bytes(self) -> int:
        return self.resources["CONSTANT[0]"] - PARAMETER_OFFSETS[self.architecture]

    def count_in_main_loop(self, pattern: str = "") -> int:
        """The main loop is the longest that loads and multiplies. The others recompute NaNs."""
        multiply = "HG?MMA" if self.count_opcodes("HG?MMA") else "FFMA"
        loops = [
            loop
            for loop in self.loops
            if self.count_opcodes("LDG", loop) and self.count_opcodes(multiply, loop)
        ]
        return self.count_opcodes(pattern, max(loops, key=lambda loop: loop.stop - loop.start))

    def count_early_accesses(self) -> int:
        """The global accesses that come before the first programmatic wait."""
        first_wait = self.opcodes.index("ACQBULK") if "ACQBULK" in self.opcodes else 0
        return self.count_opcodes(r"LDG|STG|ATOMG|RED\b", slice(first_wait))


def run_tool(*command: str, text: str | None = None) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def read_kernels(path: str) -> list[Kernel]:
    dump = run_tool("c++filt", text=run_tool("cuobjdump", "-res-usage", "-sass", path))
    kernels: dict[tuple[str, str], Kernel] = {}
    architecture = name = ""
    for line in dump.splitlines():
        if found := re.match(r"\s+/\*([0-9a-f]+)\*/\s+(?:@\S+ )?([\w.]+)([^;]*)", line):
            kernel = kernels[architecture, name]
            kernel.opcodes.append(found[2])
            if found[2].startswith("BRA") and (target := re.search("0x[0-9a-f]+", found[3])):
                first = int(target[0], 16) // INSTRUCTION_BYTES
                if first < len(kernel.opcodes):
                    kernel.loops.append(slice(first, len(kernel.opcodes)))
        elif found := re.match(r"arch = (\w+)", line):
            architecture = found[1]
        elif found := re.match(r"\s+Function (?:: )?(.*?):?$", line):
            name = found[1]
        elif "REG:" in line:
            resources = {key: int(value) for key, value in re.findall(r"(\S+):(\d+)", line)}
            kernels[architecture, name] = Kernel(name, architecture, resources)
    return list(kernels.values())


class Checker:
    """Each check covers the kernels whose names match a pattern, and fails if there are none."""

    def __init__(self, kernels: Iterable[Kernel], architecture: str) -> None:
        # wgmma kernels are empty on other architectures.
        self.kernels = [
            kernel
            for kernel in kernels
            if kernel.architecture == architecture
            and (architecture == "sm_90a" or "Warpgroup" not in kernel.name)
        ]
        self.architecture = architecture
        self.has_failed = False

    def expect_range(
        self, pattern: str, measure: Callable[[Kernel], int], expected: range, meaning: str
    ) -> None:
        values = {k.name: measure(k) for k in self.kernels if re.search(pattern, k.name)}
        outliers = [name for name, value in values.items() if value not in expected]
        is_ok = bool(values) and not outliers
        self.has_failed |= not is_ok
        span = f"{min(values.values())} to {max(values.values())}" if values else "no kernel"
        status = "ok" if is_ok else "FAILED"
        print(f"{status:7}{self.architecture:7}{meaning}: {span} in {len(values)} of /{pattern}/")
        for name in outliers:
            print(f"         {values[name]} in {name}")

    def expect_opcode(self, pattern: str, opcode: str, meaning: str) -> None:
        self.expect_range(pattern, lambda k: k.count_opcodes(opcode), range(1, 1 << 20), meaning)

    def expect_no_opcode(self, pattern: str, opcode: str, meaning: str) -> None:
        self.expect_range(pattern, lambda k: k.count_opcodes(opcode), range(1), meaning)


def check_gemm(checker: Checker) -> None:
    checker.expect_range(FLOAT32_GEMM, Kernel.count_in_main_loop, range(1001), "main loop")
    for pattern, opcode, meaning in [
        (TENSOR_CORE_GEMM, "LDL|STL", "spills in the main loop"),
        ("latency_gemm<", "BAR", "barriers in the main loop"),
    ]:
        measure = functools.partial(Kernel.count_in_main_loop, pattern=opcode)
        checker.expect_range(pattern, measure, range(1), meaning)
    mma_sync = r"(latency_gemm<|WarpAccumulator, ).*Precision\)"
    checker.expect_opcode(mma_sync + "[01]", r"HMMA\.1688\.F32\.TF32", "TF32 mma.sync")
    checker.expect_opcode(mma_sync + "2", r"HMMA\.16816\.F32\.BF16", "bf16 mma.sync")
    checker.expect_opcode(mma_sync + "3", r"HMMA\.16816\.F32$", "fp16 mma.sync")
    checker.expect_opcode("WarpAccumulator", "LDSM", "ldmatrix")
    checker.expect_opcode("throughput_gemm<.*true", r"LDG.*\.128", "16-byte loads")
    if checker.architecture != "sm_90a":
        return
    checker.expect_no_opcode(ANY_GEMM, "LDL|STL", "spills")
    checker.expect_range("", Kernel.count_early_accesses, range(1), "accesses before the wait")
    checker.expect_opcode(TENSOR_CORE_GEMM, "ACQBULK", "programmatic waits")
    checker.expect_opcode("WarpgroupAccumulator", "HGMMA", "wgmma")
    # If ptxas cannot prove a sequence of wgmma safe, it waits after each.
    checker.expect_range(
        "WarpgroupAccumulator",
        lambda k: k.count_opcodes(r"WARPGROUP\.DEPBAR"),
        range(1, 2),
        "waits for wgmma",
    )


def check_maps(checker: Checker) -> None:
    checker.expect_range(
        f"{ANY_GEMM}|{ELEMENTWISE}", Kernel.count_parameter_bytes, range(1025), "parameter bytes"
    )
    checker.expect_range(RELU, Kernel.count_instructions, range(101), "instructions")
    checker.expect_no_opcode(RELU, "LDS|STS", "shared memory")
    checker.expect_opcode(RELU, r"LDG.*\.128", "16-byte loads")
    checker.expect_opcode(
        "map_(dense|multi_tensor|strided)|interpret_map<float", r"STG.*\.128", "16-byte stores"
    )


def check_layers(checker: Checker) -> None:
    checker.expect_opcode(
        "sum_quads|batch_norm_(for|back)ward|group_norm_|_in_registers|max_pool_rows",
        r"LDG.*\.128",
        "16-byte loads",
    )
    checker.expect_opcode(r"depthwise_.*Variant\)2", r"LDGSTS.*\.128", "16-byte asynchronous loads")
    checker.expect_opcode("attention_", r"HMMA\.1688\.F32\.TF32", "TF32 mma.sync")
    # The tables of sin and cos are on the stack. check-gpu-code asks ptxas about the interpreter.
    checker.expect_no_opcode(
        "^(?!.*(_gemm<|interpret_map<(float|double)|draw_samples))", "LDL|STL", "spills"
    )


def main() -> None:
    kernels = [kernel for path in sys.argv[1:] for kernel in read_kernels(path)]
    has_failed = False
    for architecture in PARAMETER_OFFSETS:
        checker = Checker(kernels, architecture)
        check_gemm(checker)
        check_maps(checker)
        check_layers(checker)
        has_failed |= checker.has_failed
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
