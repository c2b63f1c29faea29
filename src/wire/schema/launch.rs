//! Launches and their trials.

use crate::model::{
    Argument, BuiltIn, Conditions, Contents, Expectation, Fault, Kernel, Language, LaunchSpec,
    NumberClass, NumberType, Repeat, Stop, Throughput, Trial, TrialStatus, UserKernel,
};
use crate::wire::macros::{object, variants};

object! { LaunchSpec {
    kernel = "kernel",
    device = "device",
    api = "api",
    timeout = "timeout",
    stop_at_timeout = "stop_at_timeout",
    repeat = "repeat",
    slice = "slice",
} }

variants! { Kernel {
    BuiltIn { which = "which", duration = "duration" } = "built-in",
    User(it) = "user",
} }

variants! { BuiltIn {
    Spin = "spin",
    Compute = "compute",
    Memory = "memory",
    Runaway = "runaway",
    Fault = "fault",
} }

variants! { Repeat { Times(it) = "times", For(it) = "for" } }

object! { UserKernel {
    path = "path",
    language = "language",
    entry = "entry",
    grid = "grid",
    block = "block",
    shared_memory = "shared_memory",
    arguments = "arguments",
    expectations = "expectations",
} }

variants! { Language { Cuda = "cuda", Ptx = "ptx", OpenCl = "open-cl" } }

variants! { Argument {
    Scalar { of = "of", bytes = "bytes" } = "scalar",
    Buffer { of = "of", count = "count", contents = "contents" } = "buffer",
    Local(it) = "local",
    AbortFlag = "abort-flag",
    Offset = "offset",
} }

object! { NumberType { class = "class", bytes = "bytes" } }

variants! { NumberClass { Signed = "signed", Unsigned = "unsigned", Float = "float" } }

variants! { Contents { Each(it) = "each", Index = "index", File(it) = "file" } }

object! { Expectation { argument = "argument", contents = "contents" } }

object! { Trial {
    status = "status",
    elapsed = "elapsed",
    fault = "fault",
    stop = "stop",
    slices = "slices",
    throughput = "throughput",
    conditions = "conditions",
} }

variants! { TrialStatus {
    Completed = "completed",
    TimedOut = "timed-out",
    Aborted = "aborted",
    Failed = "failed",
    Unknown = "unknown" since 1,
} else Self::Unknown }

variants! { Fault {
    Driver { call = "call", code = "code", name = "name" } = "driver",
    WrongResult(it) = "wrong-result",
    Crash(it) = "crash",
    Exit(it) = "exit",
} }

variants! { Stop { Flag = "flag", WorkerEnded = "worker-ended", Abandoned = "abandoned" } }

variants! { Throughput {
    OperationsPerSecond(it) = "operations-per-second",
    BytesPerSecond(it) = "bytes-per-second",
} }

object! { Conditions {
    temperature_celsius = "temperature_celsius",
    throttle = "throttle",
    display_active = "display_active",
} }
