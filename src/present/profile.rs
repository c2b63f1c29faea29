//! A profile's rows and notes, for the report and the screen.

use crate::model::{KernelName, Order, Profile};
use crate::words::{Value, counted, measured};

pub struct Row<'a> {
    /// None for copies, and for the kernels that are not listed.
    pub kernel: Option<&'a KernelName>,
    pub name: String,
    pub samples: u32,
}

/// Largest first, with those that are not listed last.
pub fn rows(profile: &Profile) -> Vec<Row<'_>> {
    let kernels = profile.kernels.iter().map(|(name, samples)| Row {
        kernel: Some(name),
        name: name.short(),
        samples: *samples,
    });
    let plain = |name: &str, samples| {
        (samples > 0).then(|| Row { kernel: None, name: name.to_owned(), samples })
    };
    let mut rows: Vec<_> = kernels.chain(plain("copies", profile.copies)).collect();
    rows.order_by_key(|row| std::cmp::Reverse(row.samples));
    rows.extend(plain("others", profile.others));
    rows
}

/// "GPU idle 4% of the time, launches 12k/s, from 2310 samples."
pub fn summary(profile: &Profile) -> String {
    let (idle, rate) = (profile.idle_share(), Value::PerSecond(profile.launches_per_second));
    format!(
        "GPU idle {idle} of the time, launches {rate}, from {}.",
        counted(profile.samples, "sample")
    )
}

/// How far the shares can be trusted.
pub fn accuracy(profile: &Profile) -> Option<String> {
    let doubt = match profile.mean_launch().filter(|_| profile.has_short_kernels()) {
        Some(mean) => format!(
            " They are rough: a kernel takes only about {}, which is near the time to start one.",
            measured(mean)
        ),
        None if profile.is_rough() => " They are rough, because few samples had work.".to_owned(),
        None => String::new(),
    };
    let margin = counted(profile.margin().ceil(), "point");
    (profile.work() > 0)
        .then(|| format!("Shares are of the time in kernels, to within {margin}.{doubt}"))
}
