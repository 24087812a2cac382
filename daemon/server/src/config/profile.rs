//! Which layers a tree is made of: bundles, the profile's patch, the home's, the command line's and the session's.

use std::{
    hash::{Hash, Hasher},
    io::Read,
    path::{Path, PathBuf},
};

use dshd_kernel::loader::{Composition, Layer};
use dshd_protocol::Error;
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

use super::bad;

pub const PATCH: &str = "cordis.patch.yml";
/// The bundle of a user's profile that lists none.
const BASE: &str = "@deepseek-ai/dsh-base";

/// Each shipped bundle: its name, upstream's name for it, and its text.
const BUNDLES: &[(&str, &str, &str)] = &[
    ("acp", "@deepseek-ai/dsh-acp-app", include_str!("../../../../bundles/acp.yml")),
    ("base", BASE, include_str!("../../../../bundles/base.yml")),
    ("cordis", "dshd-cordis", include_str!("../../../../bundles/cordis.yml")),
    ("headless", "@deepseek-ai/dsh-headless", include_str!("../../../../bundles/headless.yml")),
    ("sdk", "@deepseek-ai/dsh-sdk-app", include_str!("../../../../bundles/sdk.yml")),
    ("sdk-minimal", "@deepseek-ai/dsh-sdk-minimal", include_str!("../../../../bundles/sdk-minimal.yml")),
    ("web", "@deepseek-ai/dsh-web-app", include_str!("../../../../bundles/web.yml")),
];

/// Each shipped profile, with its bundles.
const PROFILES: &[(&str, &[&str])] = &[
    ("acp", &["base", "acp"]),
    ("base", &["base"]),
    ("headless", &["base", "headless"]),
    ("sdk", &["base", "sdk"]),
    ("sdk-minimal", &["sdk-minimal"]),
    ("web", &["base", "web"]),
];

#[derive(Clone)]
pub struct Recipe {
    pub profile: String,
    pub patch_files: Vec<PathBuf>,
    pub patch: Vec<Value>,
    /// What relative paths in `patch` start from.
    pub cwd: PathBuf,
}

/// A recipe's layers, found but not yet parsed.
pub struct Sources<'a> {
    recipe: &'a Recipe,
    bundles: Vec<Bundle>,
    /// The user's patch files, each with whether it may be absent.
    files: Vec<(PathBuf, bool)>,
}

#[derive(Hash)]
enum Bundle {
    Shipped(usize),
    File(PathBuf),
}

/// The bundles of a shipped profile, by the names that upstream knows too.
pub fn shipped(profile: &str) -> Option<Vec<&'static str>> {
    let (_, bundles) = PROFILES.iter().find(|(name, _)| *name == profile)?;
    Some(bundles.iter().filter_map(|name| Some(BUNDLES.iter().find(|(ours, ..)| ours == name)?.1)).collect())
}

pub fn shipped_names() -> String {
    PROFILES.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

pub fn is_name(profile: &str) -> bool {
    !(profile.is_empty() || profile.starts_with('.') || profile.contains('/'))
}

impl Recipe {
    pub fn plain(profile: &str) -> Self {
        Self { profile: profile.into(), patch_files: Vec::new(), patch: Vec::new(), cwd: "/".into() }
    }

    pub fn directory(&self, home: &Path) -> PathBuf {
        home.join("profiles").join(&self.profile)
    }

    /// The file that may list the profile's bundles.
    pub fn manifest(&self, home: &Path) -> PathBuf {
        self.directory(home).join("package.json")
    }

    pub fn bundles(&self, home: &Path) -> Result<Vec<String>, Error> {
        let (name, directory, shipped) = (&self.profile, self.directory(home), shipped(&self.profile));
        if !is_name(name) || (shipped.is_none() && !directory.is_dir()) {
            let (names, profiles) = (shipped_names(), home.join("profiles"));
            let profiles = profiles.display();
            return Err(bad(format!("there is no profile {name:?}; use one of {names}, or a folder in {profiles}")));
        }
        let default = || shipped.unwrap_or_else(|| vec![BASE]).into_iter().map(String::from).collect();
        Ok(manifest(&directory, "/dsh/profile/bundles")?.unwrap_or_else(default))
    }

    pub fn sources(&self, home: &Path) -> Result<Sources<'_>, Error> {
        let (names, directory) = (self.bundles(home)?, self.directory(home));
        let bundles = names.iter().map(|name: &String| Bundle::find(name, &directory)).collect::<Result<_, _>>()?;
        let optional = [directory.join(PATCH), home.join(PATCH)].map(|path| (path, true));
        let files = optional.into_iter().chain(self.patch_files.iter().map(|path| (path.clone(), false))).collect();
        Ok(Sources { recipe: self, bundles, files })
    }
}

impl Bundle {
    fn find(name: &str, profile: &Path) -> Result<Self, Error> {
        if let Some(at) = BUNDLES.iter().position(|(ours, theirs, _)| [ours, theirs].contains(&&name)) {
            return Ok(Self::Shipped(at));
        }
        let package = profile.join("node_modules").join(name);
        let patch: PathBuf = manifest(&package, "/dsh/bundle/patch")?.ok_or_else(|| {
            let list = profile.join("package.json");
            bad(format!(
                "{}: the bundle `{name}` is neither built in nor installed; remove it from the list",
                list.display()
            ))
        })?;
        Ok(Self::File(package.join(patch)))
    }
}

/// A member of the `package.json` in `directory`, if both exist.
pub fn manifest<T: serde::de::DeserializeOwned>(directory: &Path, pointer: &str) -> Result<Option<T>, Error> {
    let path = directory.join("package.json");
    let Ok(bytes) = std::fs::read(&path) else { return Ok(None) };
    let read = || {
        let json: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)?;
        json.pointer(pointer).map(T::deserialize).transpose()
    };
    read().map_err(|error| bad(format!("{}: {error}", path.display())))
}

impl Sources<'_> {
    /// Every file that is, or would be, a layer.
    pub fn files(&self) -> Vec<PathBuf> {
        let bundles =
            self.bundles.iter().filter_map(|bundle| if let Bundle::File(path) = bundle { Some(path) } else { None });
        bundles.chain(self.files.iter().map(|(path, _)| path)).cloned().collect()
    }

    /// Equal for sources that compose to the same rows, and far cheaper to get than those. The directory is left out:
    /// only scripts and expressions read it, and a tree with those is never shared between workspaces.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = Xxh3Default::new();
        let Recipe { profile, patch, .. } = self.recipe;
        (profile, &self.bundles, patch).hash(&mut hasher);
        for path in self.files() {
            let mut bytes = Vec::new();
            let read = std::fs::File::open(&path).and_then(|file| file.take(32 << 20).read_to_end(&mut bytes));
            (path, read.is_ok(), bytes).hash(&mut hasher);
        }
        hasher.finish()
    }

    pub fn compose(&self, bundles_only: bool) -> Result<Composition, Error> {
        let bundles = self.bundles.iter().map(|bundle| match bundle {
            Bundle::Shipped(at) => Layer::parse(&format!("bundle {}", BUNDLES[*at].0), "/", BUNDLES[*at].2),
            Bundle::File(path) => Layer::read(path),
        });
        let files =
            self.files.iter().filter(|(path, optional)| !optional || path.exists()).map(|(path, _)| Layer::read(path));
        let own = Layer::from_json("session patch", &self.recipe.cwd, &self.recipe.patch);
        let mut layers = bundles.chain(files.chain([Ok(own)]).take_while(|_| !bundles_only));
        layers.try_fold(Composition::default(), |rows, layer| rows.with(&layer?)).map_err(bad)
    }
}
