//! Text that someone else chose, made safe to print.

use std::fmt;
use std::ops::Deref;
use std::process::ExitStatus;

/// One line with no control codes. It is cleaned when made and again when decoded, so no layer
/// downstream has to remember to.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(String);

impl Text {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        String::from_utf8_lossy(bytes).into_owned().into()
    }

    pub fn lines_of(text: &str) -> Vec<Self> {
        text.trim_end().lines().map(|line| line.replace('\t', "    ").into()).collect()
    }
}

/// Line separators and direction overrides rearrange a terminal's row as control codes do.
fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        if !text.contains(steers_terminal) {
            return Self(text);
        }
        let mut clean = String::new();
        for character in text.chars() {
            if steers_terminal(character) {
                clean.extend(character.escape_default());
            } else {
                clean.push(character);
            }
        }
        Self(clean)
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// "1 context", "2 contexts", "2 processes".
pub fn counted(count: impl fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    let ending = match (count.as_str(), noun.ends_with('s') || noun.ends_with("ch")) {
        ("1", _) => "",
        (_, true) => "es",
        (_, false) => "s",
    };
    format!("{count} {noun}{ending}")
}

/// "exited with 3", "was ended by signal 9 (SIGKILL)".
pub fn ending(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with {code}"),
        None => format!("was ended by {status}").replacen("signal: ", "signal ", 1),
    }
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// At most `most` characters, the last an ellipsis if there were more.
pub fn clipped(text: &str, most: usize) -> String {
    if text.chars().count() <= most {
        return text.to_owned();
    }
    text.chars().take(most.saturating_sub(1)).chain(['…']).collect()
}

/// "a, b and c", or "a, b, c and 4 others".
pub fn listed(labels: impl ExactSizeIterator<Item = String>) -> String {
    const MOST_NAMED: usize = 3;
    let more = labels.len().saturating_sub(MOST_NAMED);
    let labels: Vec<_> =
        labels.take(MOST_NAMED).chain((more > 0).then(|| counted(more, "other"))).collect();
    match labels.split_last() {
        Some((last, first @ [_, ..])) => format!("{} and {last}", first.join(", ")),
        _ => labels.concat(),
    }
}
