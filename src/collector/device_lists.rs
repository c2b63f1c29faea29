//! What CUDA and OpenCL say of their devices. Workers ask them, once, and only when it is wanted.

use std::sync::{Once, OnceLock};

use super::Collector;
use crate::model::{GpuId, Inventory, OpenClDevice, Text};
use crate::runner::worker;

pub struct Listing<T> {
    asking: Once,
    answer: OnceLock<Result<Vec<T>, Text>>,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { asking: Once::new(), answer: OnceLock::new() }
    }
}

impl<T: Send + Sync> Listing<T> {
    fn find(&'static self, collector: &'static Collector, ask: fn() -> Result<Vec<T>, Text>) {
        self.asking.call_once(|| {
            let found = move |answer| {
                self.answer.get_or_init(|| answer);
                collector.sampler.wake();
            };
            if let Err(error) = collector.spawn("devices", move || found(ask())) {
                found(Err(error.to_string().into()));
            }
        });
    }
}

#[derive(Default)]
pub struct DeviceLists {
    opencl: Listing<OpenClDevice>,
    cuda: Listing<GpuId>,
    cuda_by_default: Listing<GpuId>,
}

fn is_environment_plain() -> bool {
    ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"]
        .iter()
        .all(|name| std::env::var_os(name).is_none())
}

impl DeviceLists {
    pub fn find_opencl(&'static self, collector: &'static Collector) {
        self.opencl.find(collector, worker::opencl_devices);
    }

    pub fn find_all(&'static self, collector: &'static Collector) {
        self.find_opencl(collector);
        self.cuda.find(collector, worker::cuda_devices);
        if !is_environment_plain() {
            self.cuda_by_default.find(collector, worker::cuda_devices_by_default);
        }
    }

    pub fn fill_in(&self, inventory: &mut Inventory) {
        let by_default = if self.cuda_by_default.asking.is_completed() {
            &self.cuda_by_default
        } else {
            &self.cuda
        };
        inventory.opencl = self.opencl.answer.get().cloned();
        inventory.cuda = self.cuda.answer.get().cloned();
        inventory.cuda_by_default = by_default.answer.get().cloned();
    }
}
