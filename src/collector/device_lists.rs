//! The device lists of CUDA and OpenCL. A worker reads each one once, when it is first needed.

use std::sync::{Once, OnceLock};

use super::Collector;
use crate::model::{GpuId, Inventory, OpenClDevice, Text};
use crate::runner::worker;

pub struct DeviceList<T> {
    started: Once,
    result: OnceLock<Result<Vec<T>, Text>>,
}

impl<T> Default for DeviceList<T> {
    fn default() -> Self {
        Self { started: Once::new(), result: OnceLock::new() }
    }
}

impl<T: Send + Sync> DeviceList<T> {
    fn request(&'static self, collector: &'static Collector, query: fn() -> Result<Vec<T>, Text>) {
        self.started.call_once(|| {
            let finish = move |result| {
                self.result.get_or_init(|| result);
                collector.sampler.wake();
            };
            if let Err(error) = collector.spawn("devices", move || finish(query())) {
                finish(Err(error.to_string().into()));
            }
        });
    }
}

#[derive(Default)]
pub struct DeviceLists {
    opencl: DeviceList<OpenClDevice>,
    cuda: DeviceList<GpuId>,
    cuda_by_default: DeviceList<GpuId>,
}

impl DeviceLists {
    pub fn request_opencl(&'static self, collector: &'static Collector) {
        self.opencl.request(collector, worker::opencl_devices);
    }

    pub fn request_all(&'static self, collector: &'static Collector) {
        self.request_opencl(collector);
        self.cuda.request(collector, worker::cuda_devices);
        let variables = ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"];
        if variables.iter().any(|name| std::env::var_os(name).is_some()) {
            self.cuda_by_default.request(collector, worker::cuda_devices_by_default);
        }
    }

    pub fn fill_in(&self, inventory: &mut Inventory) {
        let differs = self.cuda_by_default.started.is_completed();
        let by_default = if differs { &self.cuda_by_default } else { &self.cuda };
        inventory.opencl = self.opencl.result.get().cloned();
        inventory.cuda = self.cuda.result.get().cloned();
        inventory.cuda_by_default = by_default.result.get().cloned();
    }
}
