//! Which timeout a kernel has.

use std::str::FromStr;
use std::time::Duration;

use wildmatch::WildMatch;

use super::KernelName;
use crate::model::parse_duration;

/// `TIME`, `PATTERN=TIME` or `PATTERN=none`.
#[derive(Clone, Debug, PartialEq)]
pub struct TimeoutRule {
    pattern: Option<String>,
    span: Option<Duration>,
}

impl FromStr for TimeoutRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // From the right, as a name may hold `operator=`.
        let (pattern, span) = match text.rsplit_once('=') {
            Some((pattern, _)) if pattern.trim().is_empty() => {
                return Err(format!("{text:?} has no pattern; write it like 'gemm*=2s', or 2s"));
            }
            Some((pattern, span)) => (Some(pattern.trim().to_owned()), span),
            None => (None, text),
        };
        let is_none = span.trim().eq_ignore_ascii_case("none");
        Ok(Self { pattern, span: (!is_none).then(|| parse_duration(span)).transpose()? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeout {
    pub span: Duration,
    /// Why it only warns, if so.
    pub excuse: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub struct Timeouts {
    general: Option<Duration>,
    /// With whether each has matched a kernel.
    patterns: Vec<(String, Option<Duration>, bool)>,
}

impl Timeouts {
    pub fn new(rules: Vec<TimeoutRule>) -> Result<Self, String> {
        let (general, patterns): (Vec<_>, Vec<_>) =
            rules.into_iter().partition(|it| it.pattern.is_none());
        if general.len() > 1 {
            return Err("--timeout is given twice with no pattern. Keep one.".to_owned());
        }
        let patterns =
            patterns.into_iter().filter_map(|rule| Some((rule.pattern?, rule.span, false)));
        Ok(Self {
            general: general.first().and_then(|rule| rule.span),
            patterns: patterns.collect(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.general.is_none() && self.patterns.iter().all(|(_, span, _)| span.is_none())
    }

    /// By the first pattern that matches.
    pub fn of(&mut self, name: &KernelName) -> Option<Timeout> {
        let forms: Vec<String> =
            if self.patterns.is_empty() { Vec::new() } else { name.forms().collect() };
        let mut first = None;
        for (pattern, span, has_matched) in &mut self.patterns {
            let glob = WildMatch::new_case_insensitive(pattern);
            if forms.iter().any(|form| glob.matches(form)) {
                (first, *has_matched) = (first.or(Some(*span)), true);
            }
        }
        match first {
            Some(span) => Some(Timeout { span: span?, excuse: None }),
            None => Some(Timeout { span: self.general?, excuse: name.excuse() }),
        }
    }

    /// The patterns that fit none of these, and so may be mistyped.
    pub fn unmatched<'a>(&mut self, names: impl Iterator<Item = &'a KernelName>) -> Vec<String> {
        if !self.patterns.is_empty() {
            names.for_each(|name| _ = self.of(name));
        }
        let unused = self.patterns.iter().filter(|(.., has_matched)| !has_matched);
        unused.map(|(pattern, ..)| pattern.clone()).collect()
    }
}
