//! NVIDIA's GPUs, through NVML.

mod activity;
mod clients;
mod errors;
mod health;
mod integrated;
mod mig;
mod queries;
mod xid_log;

use std::time::{Duration, Instant};

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::{Device, EventSet, Nvml};

use super::pci_names;
use super::runtime_pm::RuntimePm;
use super::source::{Due, GpuSource};
use super::sysfs::Folder;
use crate::model::{
    Absent, Card, Driver, GpuId, GpuInfo, GpuSample, GpuState, MemoryKind, PciAddress, Pid, Text,
    Xid,
};
use crate::os::{Root, bss};
use crate::sources::host::topology;

const PCI_VENDOR: &str = "0x10de";
/// A failing GPU can log Xids faster than they are worth reading.
const MAX_XIDS_PER_SAMPLE: usize = 64;
/// The display query costs as much as all the others of a sample together.
const DISPLAY_PERIOD: Duration = Duration::from_secs(5);

pub struct Library {
    nvml: Nvml,
    count: u32,
    root: Root,
}

pub struct Nvidia {
    nvml: &'static Nvml,
    root: &'static Root,
    index: u32,
    /// These two are set once the GPU has given its UUID.
    info: Option<GpuInfo>,
    power: Option<RuntimePm>,
    has_mig: Option<bool>,
    memory_kind: Option<MemoryKind>,
    counters: activity::Counters,
    /// Whether it drives a display, and when that was read.
    display: Option<(bool, Instant)>,
    /// Set once the GPU has had a handle to subscribe with.
    events: Option<Result<EventSet<'static>, ()>>,
}

impl GpuSource for Nvidia {
    type Library = Library;

    fn open(root: &Root) -> Result<(Library, Driver), Driver> {
        // NVML fills 12 MiB of tables with zeros, and uses a few pages of them.
        #[allow(unsafe_code)]
        // SAFETY: `Nvml::init` loads the same library, and the only thread that it starts is libcuda's.
        let nvml = unsafe { bss::trimmed_after("libnvidia-ml.so.1", Nvml::init) }?;
        let version = nvml.sys_driver_version().map(Text::from).map_err(Absent::from);
        let count = nvml.device_count()?;
        Ok((Library { nvml, count, root: root.clone() }, Driver::Ready(version)))
    }

    fn prepare(library: &Library, _: &[Pid]) -> u32 {
        library.count
    }

    fn new(Library { nvml, root, .. }: &'static Library, index: u32) -> Self {
        Self {
            nvml,
            root,
            index,
            info: None,
            power: None,
            has_mig: None,
            memory_kind: None,
            counters: activity::Counters::default(),
            display: None,
            events: None,
        }
    }

    fn identify(&mut self) -> GpuInfo {
        if let Some(info) = &self.info {
            return info.clone();
        }
        let info = match queries::handle(self.nvml, self.index) {
            Ok(device) => queries::identify(&device, self.index),
            Err(reason) => GpuInfo::unidentified(self.index, reason),
        };
        self.memory_kind = info.name.as_deref().ok().and_then(MemoryKind::of);
        self.power = info.pci_address.as_ref().ok().map(|it| RuntimePm::at(self.root, it));
        self.info = info.id.uuid().is_some().then(|| info.clone());
        info
    }

    fn sample(&mut self, id: &GpuId, due: Due) -> GpuSample {
        self.power.iter_mut().filter(|_| due.has_own_work).for_each(RuntimePm::resume);
        if let Some(sample) = self.power.as_mut().and_then(|it| it.without_reading(id)) {
            return sample;
        }
        let device = queries::handle(self.nvml, self.index);
        self.display.take_if(|(_, read_at)| read_at.elapsed() >= DISPLAY_PERIOD);
        let known = self.display.map(|(is_active, _)| is_active);
        let mut sample = queries::sample(device.as_ref().map_err(|reason| *reason), id, known);
        self.display = self.display.or(sample.display_active.ok().zip(Some(Instant::now())));
        if let Some(device) = device.as_ref().ok().filter(|_| sample.state == GpuState::Ok) {
            self.has_mig.take_if(|_| due.health);
            let has_mig = *self.has_mig.get_or_insert_with(|| mig::is_enabled(device));
            sample.health = due.health.then(|| Box::new(health::health(device, has_mig)));
            sample.traffic = due.traffic.then(|| health::traffic(device)).ok_or(Absent::Pending);
            if has_mig {
                mig::add_instances(device, &mut sample, &mut self.counters);
            } else {
                sample.activity = self.counters.read(device, None);
            }
            if let Some(kind) = self.memory_kind {
                integrated::correct(&mut sample, kind);
            }
        }
        if let Some(power) = &mut self.power {
            power.observe(&sample);
        }
        sample
    }

    fn take_xids(&mut self) -> Vec<Xid> {
        if self.events.is_none() && !self.power.as_ref().is_some_and(RuntimePm::is_asleep) {
            self.events = queries::handle(self.nvml, self.index).ok().as_ref().map(subscribe);
        }
        let Some(Ok(events)) = &self.events else { return Vec::new() };
        let pending = std::iter::from_fn(|| events.wait(0).ok()).take(MAX_XIDS_PER_SAMPLE);
        let xids = pending.filter_map(|event| {
            let code = match event.event_data? {
                XidError::Value(code) => code,
                // This is NVML's own number for one that it does not know.
                XidError::Unknown => 999,
            };
            // Some builds of NVML hand any GPU's event to whichever set asks first.
            Some(Xid { code, gpu: queries::id(&event.device), ..Xid::default() })
        });
        xids.collect()
    }

    /// Opening NVML wakes the GPUs, and only it knows their UUIDs.
    fn all_asleep(root: &Root) -> Vec<GpuInfo> {
        let driver = Folder(root.path("sys/bus/pci/drivers/nvidia"));
        let mut gpus = Vec::new();
        for address in driver.names().into_iter().filter(|it| PciAddress::parse(it).is_some()) {
            let device = Folder(root.path("sys/bus/pci/devices").join(&address));
            if !RuntimePm::of(&device).is_asleep() {
                return Vec::new();
            }
            gpus.push(GpuInfo {
                name: pci_names::name(root, &device, "NVIDIA"),
                pci_address: Ok(address.into()),
                ..GpuInfo::unidentified(0, Absent::Asleep)
            });
        }
        gpus
    }

    fn cards(root: &Root) -> Vec<Card> {
        topology::cards(root, PCI_VENDOR)
    }

    fn parse_log(message: &str, _: Option<&mut Xid>) -> Option<Xid> {
        Xid::parse(message)
    }
}

fn subscribe(device: &Device<'static>) -> Result<EventSet<'static>, ()> {
    let set = device.nvml().create_event_set().map_err(drop)?;
    device.register_events(EventTypes::CRITICAL_XID_ERROR, set).map_err(drop)
}
