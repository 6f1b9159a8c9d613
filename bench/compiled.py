"""Times the architectures of parallel.py on a GPU, frozen and in bf16, as replays of CUDA graphs.

`alone` is Inductor with all its own batching, `weft` is Inductor after `weft opt --freeze`, `hand` is Inductor on the
form batched by hand, and `executor` is weft's own executor. Results are checked against f32 first. Compiling takes far
longer than timing, so each model and variant has its own process. They all compile at once, and are then timed one at
a time.
"""

import json
import os
import statistics
import sys
import tempfile
import traceback
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from parallel import ARCHITECTURES
from safetensors.torch import load_file, save_file
from timing import check_results, interleaved, optimised, replayed, report_mean, run, suite_parser, write_json
from torch import Tensor
from workers import Report, Worker, stop, wait_until_ready

VARIANTS = ("alone", "weft", "hand", "executor")

# In PyTorch 2.10 this pass of Inductor's changes the model's results, by 2% even in f32.
WRONG_PASSES = {"ple": ["unbind_stack_to_slices_pass"]}


def batch_fusions(model: str) -> dict[str, object]:
    """Turns on every batch fusion and split/cat pass of Inductor's that is right for the model."""
    from torch._inductor.fx_passes import group_batch_fusion, split_cat

    passes = group_batch_fusion.list_group_batch_fusions(pre_grad=True) + split_cat.pre_grad_pass_names
    options: dict[str, object] = {name: {} for name in passes if name not in WRONG_PASSES.get(model, [])}
    return {"pre_grad_fusion_options": options}


def best_settings(model: str) -> dict[str, object]:
    return {"freezing": True, "combo_kernels": True, **batch_fusions(model)}


def in_bf16(name: str) -> tuple[torch.nn.Module, tuple[Tensor, ...], Tensor]:
    """Returns the model with its weights rounded to bf16, its inputs in bf16, and the result that they give in f32."""
    architecture = ARCHITECTURES[name]
    model, inputs = architecture.build(architecture.full_rows)

    def cast(dtype: torch.dtype) -> tuple[Tensor, ...]:
        return tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)

    # The reference starts from the same rounded numbers, so that only the arithmetic differs.
    inputs = cast(torch.bfloat16)
    return model, inputs, model.bfloat16().float()(*cast(torch.float32))


def executor_timer(name: str, options: Namespace, folder: Path) -> Callable[[], float]:
    """Checks the result of weft's executor, and returns a function that gives its time in microseconds."""
    model, inputs, wanted = in_bf16(name)
    program = torch.export.export(model.bfloat16().eval(), inputs)
    archive, frozen, given, taken = (folder / file for file in ("a.pt2", "b.weft", "c.safetensors", "d.safetensors"))
    torch.export.save(program, archive)
    save_file(dict(zip(map(str, program.graph_signature.user_inputs), inputs, strict=True)), given)
    run(options.weft, "opt", archive, "--freeze", "--target", options.device, "-o", frozen)
    job = frozen, "--inputs", given, "--device", options.device
    run(options.weft, "run", *job, "-o", taken)
    check_results(load_file(taken)["output_0"], wanted, torch.bfloat16)
    return lambda: json.loads(run(options.weft, "bench", *job, "--seconds", options.seconds, "--json"))["median_us"]


def compile_variant(name: str, variant: str, options: Namespace) -> tuple[Callable[[], Tensor], Tensor]:
    """Returns a call of the compiled model, and the result that the original gives in f32."""
    from torch._inductor import async_compile, config

    architecture = ARCHITECTURES[name]
    model, inputs, wanted = in_bf16(name)
    inputs = tuple(x.to(options.device) for x in inputs)
    model = (architecture.batched(model) if variant == "hand" else model).to(options.device, torch.bfloat16).eval()
    if variant == "weft":
        # Only this variant is exported, since Inductor's own batch fusions do not match ATen ops.
        program = torch.export.export(model, inputs)
        model = optimised(program, "--freeze", "--target", options.target, weft=options.weft).module()

    for key, value in (best_settings(name) if variant == "alone" else {"freezing": True}).items():
        setattr(config, key, value)
    call = partial(torch.compile(model, dynamic=False), *inputs)
    call()
    async_compile.shutdown_compile_workers()
    return call, wanted


