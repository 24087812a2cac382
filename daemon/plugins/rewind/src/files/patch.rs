//! Describes changes to a person.

use std::{collections::BTreeMap, fmt::Write, io, os::unix::ffi::OsStrExt, path::Path, time::Duration};

use dshd_protocol::methods::{FileChange, FileChangeKind, FileKind, SkipReason, SkippedFile};
use similar::TextDiff;

use super::{Change, Kind, Node, is_secret, name, tree};
use crate::store::{Id, Objects};

/// After this long, a diff settles for larger hunks.
const TIME: Duration = Duration::from_millis(200);
const MAX_PATCH_BYTES: usize = 8 << 20;
const MAX_SKIPPED: usize = 1000;

/// Left out are a directory that comes or goes together with other entries, and a file that only has other names now.
pub fn describe(objects: &Objects, changes: &[Change]) -> io::Result<Vec<FileChange>> {
    let (mut described, mut room) = (Vec::new(), MAX_PATCH_BYTES);
    for (at, Change { path, old, new }) in changes.iter().enumerate() {
        let (change, node) = match (*old, *new) {
            _ if old == new => continue,
            (Some(_), Some(new)) => (FileChangeKind::Modified, new),
            (None, Some(new)) => (FileChangeKind::Added, new),
            (Some(old), None) => (FileChangeKind::Deleted, old),
            (None, None) => continue,
        };
        let holds_next = changes.get(at + 1).is_some_and(|next| next.path.starts_with(path));
        if holds_next && change != FileChangeKind::Modified {
            continue;
        }
        let [old, new] = [old, new].map(|node| node.filter(|node| !node.is_directory()));
        let text = match (old, new) {
            _ if room == 0 || path.iter().any(is_secret) => String::new(),
            (Some(old), Some(new)) if old.kind != new.kind => {
                patch(objects, path, Some(old), None)? + &patch(objects, path, None, Some(new))?
            }
            (None, None) => String::new(),
            _ => patch(objects, path, old, new)?,
        };
        let count = |sign: char| {
            let hunks = text.split("\ndiff --git ").filter_map(|part| part.split_once("\n@@ "));
            hunks.flat_map(|(_, hunks)| hunks.split('\n').skip(1)).filter(|line| line.starts_with(sign)).count() as u64
        };
        let (added_lines, removed_lines) = (count('+'), count('-'));
        let patch = Some(text).filter(|text| !text.is_empty() && text.len() <= room);
        room -= patch.as_ref().map_or(0, String::len);
        let kind = match node.kind {
            Kind::Directory => FileKind::Directory,
            Kind::Link => FileKind::Link,
            _ => FileKind::File,
        };
        described.push(FileChange { path: name(path), change, kind, added_lines, removed_lines, patch });
    }
    Ok(described)
}

/// What these trees leave out, but for repositories.
pub fn skipped(objects: &Objects, roots: impl IntoIterator<Item = Id>) -> io::Result<Vec<SkippedFile>> {
    let mut all = BTreeMap::new();
    for root in roots {
        all.extend(tree::select(objects, root, Node::is_skipped)?);
    }
    let named = all.iter().filter_map(|(path, node)| name_skipped(path, *node));
    let mut named: Vec<_> = named.filter(|skipped| skipped.reason != SkipReason::Repository).collect();
    // Those that the user does not expect come first.
    named.sort_by_key(|skipped| skipped.reason == SkipReason::Ignored);
    named.truncate(MAX_SKIPPED);
    Ok(named)
}

pub fn name_skipped(path: &Path, node: Node) -> Option<SkippedFile> {
    let Kind::Skipped(reason) = node.kind else { return None };
    Some(SkippedFile { path: name(path) + if node.mode == 1 { "/" } else { "" }, reason })
}

/// The hunks of a unified diff.
pub fn hunks(old: &str, new: &str) -> String {
    // As in git, a lone CR ends no line.
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(TIME).newline_terminated(true).diff_slices(&old, &new);
    diff.unified_diff().to_string()
}

fn patch(objects: &Objects, path: &Path, old: Option<Node>, new: Option<Node>) -> io::Result<String> {
    let mode = |node: Node| if node.kind == Kind::Link { 0o120000 } else { 0o100000 | u32::from(node.mode) };
    let (a, b) = (quoted("a/", path), quoted("b/", path));
    let mut text = format!("diff --git {a} {b}\n");
    let _ = match (old.map(mode), new.map(mode)) {
        (None, Some(mode)) => writeln!(text, "new file mode {mode:o}"),
        (Some(mode), None) => writeln!(text, "deleted file mode {mode:o}"),
        (Some(old), Some(new)) if old != new => writeln!(text, "old mode {old:o}\nnew mode {new:o}"),
        _ => Ok(()),
    };
    let content = |node: Option<Node>| node.map_or(Ok(Vec::new()), |node| objects.get(&node.id));
    let (a, b) = (old.map_or("/dev/null", |_| &a), new.map_or("/dev/null", |_| &b));
    let (old, new) = (content(old)?, content(new)?);
    let _ = match [&old, &new].map(|bytes| str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))) {
        _ if old == new => Ok(()),
        [Some(old), Some(new)] => write!(text, "--- {a}\n+++ {b}\n{}", hunks(old, new)),
        _ => writeln!(text, "Binary files {a} and {b} differ"),
    };
    Ok(text)
}

/// As git quotes a name that could be misread.
fn quoted(prefix: &str, path: &Path) -> String {
    match path.to_str().filter(|text| !text.contains(|c: char| c.is_control() || " \"\\".contains(c))) {
        Some(plain) => format!("{prefix}{plain}"),
        None => {
            let escape = |&byte: &u8| match byte {
                b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
                _ => format!("\\{byte:03o}"),
            };
            format!("\"{prefix}{}\"", path.as_os_str().as_bytes().iter().map(escape).collect::<String>())
        }
    }
}
