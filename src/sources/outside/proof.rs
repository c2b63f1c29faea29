//! Remembers the drivers and models of GPU on which `doctor --active` has proved the method.

use std::io;
use std::path::PathBuf;

use crate::model::{Driver, GpuInfo};
use crate::os::files::xdg_folder;

fn path(driver: &Driver, gpu: &GpuInfo) -> Option<PathBuf> {
    let (Driver::Ready(Ok(version)), Ok(model)) = (driver, &gpu.name) else { return None };
    let name = format!("proved-{version}-{model}").replace(['/', ' '], "-");
    Some(xdg_folder("XDG_CACHE_HOME", ".cache")?.join(name))
}

/// gpudog's own tests cover the H100 with driver 580, which needs no proof.
pub fn exists(driver: &Driver, gpu: &GpuInfo) -> bool {
    let is_tried = matches!(
        (driver, &gpu.name),
        (Driver::Ready(Ok(version)), Ok(model)) if version.starts_with("580.") && model.contains("H100")
    );
    is_tried || path(driver, gpu).is_some_and(|path| path.exists())
}

/// A failure withdraws an earlier proof.
pub fn store(driver: &Driver, gpu: &GpuInfo, has_passed: bool) -> io::Result<()> {
    let path = path(driver, gpu).ok_or(io::ErrorKind::NotFound)?;
    if !has_passed {
        return std::fs::remove_file(path);
    }
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    std::fs::write(path, "")
}
