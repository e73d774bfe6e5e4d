"""Compiles the given files in place, on every core. hatch_build.py runs it in a scratch folder."""

import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from mypyc.build import mypycify
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

_CORES = len(os.sched_getaffinity(0))
# So that calls between the compiled functions are direct.
_FLAGS = ["-fvisibility=hidden", "-fno-plt"]
_UNITS_PER_CORE = 8
# mypyc only warns of this, though it can turn a short search into one of every row.
_EAGER_GENERATOR = "Treating generator comprehension as list"


class ParallelBuild(build_ext):
    """setuptools compiles one extension's files in turn, and nearly all of ours are in one."""

    def build_extensions(self) -> None:
        library, *shims = self.extensions
        sources = sorted(_joined(library.sources), key=os.path.getsize, reverse=True)
        pool = ThreadPoolExecutor(_CORES)
        try:
            objects = [pool.submit(self._compile, library, source) for source in sources]
            jobs = objects + [pool.submit(self.build_extension, shim) for shim in shims]
            sizes = dict(zip(objects, map(os.path.getsize, sources)))
            done, total = 0, sum(sizes.values())
            for job in as_completed(jobs):
                job.result()
                before, done = done, done + sizes.get(job, 0)
                if 10 * done // total > 10 * before // total:
                    print(f"Compiling C: {100 * done // total}%", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
        library.sources, library.extra_objects = [], [job.result() for job in objects]
        self.build_extension(library)

    def _compile(self, library: Extension, source: str) -> str:
        [path] = self.compiler.compile(
            [source],
            output_dir=self.build_temp,
            include_dirs=library.include_dirs,
            extra_postargs=library.extra_compile_args,
        )
        return path


def _joined(sources: list[str]) -> list[str]:
    """Each module's file includes the same large headers, so several are compiled as one."""
    modules = [each for each in sources if Path(each).name.startswith("__native_uniform")]
    units = [each for each in sources if each not in modules]
    count = min(_UNITS_PER_CORE * _CORES, len(modules))
    for number in range(count):
        units.append(unit := f"build/unit_{number}.c")
        Path(unit).write_bytes(b"".join(Path(each).read_bytes() for each in modules[number::count]))
    return units


def translate(paths: list[str]) -> list[Extension]:
    print(f"Translating {len(paths)} modules to C", flush=True)
    Path("mypy.ini").write_text("[mypy]\nplugins = mypy_zope:plugin\nmypy_path = typings\n")
    said = StringIO()
    try:
        with redirect_stdout(said):
            extensions = mypycify(
                paths,
                # Level 2 saves 2% of the instructions run, but takes over half as long again.
                opt_level="1",
                debug_level="0",
                multi_file=True,
                group_name="uniform.compiled",
            )
    finally:
        print(said.getvalue(), end="", flush=True)
    if _EAGER_GENERATOR in said.getvalue():
        sys.exit("A compiled module needs a generator function in place of that expression.")
    for extension in extensions:
        extension.extra_compile_args = [*extension.extra_compile_args, *_FLAGS]
        # mypyc puts the headers of a dotted group here, but does not look for them here.
        extension.include_dirs.append("build/uniform")
    return extensions


if __name__ == "__main__":
    # mypy builds millions of objects and frees few, so searching them for garbage wastes seconds.
    gc.disable()
    extensions = translate(sys.argv[1:])
    gc.freeze()
    setup(
        script_args=["--quiet", "build_ext", "--inplace"],
        packages=[],
        ext_modules=extensions,
        cmdclass={"build_ext": ParallelBuild},
    )
