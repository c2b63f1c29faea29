//! What the user has chosen of the dashboard's looks and keys.

use serde::{Deserialize, Deserializer, de};

use super::keymap::Keymap;
use super::theme::Choice;
use crate::present::metrics::{self, Metric};
use crate::words::joined;

pub struct Preferences {
    pub themes: Vec<Choice>,
    pub columns: Columns,
    pub keys: Keymap,
}

impl Default for Preferences {
    fn default() -> Self {
        Self { themes: Choice::embedded(), columns: Columns::default(), keys: Keymap::default() }
    }
}

/// Each is a list of places in its table of metrics.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Columns {
    #[serde(deserialize_with = "of_gpus")]
    pub gpus: Vec<usize>,
    #[serde(deserialize_with = "of_processes")]
    pub processes: Vec<usize>,
    #[serde(deserialize_with = "of_threads")]
    pub threads: Vec<usize>,
}

impl Default for Columns {
    fn default() -> Self {
        let all = |count| (0..count).collect();
        Self {
            gpus: all(metrics::GPU.columns().len()),
            processes: all(metrics::PROCESS.columns().len()),
            threads: all(metrics::THREAD.columns().len()),
        }
    }
}

fn of_gpus<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<usize>, D::Error> {
    places(metrics::GPU.columns(), &Vec::<String>::deserialize(source)?).map_err(de::Error::custom)
}

fn of_processes<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<usize>, D::Error> {
    places(metrics::PROCESS.columns(), &Vec::<String>::deserialize(source)?)
        .map_err(de::Error::custom)
}

fn of_threads<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<usize>, D::Error> {
    places(metrics::THREAD.columns(), &Vec::<String>::deserialize(source)?)
        .map_err(de::Error::custom)
}

fn places<T>(table: &[&Metric<T>], names: &[String]) -> Result<Vec<usize>, String> {
    let mistake = |what: String| {
        format!("{what}; choose from {}", joined(table.iter().map(|it| it.heading), ", "))
    };
    let mut places = Vec::new();
    for name in names {
        match table.iter().position(|it| it.heading.eq_ignore_ascii_case(name.trim())) {
            Some(place) if places.contains(&place) => {
                return Err(format!("{name:?} is listed twice"));
            }
            Some(place) => places.push(place),
            None => return Err(mistake(format!("{name:?} is no column"))),
        }
    }
    if places.is_empty() { Err(mistake("list at least one column".into())) } else { Ok(places) }
}

impl Columns {
    /// The defaults, as lines of the configuration file.
    pub fn defaults() -> String {
        fn list<T>(table: &[&Metric<T>]) -> String {
            joined(table.iter().map(|it| format!("{:?}", it.heading)), ", ")
        }
        let (gpus, processes, threads) = (
            list(metrics::GPU.columns()),
            list(metrics::PROCESS.columns()),
            list(metrics::THREAD.columns()),
        );
        format!("gpus = [{gpus}]\nprocesses = [{processes}]\nthreads = [{threads}]\n")
    }
}
