//! Text that is safe to show.

use std::borrow::Cow;

/// `text` with each character that a terminal would act on, other than newline and tab, turned into one it only shows.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| {
        (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_active) {
        return text.into();
    }
    let show = |c: char| match c {
        _ if !is_active(c) => c,
        // Unicode has a picture of each ASCII control character.
        '\0'..' ' => char::from_u32(0x2400 + c as u32).unwrap_or(char::REPLACEMENT_CHARACTER),
        _ => char::REPLACEMENT_CHARACTER,
    };
    text.replace("\r\n", "\n").chars().map(show).collect()
}

/// Markdown that shows `text` as it is: the fence is longer than any run of backticks inside.
pub fn code_block(language: &str, text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end_matches('\n'))
}

/// How long ago a time of the protocol was, such as `5m ago`.
pub fn age(time: u64) -> String {
    match dshd_protocol::now().saturating_sub(time) / 60_000 {
        0 => "just now".into(),
        minutes @ ..60 => format!("{minutes}m ago"),
        minutes @ ..1440 => format!("{}h ago", minutes / 60),
        minutes => format!("{}d ago", minutes / 1440),
    }
}
