//! The configuration file.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::findings::RuleName;
use crate::model::Thresholds;
use crate::typed_file;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub silence: Vec<RuleName>,
    pub thresholds: Thresholds,
}

/// One of the user's base folders: that of the variable, or else this one in their home.
pub fn user_folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named =
        |variable| std::env::var_os(variable).map(PathBuf::from).filter(|it| it.is_absolute());
    Some(named(variable).or_else(|| Some(named("HOME")?.join(in_home)))?.join("gpudog"))
}

impl Config {
    /// From the file that is named, or else from the usual one if there is that.
    pub fn load(named: Option<&Path>) -> anyhow::Result<Self> {
        let usual = || Some(user_folder("XDG_CONFIG_HOME", ".config")?.join("config.toml"));
        // After `su` or `setpriv`, the home may still be another user's.
        let is_in_reach = |path: &PathBuf| path.metadata().is_ok();
        let path = named.map(Path::to_owned).or_else(|| usual().filter(is_in_reach));
        path.map_or_else(|| Ok(Self::default()), |path| typed_file::read_toml(&path))
    }
}
