//! Sparkline characters, and ASCII fallbacks for terminals without UTF-8.

const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A bar that fills this share of a cell's height. Zero is a thin line, and a gap is blank.
pub fn level(share: Option<f64>) -> char {
    share.map_or(' ', |share| LEVELS[((share * 7.0).round() as usize).min(7)])
}

/// Scales from zero to the maximum. If the values do not fit, a cell shows the maximum of several.
pub fn sparkline(values: &[f64], width: usize) -> String {
    let top = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let cells = values.chunks(values.len().div_ceil(width.max(1)).max(1));
    cells.map(|cell| level(Some(cell.iter().copied().fold(0.0, f64::max) / top))).collect()
}

pub fn locale_is_utf8() -> bool {
    let mut settings = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().flat_map(std::env::var);
    let locale = settings.find(|value| !value.is_empty()).unwrap_or_default();
    locale.to_ascii_lowercase().replace('-', "").contains("utf8")
}

/// The ASCII fallback, or None for a character that is not one of gpudog's own symbols.
pub fn ascii(glyph: char) -> Option<char> {
    Some(match glyph {
        '─' => '-',
        '│' | '┃' | '├' => '|',
        '└' => '`',
        '╭' | '╮' | '╰' | '╯' => '+',
        '▁' => '_',
        '▂' | '▃' | '·' | '…' => '.',
        '▄' | '▅' => 'o',
        '▆' | '▇' | '█' | '■' => '#',
        '▓' => '%',
        '▒' => '!',
        '°' => ' ',
        'µ' => 'u',
        '▸' | '›' | '→' => '>',
        '‹' | '←' | '≤' => '<',
        '↑' => '^',
        '↓' => 'v',
        '\u{2800}'..='\u{28ff}' => match (glyph as u32 & 0xff).count_ones() {
            0 => ' ',
            1..=2 => '_',
            3..=5 => 'o',
            _ => '#',
        },
        _ => return None,
    })
}
