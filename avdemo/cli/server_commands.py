"""`avdemo serve`, `avdemo warm`, `avdemo deploy` and `avdemo bench`."""

import shlex
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from avdemo.cli.arguments import AddCommand
from avdemo.core.tables import TableRow, format_table
from avdemo.errors import InputError
from avdemo.registry import BENCHMARKS

if TYPE_CHECKING:
    from avdemo.runtime import Runtime
    from avdemo.ui.examples import ExampleEntry
    from avdemo.ui.warmup import WarmupResult

MAX_LOCAL_CLIPS = 100  # in the page's gallery
MAX_PORT = 65535
BENCHMARK_ROUTES = ("api", "command", "page")
BENCHMARK_SIZES = ("short", "4k", "long")


def add_server_commands(add_command: AddCommand) -> None:
    parser = add_command("serve", _run_serve, "open the app in a browser (the default)")
    parser.add_argument(
        "clips", nargs="*", type=Path, metavar="CLIP", help="files or directories to list before the examples"
    )
    parser.add_argument("--port", type=int, help="by default the first free port from 7860")
    parser.add_argument("--no-browser", action="store_true", help="only print the URL")
    parser.add_argument(
        "--model",
        metavar="MODULE:FUNCTION",
        help="a custom localizer for the Locate tab; or the .pth file of Hear The Flow's or LVS's authors",
    )

    parser = add_command("warm", _run_warm, "download and compute everything that an offline demo needs")
    parser.add_argument("clips", nargs="*", type=Path, metavar="CLIP", help="your own files or directories")
    parser.add_argument("--no-examples", action="store_true", help="compute only your own clips")

    parser = add_command("deploy", _run_deploy, "upload this clone to a Hugging Face Space")
    parser.add_argument(
        "space", metavar="OWNER/NAME", help="the Space, which is created if it does not exist"
    )
    parser.add_argument(
        "--hardware", help="a new Space's hardware, such as cpu-basic; by default zero-a10g (ZeroGPU)"
    )
    parser.add_argument(
        "--private", action="store_true", help="make a new Space private; refuse an existing public one"
    )


def add_bench_command(add_command: AddCommand) -> None:
    parser = add_command("bench", _run_bench, "measure speed and memory on this machine")
    parser.add_argument("clips", nargs="*", type=Path, metavar="CLIP", help="by default the videos of --size")
    parser.add_argument(
        "--task", choices=list(BENCHMARKS), action="append", help="repeatable; by default all"
    )
    parser.add_argument(
        "--route",
        choices=BENCHMARK_ROUTES,
        action="append",
        help="the library, the command line or Chromium; repeatable; by default all",
    )
    parser.add_argument(
        "--size",
        choices=BENCHMARK_SIZES,
        action="append",
        help="10 s of 720p, 10 s of a phone's 4K, or 10 minutes; repeatable; by default all",
    )
    parser.add_argument("--quick", action="store_true", help="only the library, on the short video")
    parser.add_argument(
        "--visitors", action="store_true", help="instead, load-test a server with 8 clients and 200 requests"
    )


def _run_serve(arguments: Namespace, runtime: "Runtime | None") -> int:
    if arguments.port is not None and not 0 <= arguments.port <= MAX_PORT:
        raise InputError(f"--port must be between 0 and {MAX_PORT}, got {arguments.port}.")
    from avdemo.ui.selection import ClipSelection

    paths = [path.resolve() for path in _find_local_clips(arguments.clips)]
    model = _import_model(arguments.model) if arguments.model else None
    for path in paths:
        ClipSelection(path).probe_clip()  # before Gradio is imported, which takes seconds
    from avdemo.ui.server import serve

    serve(arguments.port, not arguments.no_browser, paths, model, runtime=runtime)
    return 0


def _run_warm(arguments: Namespace, runtime: "Runtime | None") -> int:
    from avdemo.ui.examples import download_examples, list_examples, list_local_clips

    examples = list_local_clips(_find_local_clips(arguments.clips))
    if not arguments.no_examples:
        download_examples()
        examples += list_examples()
    results = _warm_with_progress_bar(examples, runtime)
    rows: list[TableRow] = [
        {"Clip": result.title, "Ready in": result.error or ", ".join(result.tab_names)} for result in results
    ]
    print(f"{format_table(rows)}\n")
    failure_count = sum(bool(result.error) for result in results)
    if failure_count:
        message = f"Not ready: {failure_count} of the clips cannot be used. The others are."
        print(f"avdemo: {message}", file=sys.stderr)
        return 1
    print(f"Ready offline. Start with: {shlex.join(['avdemo', 'serve', *map(str, arguments.clips)])}")
    return 0


def _run_deploy(arguments: Namespace, runtime: "Runtime | None") -> int:
    from avdemo.cli.deploy import deploy_space

    def write_precomputed(output_directory: Path) -> None:
        from avdemo.ui.examples import download_examples, list_examples

        for path in download_examples():
            shutil.copy(path, output_directory)
        print("Computing the examples' features, so that the Space needs no GPU for them.", file=sys.stderr)
        _warm_with_progress_bar(list_examples(), runtime, output_directory)

    url = deploy_space(arguments.space, write_precomputed, arguments.hardware, arguments.private)
    print(f"Uploaded. The Space builds and starts at {url}")
    return 0


def _warm_with_progress_bar(
    examples: "list[ExampleEntry]", runtime: "Runtime | None", output_directory: Path | None = None
) -> "list[WarmupResult]":
    from tqdm import tqdm

    from avdemo.ui.warmup import warm_caches

    results = []
    bar_format = "{desc} |{bar}| {n} of {total}"
    with tqdm(total=len(examples) + 1, bar_format=bar_format, leave=False, disable=None) as bar:
        for result in warm_caches(examples, bar.set_description_str, runtime, output_directory):
            results.append(result)
            bar.update()
    return results


def _run_bench(arguments: Namespace, runtime: "Runtime | None") -> int:
    from avdemo.bench.measurement import require_bench_extra
    from avdemo.bench.runner import run_benchmarks

    if arguments.visitors or "page" in (arguments.route or ()):
        require_bench_extra()
    if arguments.visitors:
        from avdemo.bench.load_test import run_load_test

        for rows in run_load_test():
            print(f"{format_table(rows)}\n")
        return 0
    routes = arguments.route or (BENCHMARK_ROUTES[:1] if arguments.quick else BENCHMARK_ROUTES)
    sizes = arguments.size or (BENCHMARK_SIZES[:1] if arguments.quick else BENCHMARK_SIZES)
    for caption, rows in run_benchmarks(arguments.task, routes, sizes, arguments.clips, runtime):
        print(f"{caption}\n\n{format_table(rows)}\n", flush=True)
    return 0


def _find_local_clips(arguments: list[Path]) -> list[Path]:
    from avdemo.batch.paths import scan_inputs

    paths = [file.path for file in scan_inputs(arguments).files] if arguments else []
    if len(paths) > MAX_LOCAL_CLIPS:
        raise InputError(f"The page lists at most {MAX_LOCAL_CLIPS} clips, got {len(paths):,}; choose fewer.")
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no file called {path.name}; check its name and directory.")
    return paths


def _import_model(name: str) -> Callable[..., Any]:
    if Path(name).is_file():
        from avdemo.tasks.localization.paper_localizer import PaperLocalizer

        return PaperLocalizer(name)
    sys.path.append(str(Path.cwd()))
    try:
        function = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"--model {name} cannot be imported ({error}); give it as module:function."
        ) from error
    if not callable(function):
        raise InputError(f"--model {name} is not a function; give it as module:function.")
    return function
