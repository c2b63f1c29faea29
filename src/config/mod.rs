//! The configuration file.

pub mod hosts;
mod text_file;
pub mod themes;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use crate::analysis::{Analysis, RuleName, Thresholds, typed_time};
use crate::model::{MAX_INTERVAL, parse_duration};
use crate::os::files::user_folder;
use crate::ui::{Columns, Keymap};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    #[serde(deserialize_with = "interval")]
    pub interval: Duration,
    #[serde(deserialize_with = "typed_time")]
    pub display_watchdog: Duration,
    pub theme: String,
    /// Set if there is no such theme. That must not stop a health check, or a job under `run`.
    #[serde(skip)]
    pub theme_mistake: Option<String>,
    pub ascii: bool,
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
            theme_mistake: None,
            ascii: false,
            silence: Vec::new(),
            columns: Columns::default(),
            keys: Keymap::default(),
            thresholds: Thresholds::default(),
        }
    }
}

pub fn parse_interval(text: &str) -> Result<Duration, String> {
    as_interval(parse_duration(text)?)
}

fn interval<'de, D: Deserializer<'de>>(source: D) -> Result<Duration, D::Error> {
    as_interval(typed_time(source)?).map_err(de::Error::custom)
}

fn as_interval(time: Duration) -> Result<Duration, String> {
    if time <= MAX_INTERVAL { Ok(time) } else { Err("choose from 1ms to 1h".into()) }
}

/// Read only to learn the line of a mistake.
#[derive(Deserialize)]
struct ThemeLine {
    #[serde(rename = "theme", deserialize_with = "theme")]
    _name: String,
}

fn theme<'de, D: Deserializer<'de>>(source: D) -> Result<String, D::Error> {
    themes::parse_name(&String::deserialize(source)?).map_err(de::Error::custom)
}

/// A configuration file that changes nothing.
pub fn defaults() -> String {
    format!(
        include_str!("defaults.toml.in"),
        columns = Columns::defaults(),
        keys = Keymap::defaults()
    )
}

impl Config {
    /// Of a node of which nothing is known yet.
    pub fn analysis(&self) -> Analysis {
        Analysis::new(self.thresholds.clone(), self.silence.clone())
    }

    /// From the file that is named, or else from the usual one if there is that.
    pub fn load(named: Option<&Path>) -> anyhow::Result<Self> {
        let usual = || Some(user_folder("XDG_CONFIG_HOME", ".config")?.join("config.toml"));
        // After `su` or `setpriv`, the home may still be another user's.
        let is_in_reach = |path: &PathBuf| path.metadata().is_ok();
        let path = named.map(Path::to_owned).or_else(|| usual().filter(is_in_reach));
        let Some(path) = path else { return Ok(Self::default()) };
        let mut config: Self = text_file::read_toml(&path)?;
        match themes::parse_name(&config.theme) {
            Ok(name) => config.theme = name,
            Err(_) => {
                config.theme_mistake =
                    text_file::read_toml::<ThemeLine>(&path).err().map(|it| it.to_string());
            }
        }
        Ok(config)
    }
}
