//! The MIG instances of one GPU.

#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper::error::{nvml_sym, nvml_try};

use super::activity::Counters;
use super::{clients, queries};
use crate::model::{Absent, Client, GpuSample, MigInstance, Reading, Text};

const MAX_INSTANCES: u32 = 16;

pub(super) fn is_enabled(device: &Device) -> bool {
    device.mig_mode().is_ok_and(|mode| mode.current == 1)
}

/// Handles are fetched again each time, because instances come and go.
pub(super) fn add_instances(
    device: &Device<'static>,
    sample: &mut GpuSample,
    counters: &mut Counters,
) {
    let mut found: Vec<Client> = Vec::new();
    let mut are_all_known = true;
    for index in 0..device.mig_device_count().unwrap_or(0).min(MAX_INSTANCES) {
        let Ok(instance) = device.mig_device_by_index(index) else { continue };
        let memory = queries::memory(&instance);
        let clients = clients::list(&instance, Err(Absent::Unsupported), memory);
        let profile = queries::name(&instance)
            .map(|name| name.rsplit("MIG ").next().unwrap_or_default().into());
        let pids = clients.clone().map(|clients| clients.iter().map(|client| client.pid).collect());
        are_all_known &= clients.is_ok();
        for client in clients.into_iter().flatten() {
            match found.iter_mut().find(|known| known.pid == client.pid) {
                Some(known) => known.memory = known.memory.and_then(|sum| Ok(sum + client.memory?)),
                None => found.push(client),
            }
        }
        let uuid = instance.uuid().map(Text::from).map_err(Absent::from);
        let activity = gpu_instance_id(&instance).and_then(|id| counters.read(device, Some(id)));
        sample.instances.push(MigInstance { index, uuid, profile, memory, pids, activity });
    }
    // Listing the whole GPU's processes needs privileges, and listing an instance's does not.
    if sample.clients.is_err() && are_all_known && !sample.instances.is_empty() {
        sample.clients = Ok(found);
    }
}

fn gpu_instance_id(instance: &Device) -> Reading<u32> {
    let (call, mut id) = (nvml_sym(instance.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref())?, 0);
    // SAFETY: the handle is live, and the call writes one number.
    nvml_try(unsafe { call(instance.handle(), &raw mut id) })?;
    Ok(id)
}
