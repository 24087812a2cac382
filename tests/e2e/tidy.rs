//! The repository's own rules.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// Each crate's directory, from the root, with its manifest.
fn crates() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let holders = ["", "daemon", "daemon/plugins", "clients"]
        .into_iter()
        .flat_map(|holder| root.join(holder).read_dir().unwrap());
    let with_manifest = |directory: PathBuf| {
        let manifest = fs::read_to_string(directory.join("Cargo.toml")).ok()?;
        Some((directory.strip_prefix(root).unwrap().into(), manifest))
    };
    holders.filter_map(|entry| with_manifest(entry.unwrap().path())).collect()
}

fn has_unit_tests(path: &Path) -> bool {
    match path.read_dir() {
        Ok(mut entries) => entries.any(|entry| has_unit_tests(&entry.unwrap().path())),
        Err(_) => fs::read_to_string(path).is_ok_and(|source| source.contains("cfg(test)")),
    }
}

#[test]
fn each_crate_knows_only_what_the_architecture_allows() {
    for (directory, manifest) in crates() {
        let allowed = |name: &str| match directory.to_str().unwrap() {
            "protocol" | "daemon/kernel" => false,
            "daemon/plugins/script" if name == "typescript" => true,
            "daemon/plugins/script" | "daemon/server" if name == "guest" => true,
            daemon if daemon.starts_with("daemon") => ["kernel", "protocol", "seams"].contains(&name),
            _ => ["protocol", "client"].contains(&name) || Path::new("clients").join(name).is_dir(),
        };
        for name in manifest.lines().filter_map(|line| line.strip_prefix("dshd-")?.split(['.', ' ']).next()) {
            assert!(allowed(name), "{} depends on dshd-{name}", directory.display());
        }
    }
}

/// A crate without unit tests switches their build off, to save time.
#[test]
fn no_unit_test_is_switched_off() {
    for (directory, manifest) in crates() {
        assert!(
            !(manifest.contains("\ntest = false") && has_unit_tests(&directory.join("src"))),
            "{}",
            directory.display()
        );
    }
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|end| *end == "rs").map(|_| path.to_owned())),
    }
}

/// Elsewhere, a use of the system must be POSIX, or stand in a file that has a way for other systems too.
#[test]
fn only_the_providers_of_the_sandbox_and_of_processes_need_linux() {
    const LINUX: &str = "\"/proc \"/sys os::linux libc::SYS_ libc::mall prctl inotify:: epoll eventfd signalfd timerfd \
                         memfd pidfd openat2 renameat2 O_TMPFILE sched:: mount:: landlock:: seccompiler";
    let others = crates().into_iter().filter(|(directory, _)| directory != Path::new("daemon/plugins/host"));
    let files = others.map(|(directory, _)| directory).chain([PathBuf::new()]).flat_map(|it| sources(&it.join("src")));
    // The policy closes /proc to the file tools, which does no harm where there is none.
    for file in files.filter(|file| file != Path::new("daemon/seams/src/sandbox.rs")) {
        let source = fs::read_to_string(&file).unwrap();
        let has_fallback = ["target_os = \"linux\"", "target_env = \"gnu\""].iter().any(|gate| source.contains(gate));
        let used = LINUX.split(' ').find(|word| source.contains(word));
        assert!(has_fallback || used.is_none(), "{} uses {used:?}, which only Linux has", file.display());
    }
}
