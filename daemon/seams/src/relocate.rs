//! Moving the paths in a text from one workspace to another.

use serde_json::Value;

/// Replaces the directory `from` wherever it stands as a whole path, or as the start of one.
pub fn in_text(text: &str, from: &str, to: &str) -> String {
    if from.len() <= 1 {
        return text.into();
    }
    let in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let (mut moved, mut copied) = (String::new(), 0);
    for (at, _) in text.match_indices(from) {
        let (before, after) = (&text[..at], &text[at + from.len()..]);
        // A full stop may end the sentence instead.
        let goes_on = after.trim_prefix('.').starts_with(in_name);
        if !goes_on && (!before.ends_with(in_name) || before.ends_with("\\n")) {
            moved.extend([&text[copied..at], to]);
            copied = at + from.len();
        }
    }
    moved + &text[copied..]
}

/// The same inside the strings of a JSON text, which may be broken.
pub fn in_json(json: &str, from: &str, to: &str) -> String {
    let escape = |path: &str| {
        let quoted = Value::from(path).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    in_text(json, &escape(from), &escape(to))
}
