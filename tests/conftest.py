import compileall
import gc
import os
import sys
from importlib import metadata, util
from pathlib import Path

import pytest
import shape_checks
from hypothesis import settings

os.environ["JAX_PLATFORMS"] = "cpu"
# Most of the suite's time would go in optimising programs that run for a moment.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
# OpenBLAS's idle threads would spin on the cores that other tests need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
gc.set_threshold(50_000, 20, 20)
XLA_FLAGS = ["backend_optimization_level=0"]
if metadata.version("jaxlib").startswith("0.10."):
    # The older code generator compiles far sooner. XLA aborts at a flag that it does not know.
    XLA_FLAGS += ["cpu_use_fusion_emitters=false", "cpu_parallel_codegen_split_count=1", "cpu_opt_preset=FAST_COMPILE"]
os.environ.setdefault("XLA_FLAGS", " ".join(f"--xla_{flag}" for flag in XLA_FLAGS))
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "ORT_DISABLE_TELEMETRY": "1"}
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
sys.meta_path.insert(0, shape_checks.Finder)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_configure(config):
    # One process may read an entry that another is writing, or was killed in writing. It then compiles the program.
    config.addinivalue_line("filterwarnings", "ignore:Error reading persistent compilation cache entry")
    if not is_worker(config):
        # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the package's source again.
        compileall.compile_dir(Path(util.find_spec("jaxdaw").origin).parent, quiet=2)


def pytest_xdist_auto_num_workers():
    """One more than the cores, since some tests mostly wait for another process."""
    return len(os.sched_getaffinity(0)) + 1


def pytest_collection_modifyitems(items):
    """The cluster's tests take a minute, so they start first and nothing is left waiting for them at the end."""
    items.sort(key=lambda item: item.path.name != "test_cluster.py")


def pytest_collection_finish():
    """What has been imported stays, so the garbage collector need not go over it again."""
    gc.freeze()


def pytest_sessionfinish():
    """One collection finds what the tests left open. pytest and Python would make several more, of gigabytes each."""
    gc.collect()
    gc.freeze()


def is_worker(config):
    return hasattr(config, "workerinput")


@pytest.fixture(scope="session", autouse=True)
def private_compilation_cache(tmp_path_factory, pytestconfig):
    """Gives all workers, and every process that they start, one cache, so that each program is compiled once.

    JAX's own cache is on too, for the tests' many small programs. JAXDAW_TEST_CACHE names a folder that is kept, which
    makes a second run of the tests much shorter.
    """
    import jax

    base = tmp_path_factory.getbasetemp()
    if is_worker(pytestconfig):
        base = base.parent
    os.environ["XDG_CACHE_HOME"] = os.environ.get("JAXDAW_TEST_CACHE", str(base / "cache"))
    options = {
        "jax_compilation_cache_dir": os.environ["XDG_CACHE_HOME"] + "/jaxdaw",
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in options.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(scope="module", autouse=True)
def only_useful_cache_entries(request, private_compilation_cache):
    """Writing a program to the cache adds a sixth to compiling it. In these folders, none is compiled a second time."""
    import jax

    folders = ("agents", "converters", "envs", "exports", "maths", "replay", "tandem")
    is_useless = request.path.parent.name in folders and "JAXDAW_TEST_CACHE" not in os.environ
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 1e9 if is_useless else 0)
    with pytest.MonkeyPatch.context() as patch:
        if is_useless:
            patch.setattr("jaxdaw.core.cache.programs.cache_folder", lambda: None)
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module", autouse=True)
def within_the_limit_of_mappings():
    """Compiled programs are memory mappings, and XLA crashes when a process reaches Linux's limit of 65,530."""
    yield
    if (maps := Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 40_000:
        import jax

        jax.clear_caches()


@pytest.fixture
def command(capsys):
    """Runs the command in this process, and returns its status, stdout and stderr."""
    from jaxdaw.cli.main import main

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run
