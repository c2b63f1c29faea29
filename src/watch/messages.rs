//! The messages that `gpudog run` prints while the program runs.

use super::totals::{DeviceUsed, DriverFailure, Overdue};
use crate::model::{Api, Hop, Pid};
use crate::words::{clipped, counted, joined, measured, nominal};

const MAX_NAME: usize = 400;

fn on(device: Option<&DeviceUsed>) -> String {
    device.map_or(String::new(), |device| format!(" on {device}"))
}

fn shape(kernel: &Overdue) -> String {
    let sides = |sides: [u32; 3]| joined(sides, "x");
    match (kernel.device.as_ref().map(|device| device.api), kernel.block) {
        _ if kernel.grid == [0; 3] => String::new(),
        (Some(Api::OpenCl), [0, ..]) => format!(", global size {}", sides(kernel.grid)),
        (Some(Api::OpenCl), block) => {
            format!(", global size {}, local size {}", sides(kernel.grid), sides(block))
        }
        (_, block) => format!(", grid {}, block {}", sides(kernel.grid), sides(block)),
    }
}

pub fn overdue(kernel: &Overdue) -> String {
    let (what, against) = match kernel.timeout.filter(|_| !kernel.is_aborted) {
        Some(timeout) => ("timeout", format!(", past its timeout of {}", nominal(timeout))),
        None => ("aborted", String::new()),
    };
    format!(
        "{what}: {} has run {}{against}\n  in pid {}{}{}",
        clipped(&kernel.name.full(), MAX_NAME),
        measured(kernel.elapsed),
        kernel.pid,
        on(kernel.device.as_ref()),
        shape(kernel),
    )
}

pub fn exempt(kernel: &Overdue, why: &str) -> String {
    format!("\n  It goes on, as {why}. To stop it: --timeout '{}=TIME'", kernel.name.bare())
}

pub fn context_failed(refusal: &DriverFailure) -> String {
    let DriverFailure { pid, device, fault, contexts, .. } = refusal;
    let held = counted(contexts, "context");
    let hint = match contexts {
        0 => String::new(),
        _ => format!(" It held {held}; `gpudog stress` names what runs out."),
    };
    format!("pid {pid} could not create a context{}: {fault}.{hint}", on(device.as_ref()))
}

pub fn kernel_failed(DriverFailure { pid, device, kernel, fault, .. }: &DriverFailure) -> String {
    let name = kernel.as_ref().map_or("a kernel".to_owned(), |it| clipped(&it.concise(), MAX_NAME));
    format!("{name} failed in pid {pid}{}: {fault}.", on(device.as_ref()))
}

pub fn hopped(pid: Pid, Hop { from, to, .. }: &Hop) -> String {
    let (from, to) = (from.abbreviated(), to.abbreviated());
    format!("pid {pid} left {from} and is now on {to}. --device keeps a program on one GPU.")
}
