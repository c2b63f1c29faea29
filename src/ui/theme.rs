//! Code names a role, and the theme picks its style.

use ratatui::style::{Color, Modifier, Style};
use serde::{Deserialize, Deserializer};

use crate::findings::Severity;
use crate::history::Tone;

pub const THEMES: [(&str, &str); 4] = [
    ("dark", include_str!("../../themes/dark.toml")),
    ("light", include_str!("../../themes/light.toml")),
    ("ansi", include_str!("../../themes/ansi.toml")),
    ("mono", include_str!("../../themes/mono.toml")),
];

macro_rules! roles {
    ($($(#[$note:meta])* $role:ident),* $(,)?) => {
        #[derive(Clone, Copy, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Theme {
            /// Its place in `THEMES`.
            #[serde(skip)]
            pub index: usize,
            $($(#[$note])* #[serde(deserialize_with = "style")] pub $role: Style,)*
        }
    };
}

roles!(
    text, dim, border, title, key, good, warning, bad, selected, badge, demo, load, memory,
    contexts
);

/// Reads words such as "bold 16 on 75".
fn style<'de, D: Deserializer<'de>>(source: D) -> Result<Style, D::Error> {
    let text = String::deserialize(source)?;
    let colour = |word: &str| word.parse::<Color>().map_err(serde::de::Error::custom);
    let (mut style, mut words) = (Style::new(), text.split_whitespace());
    while let Some(word) = words.next() {
        style = match Modifier::from_name(&word.to_ascii_uppercase()) {
            Some(modifier) => style.add_modifier(modifier),
            None if word == "on" => style.bg(colour(words.next().unwrap_or_default())?),
            None => style.fg(colour(word)?),
        };
    }
    Ok(style)
}

impl Theme {
    pub fn numbered(index: usize) -> Self {
        let index = index % THEMES.len();
        Self { index, ..toml::from_str(THEMES[index].1).expect("the embedded themes are tested") }
    }

    pub fn named(name: &str) -> Option<Self> {
        THEMES.iter().position(|(known, _)| known.eq_ignore_ascii_case(name)).map(Self::numbered)
    }

    pub fn tone(&self, tone: Tone) -> Style {
        match tone {
            Tone::Plain => Style::new(),
            Tone::Good => self.good,
            Tone::Warning => self.warning,
            Tone::Bad => self.bad,
        }
    }

    pub fn severity(&self, severity: Severity) -> Style {
        match severity {
            Severity::Info => self.key,
            Severity::Warning => self.warning,
            Severity::Critical => self.bad,
        }
    }
}
