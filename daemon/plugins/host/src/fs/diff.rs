//! Describes a change in bounded size.

use std::{path::Path, time::Duration};

use dshd_seams::fs::Hunk;
use memchr::{memchr_iter, memrchr_iter};
use similar::TextDiff;

use super::text;

/// After this long, a diff settles for larger hunks.
pub const TIME: Duration = Duration::from_millis(100);
const CONTEXT_LINES: usize = 3;
const MAX_HUNKS: usize = 50;
const MAX_HUNK_BYTES: usize = 32 << 10;
const MAX_DIFF_BYTES: usize = 256 << 10;
/// Hunks are drawn from this much, from the first change on.
const MAX_COMPARED_BYTES: usize = 1 << 20;

pub fn hunks(old: &[u8], new: &[u8]) -> Vec<Hunk> {
    // Only the lines around the change are compared, so that a small edit of a large file stays quick.
    let head = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(|(old, new)| old == new).count();
    let start = memrchr_iter(b'\n', &old[..head]).nth(CONTEXT_LINES).map_or(0, |feed| feed + 1);
    let spare = memchr_iter(b'\n', &old[old.len() - tail..]).nth(CONTEXT_LINES).map_or(0, |feed| tail - feed - 1);
    let part = |body: &[u8]| {
        let part = &body[start..body.len() - spare];
        text::show(&part[..text::floor_char(part, MAX_COMPARED_BYTES)]).replace("\r\n", "\n")
    };
    let (old, new) = (part(old), part(new));
    let diff = TextDiff::configure().timeout(TIME).diff_lines(&old, &new);
    let (mut hunks, mut room) = (Vec::new(), MAX_HUNK_BYTES);
    for ops in diff.grouped_ops(CONTEXT_LINES).iter().take(MAX_HUNKS) {
        let side = |lines: String| cut(lines.trim_suffix('\n'), room / 2);
        let old = side(ops.iter().flat_map(|op| op.old_range()).filter_map(|line| diff.old_slice(line)).collect());
        let new = side(ops.iter().flat_map(|op| op.new_range()).filter_map(|line| diff.new_slice(line)).collect());
        let left = room.checked_sub(old.len() + new.len()).filter(|&left| left > 1024);
        hunks.push(Hunk { old, new });
        let Some(left) = left else { break };
        room = left;
    }
    hunks
}

/// `old` is absent for a new file.
pub fn unified(real: &Path, old: Option<&[u8]>, new: &[u8]) -> String {
    let name = text::name(real);
    let (from, old, new) = (old.map_or("/dev/null", |_| &name), text::show(old.unwrap_or_default()), text::show(new));
    let diff = TextDiff::configure().timeout(TIME).diff_lines(&*old, &*new);
    let hunks = diff.unified_diff().context_radius(CONTEXT_LINES).to_string();
    cut(&format!("--- {from}\n+++ {name}\n{hunks}"), MAX_DIFF_BYTES)
}

fn cut(text: &str, max_bytes: usize) -> String {
    match text.split_at(text.floor_char_boundary(max_bytes)) {
        (all, "") => all.into(),
        (head, rest) => format!("{head}\n[{} more bytes not shown]", rest.len()),
    }
}
