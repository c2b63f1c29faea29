//! The configuration file.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;

use crate::findings::RuleName;
use crate::model::Thresholds;

const LARGEST: u64 = 1 << 20;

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
        let Some(path) = named.map(Path::to_owned).or_else(usual) else {
            return Ok(Self::default());
        };
        // After `su` or `setpriv`, the home may still be another user's.
        let is_out_of_reach = || named.is_none() && path.metadata().is_err();
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() != ErrorKind::IsADirectory && is_out_of_reach() => {
                return Ok(Self::default());
            }
            other => other.with_context(|| format!("cannot read {}", path.display()))?,
        };
        ensure!(
            bytes.len() as u64 <= LARGEST,
            "{} is over 1 MiB, so it is no configuration.",
            path.display()
        );
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        toml::from_str(&text).map_err(|error| {
            let line = 1 + text
                .bytes()
                .take(error.span().map_or(0, |span| span.start))
                .filter(|&it| it == b'\n')
                .count();
            anyhow!(
                "{}, line {line}: {}",
                path.display(),
                error.message().trim().replace('\n', "; ")
            )
        })
    }
}
