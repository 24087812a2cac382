//! Programs that look for what they run in their directory first.
//!
//! A server runs outside the sandbox, and the workspace is the model's to write. So `npx some-server` must not start
//! there, where a planted `node_modules/.bin/some-server` or `.npmrc` would win.

use std::path::{Component, Path};

/// A program, and the later word that makes it a launcher, if it needs one.
const LAUNCHERS: [(&str, &[&str]); 9] = [
    ("npx", &[]),
    ("pnpx", &[]),
    ("bunx", &[]),
    ("npm", &["exec", "x"]),
    ("pnpm", &["dlx"]),
    ("yarn", &["dlx"]),
    ("bun", &["x"]),
    ("uv", &["run"]),
    ("python", &["-m"]),
];

pub const HINT: &str = "A launcher starts in an empty directory; to let it use the workspace's files, set `cwd: .`";

/// It may stand behind `env` or `sh -c`. A program that is itself in the workspace is none: the user chose that.
pub fn is_in(argv: &[String]) -> bool {
    let words: Vec<_> = argv.iter().flat_map(|argument| argument.split_whitespace()).collect();
    let is_launcher = |(at, word): (usize, &&str)| {
        let name = word.rsplit('/').next().unwrap_or(word).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let follows = |needed: &[&str]| needed.is_empty() || words[at..].iter().any(|word| needed.contains(word));
        LAUNCHERS.iter().any(|(program, needed)| name == *program && follows(needed))
    };
    let is_projects = argv[0].contains('/') && Path::new(&argv[0]).is_relative();
    !is_projects && words.iter().enumerate().any(is_launcher)
}

/// Has an argument such as `.` or `../docs` mean what it would in the workspace.
pub fn anchor(argument: &mut String, workspace: &Path) {
    if matches!(Path::new(argument).components().next(), Some(Component::CurDir | Component::ParentDir)) {
        *argument = workspace.join(&argument).components().as_path().to_string_lossy().into();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn launchers_are_told_from_other_programs() {
        let is_in = |line: &str| super::is_in(&line.split(',').map(String::from).collect::<Vec<_>>());
        for line in ["npx,-y,a", "/usr/bin/python3.12,-u,-m,a", "sh,-c,A=1 npx a", "uv,run,--with,mcp,/a.py"] {
            assert!(is_in(line), "{line}");
        }
        for line in ["uvx,a", "python3,/a.py", ".venv/bin/python,-m,a", "npm,run,mcp", "docker,run,-m,1g,python"] {
            assert!(!is_in(line), "{line}");
        }
    }
}
