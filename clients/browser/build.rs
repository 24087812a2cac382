//! Builds the page of clients/web in `OUT_DIR`, and lists its files for embedding. If that cannot be done, the build
//! still succeeds, and `dsh web` gives the reason.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// What the page is made from, under clients/.
const SOURCES: [&str; 8] = [
    "typescript/src",
    "typescript/tsconfig.json",
    "web/index.html",
    "web/package-lock.json",
    "web/package.json",
    "web/src",
    "web/tsconfig.json",
    "web/vite.config.ts",
];
/// The SDK's build writes this. It holds only types.
const GENERATED: &str = "typescript/src/protocol.ts";

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    let built = if env::var_os("CLIPPY_ARGS").is_some() { Ok(Vec::new()) } else { build(&out.join("clients")) };
    let page = match built {
        Ok(files) => {
            let entry = |path: &PathBuf| format!("({:?}, include_bytes!({path:?})),", path.file_name().unwrap());
            format!("Ok(&[{}])", files.iter().map(entry).collect::<String>())
        }
        Err(error) => {
            println!("cargo::rerun-if-env-changed=PATH");
            println!("cargo::warning=`dsh web` will have no page: {}", error.to_string().replace('\n', " "));
            format!("Err({:?})", error.to_string())
        }
    };
    Ok(fs::write(out.join("page.rs"), page)?)
}

fn build(clients: &Path) -> Result<Vec<PathBuf>> {
    for source in SOURCES {
        let _ = fs::remove_dir_all(clients.join(source));
        copy(Path::new(source), clients)?;
    }
    let web = clients.join("web");
    let (lock, installed) = (fs::read(web.join("package-lock.json"))?, web.join("node_modules/.lock"));
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        // With no network, npm's own retries would hold up the build for minutes.
        npm(&web, "ci --omit=dev --ignore-scripts --no-audit --no-fund --prefer-offline --fetch-retries=0")?;
        fs::write(installed, lock)?;
    }
    npm(&web, "run build")?;
    let mut files = web.join("dist").read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

fn copy(path: &Path, into: &Path) -> Result {
    let source = Path::new("..").join(path);
    if source.is_dir() {
        return source.read_dir()?.try_for_each(|entry| copy(&path.join(entry?.file_name()), into));
    }
    if path != Path::new(GENERATED) {
        println!("cargo::rerun-if-changed={}", source.display());
        fs::create_dir_all(into.join(path).parent().unwrap_or(into))?;
        fs::write(into.join(path), fs::read(&source).map_err(|error| format!("{}: {error}", source.display()))?)?;
    }
    Ok(())
}

fn npm(directory: &Path, arguments: &str) -> Result {
    let mut npm = Command::new("npm");
    npm.args(arguments.split(' ')).arg("--loglevel=error").env("NODE_ENV", "production").current_dir(directory);
    let ran = npm.output().map_err(|error| format!("npm could not be run: {error}"))?;
    let complaint = String::from_utf8_lossy(&ran.stderr);
    let complaint = complaint.trim().lines().take(8).collect::<Vec<_>>().join("\n");
    if ran.status.success() { Ok(()) } else { Err(format!("`npm {arguments}` failed:\n{complaint}").into()) }
}
