//! The configuration file.

pub mod hosts;
mod text_file;
pub mod themes;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use crate::analysis::{Analysis, RuleName, Thresholds, typed_time};
use crate::model::{MAX_INTERVAL, parse_duration};
use crate::os::files::xdg_folder;
use crate::ui::{Columns, Keymap};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    #[serde(deserialize_with = "interval")]
    pub interval: Duration,
    #[serde(deserialize_with = "typed_time")]
    pub display_watchdog: Duration,
    pub theme: String,
    /// The error for an unknown theme, which must not stop a health check or a watched program.
    #[serde(skip)]
    pub theme_error: Option<String>,
    pub ascii: bool,
    pub read_process_memory: bool,
    pub silence: Vec<RuleName>,
    pub columns: Columns,
    pub keys: Keymap,
    pub thresholds: Thresholds,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(1),
            display_watchdog: Duration::from_secs(7),
            theme: themes::AUTO.to_owned(),
            theme_error: None,
            ascii: false,
            read_process_memory: true,
            silence: Vec::new(),
            columns: Columns::default(),
            keys: Keymap::default(),
            thresholds: Thresholds::default(),
        }
    }
}

pub fn parse_interval(text: &str) -> Result<Duration, String> {
    check_interval(parse_duration(text)?)
}

fn interval<'de, D: Deserializer<'de>>(source: D) -> Result<Duration, D::Error> {
    check_interval(typed_time(source)?).map_err(de::Error::custom)
}

fn check_interval(time: Duration) -> Result<Duration, String> {
    if time <= MAX_INTERVAL { Ok(time) } else { Err("choose from 1ms to 1h".into()) }
}

/// This is parsed only to get the line number of an unknown theme.
#[derive(Deserialize)]
struct ThemeLine {
    #[serde(rename = "theme", deserialize_with = "theme")]
    _name: String,
}

fn theme<'de, D: Deserializer<'de>>(source: D) -> Result<String, D::Error> {
    themes::parse_name(&String::deserialize(source)?).map_err(de::Error::custom)
}

/// The text of a configuration file with every default.
pub fn defaults() -> String {
    format!(
        include_str!("defaults.toml.in"),
        columns = Columns::defaults(),
        keys = Keymap::defaults()
    )
}

impl Config {
    /// An empty analysis with these thresholds and silenced rules.
    pub fn analysis(&self) -> Analysis {
        Analysis::new(self.thresholds.clone(), self.silence.clone())
    }

    /// Loads the named file, or else the default one if it exists.
    pub fn load(named: Option<&Path>) -> anyhow::Result<Self> {
        let default_path = || Some(xdg_folder("XDG_CONFIG_HOME", ".config")?.join("config.toml"));
        // After `su` or `setpriv`, the home may still be another user's.
        let is_accessible = |path: &PathBuf| path.metadata().is_ok();
        let path = named.map(Path::to_owned).or_else(|| default_path().filter(is_accessible));
        let Some(path) = path else { return Ok(Self::default()) };
        let mut config: Self = text_file::read_toml(&path)?;
        match themes::parse_name(&config.theme) {
            Ok(name) => config.theme = name,
            Err(_) => {
                config.theme_error =
                    text_file::read_toml::<ThemeLine>(&path).err().map(|it| it.to_string());
            }
        }
        Ok(config)
    }
}
