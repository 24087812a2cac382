//! Saves a key in `.credentials.yaml`.

use std::{
    error::Error,
    fs::{self, File},
    path::{Path, PathBuf},
};

use dshd_seams::durable;
use serde_json::{Map, Value};

use super::{STORE, read};

/// Keeps the file's other entries, and leaves a file that it cannot read as it is. Returns its path.
pub fn store(home: &Path, name: &str, key: &str) -> Result<PathBuf, String> {
    let path = home.join(STORE);
    // A link, as from a folder of dotfiles, stays one.
    let real = path.canonicalize().unwrap_or_else(|_| path.clone());
    rewrite(&real, name, key).map_err(|error| format!("the key was not saved in {}: {error}", path.display()))?;
    Ok(path)
}

fn rewrite(path: &Path, name: &str, key: &str) -> Result<(), Box<dyn Error>> {
    let folder = path.parent().ok_or("it has no folder")?;
    fs::create_dir_all(folder)?;
    // The file is replaced, so writers take turns on its folder.
    let turn = File::open(folder)?;
    turn.lock()?;
    let text = if path.try_exists()? { read(path)? } else { String::new() };
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err("it is not Unicode text; save it as UTF-8".into());
    }
    // The parser's own message would quote the line, which may hold a key.
    let entries = serde_saphyr::from_str::<Option<Map<String, Value>>>(&text)
        .map_err(|error| format!("line {} is not valid; mend it first", error.location().map_or(1, |at| at.line())))?;
    let mut entries = entries.unwrap_or_default();
    entries.entry("version").or_insert(1.into());
    let refs = entries.entry("refs").or_insert(Value::Null);
    if !refs.is_null() && !refs.is_object() {
        return Err("`refs` should map names to keys; mend it first".into());
    }
    refs[name] = key.into();
    Ok(durable::replace(path, serde_saphyr::to_string(&entries)?.as_bytes(), durable::PRIVATE)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn keys_saved_at_once_all_survive_beside_what_was_there() {
        let home = tempfile::tempdir().unwrap();
        let (home, path) = (home.path(), home.path().join(".credentials.yaml"));
        fs::write(&path, "\u{feff}version: 1\r\nother: [a]\r\nrefs:\r\n  OLD: '007'\r\n").unwrap();
        std::thread::scope(|scope| {
            for number in 0..8 {
                scope.spawn(move || store(home, &format!("KEY{number}"), &format!("#{number}: x")).unwrap());
            }
        });
        let mut expected = serde_json::json!({"version": 1, "other": ["a"], "refs": {"OLD": "007"}});
        (0..8).for_each(|number| expected["refs"][format!("KEY{number}")] = format!("#{number}: x").into());
        assert_eq!(serde_saphyr::from_str::<Value>(&fs::read_to_string(&path).unwrap()).unwrap(), expected);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_broken_file_is_reported_with_its_line_and_left_alone() {
        let home = tempfile::tempdir().unwrap();
        let (path, broken) = (home.path().join(".credentials.yaml"), "version: 1\nrefs:\n  A: secret: b\n");
        fs::write(&path, broken).unwrap();
        let error = store(home.path(), "KEY", "new").unwrap_err();
        assert!(error.contains("line 3") && !error.contains("secret"), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), broken);
    }
}