def checked_launch(call: Callable[[], Tensor], wanted: Tensor, device: str) -> Callable[[], object]:
    """Returns what to time, which on a GPU is a replay. The caller keeps `call` alive, since a replay does not."""
    latest: dict[str, Tensor] = {}

    def keep_result() -> None:
        latest["result"] = call()

    keep_result()
    launch = replayed(keep_result) if device == "cuda" else keep_result
    latest["result"].fill_(torch.nan)  # A replay that computed nothing must not pass.
    launch()
    check_results(latest["result"], wanted, torch.bfloat16)
    return launch


def kernels_of(call: Callable[[], object], device: str, repeats: int = 10) -> list[Report]:
    """Returns each kernel's launches and total time in one call, in the order of their first launch."""
    activity = getattr(torch.profiler.ProfilerActivity, device.upper())
    with torch.profiler.profile(activities=[activity], acc_events=True) as profile:
        for _ in range(repeats):
            call()
        torch.get_device_module(device).synchronize()
    times = defaultdict(list)
    for event in sorted(profile.events(), key=lambda event: event.time_range.start):
        if event.device_type.name == device.upper():
            times[event.name].append(event.time_range.elapsed_us())
    return [{"name": name, "launches": len(each) / repeats, "us": sum(each) / repeats} for name, each in times.items()]


def serve(name: str, variant: str, options: Namespace, parent: Connection) -> None:
    """The body of a worker. It reports when it is ready, and then uses the device only to answer a request."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    try:
        if variant == "executor":
            with tempfile.TemporaryDirectory() as folder:
                timer = executor_timer(name, options, Path(folder))
                parent.send({})
                while (request := parent.recv()) != "exit":
                    parent.send({"us": timer()} if request == "time" else {"kernels": []})
            return
        call, wanted = compile_variant(name, variant, options)
        launch = checked_launch(call, wanted, options.device)
        parent.send({})
        while (request := parent.recv()) != "exit":
            if request == "time":
                samples = interleaved([launch], options.seconds, torch.get_device_module(options.device).synchronize)
                parent.send({"us": statistics.median(samples[0]) * 1e6})
            else:
                parent.send({"kernels": kernels_of(launch, options.device)})
    except Exception:
        parent.send({"error": traceback.format_exc(limit=-4)[-1500:]})


def summarise(reports: list[Report]) -> dict[str, float]:
    """Prints and returns the geometric mean of each ratio, over the models that have both of its variants."""
    times: dict[str, dict[str, float]] = {variant: {} for variant in VARIANTS}
    for report in reports:
        if "us" in report:
            times[report["variant"]][report["model"]] = report["us"]
    means = {}
    for above, below in (("alone", "weft"), ("alone", "hand"), ("weft", "hand"), ("hand", "executor")):
        if ratios := {name: us / times[below][name] for name, us in times[above].items() if name in times[below]}:
            means[f"{above}_over_{below}"] = report_mean(f"{above} ÷ {below}", ratios)
    return means


def main() -> int:
    parser = suite_parser(__doc__, ARCHITECTURES)
    parser.set_defaults(seconds=0.3)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu only tries out this script")
    parser.add_argument("--target", help="for `weft opt` (default: inductor-DEVICE)")
    parser.add_argument("--kernels", action="store_true", help="also list each variant's kernels, with their times")
    parser.add_argument("--compile-threads", type=int, default=3, help="for each process")
    parser.add_argument("--compile-seconds", type=float, default=420, help="after which to time only what is ready")
    options = parser.parse_args()
    options.target = options.target or f"inductor-{options.device}"
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    print(f"{device}, PyTorch {torch.__version__}", flush=True)

    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(options.compile_threads)
    workers = [Worker(serve, name, variant, options) for name in options.models for variant in options.variants]
    reports = [worker.report for worker in workers]
    try:
        wait_until_ready(workers, options.compile_seconds)
        for worker in workers:
            if worker.ask("time", options.seconds + 30):
                print(f"{worker.label}{worker.report['us']:10,.1f} µs", flush=True)
        # The profiler slows the launches that follow it, so it starts only when all the times are taken.
        for worker in workers:
            if options.kernels and worker.ask("profile", 60):
                print(worker.label)
                for kernel in worker.report["kernels"]:
                    print(f"{kernel['us']:10,.1f} µs {kernel['launches']:4g} × {kernel['name'][:90]}", flush=True)
    finally:
        stop(workers)
        write_json(
            options.json, device=device, target=options.target, geometric_means=summarise(reports), results=reports
        )
    return int(any("error" in report for report in reports))


if __name__ == "__main__":
    sys.exit(main())
