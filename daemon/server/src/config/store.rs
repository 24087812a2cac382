//! Saves changes to the user's config files. These functions block.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use dshd_protocol::{Error, ErrorKind};
use dshd_seams::durable;
use serde_json::{Value, json};

use super::{
    Recipe, bad,
    edit::Patch,
    profile::{self, PATCH, manifest},
};

/// Whose files to change: a profile's, or the home's.
pub struct Target {
    pub home: PathBuf,
    pub profile: Option<String>,
}

pub fn is_bundle(name: &str) -> bool {
    name.starts_with('/') && manifest::<Value>(name.as_ref(), "/dsh/bundle/patch").is_ok_and(|patch| patch.is_some())
}

impl Target {
    pub fn add_row(&self, row: &Value) -> Result<PathBuf, Error> {
        self.edit_patch(|patch| patch.with_row(row))
    }

    pub fn add_bundle(&self, folder: &str) -> Result<PathBuf, Error> {
        let unnamed = || bad(format!("{folder} is a bundle, so it joins one profile; name it with --profile"));
        let recipe = Recipe::plain(self.profile.as_ref().ok_or_else(unnamed)?);
        let patch: Option<PathBuf> = manifest(folder.as_ref(), "/dsh/bundle/patch")?;
        let patch_files = patch.iter().map(|patch| Path::new(folder).join(patch)).collect();
        Recipe { patch_files, ..recipe.clone() }.sources(&self.home)?.compose(false)?;
        self.edit_bundles(&recipe, |bundles| bundles.push(folder.into()))
    }

    /// Removes the row with this id, or the bundle in a folder of this name.
    pub fn remove(&self, id: &str) -> Result<PathBuf, Error> {
        let is_it = |bundle: &String| bundle.starts_with('/') && Path::new(bundle).ends_with(id);
        match self.profile.as_deref().map(Recipe::plain) {
            Some(recipe) if recipe.bundles(&self.home)?.iter().any(is_it) => {
                self.edit_bundles(&recipe, |bundles| bundles.retain(|bundle| !is_it(bundle)))
            }
            _ => self.edit_patch(|patch| patch.without_row(id)),
        }
    }

    fn edit_patch(&self, edit: impl FnOnce(Patch) -> Result<String, Error>) -> Result<PathBuf, Error> {
        let recipe = Recipe::plain(self.profile.as_deref().unwrap_or("base"));
        let below = recipe.sources(&self.home)?.compose(true)?;
        let path = if self.profile.is_some() { recipe.directory(&self.home) } else { self.home.clone() }.join(PATCH);
        rewrite(&path, |text| edit(Patch { path: &path, text, below: &below })).map(|()| path.clone())
    }

    fn edit_bundles(&self, recipe: &Recipe, edit: impl FnOnce(&mut Vec<String>)) -> Result<PathBuf, Error> {
        let path = recipe.manifest(&self.home);
        rewrite(&path, |text| {
            let mut bundles = recipe.bundles(&self.home)?;
            edit(&mut bundles);
            with_bundles(text, json!(bundles)).map_err(|problem| bad(format!("{}: {problem}", path.display())))
        })?;
        Ok(path)
    }
}

/// Makes a profile from a shipped one. An earlier folder of that name is kept, and its new place is returned.
pub fn create_profile(home: &Path, name: &str, template: &str) -> Result<Option<PathBuf>, Error> {
    let unknown = || bad(format!("there is no shipped profile {template:?}; use one of {}", profile::shipped_names()));
    let bundles = profile::shipped(template).ok_or_else(unknown)?;
    if !profile::is_name(name) || profile::shipped(name).is_some() {
        return Err(bad(format!("{name:?} cannot name a profile of your own; choose another name")));
    }
    let recipe = Recipe::plain(name);
    let directory = recipe.directory(home);
    let previous = directory.exists().then(|| directory.with_file_name(format!(".{name}.{}", dshd_protocol::now())));
    previous.iter().try_for_each(|previous| fs::rename(&directory, previous)).map_err(cannot_save(&directory))?;
    rewrite(&recipe.manifest(home), |text| with_bundles(text, json!(bundles)).map_err(bad))?;
    rewrite(&directory.join(PATCH), |_| Ok("[]\n".into()))?;
    Ok(previous)
}

fn with_bundles(manifest: &str, bundles: Value) -> Result<String, String> {
    let mut json: Value =
        serde_json::from_str(if manifest.is_empty() { "{}" } else { manifest }).map_err(|error| error.to_string())?;
    let list = ["dsh", "profile", "bundles"].into_iter().try_fold(&mut json, |parent, key| {
        (parent.is_object() || parent.is_null())
            .then(|| &mut parent[key])
            .ok_or(format!("`{key}` must be in an object"))
    })?;
    *list = bundles;
    Ok(format!("{json:#}\n"))
}

/// Replaces a file's text whole or not at all. Other processes that do so wait, so that no change is lost.
fn rewrite(path: &Path, change: impl FnOnce(&str) -> Result<String, Error>) -> Result<(), Error> {
    let failed = cannot_save(path);
    // A link into the user's dotfiles stays a link.
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    let directory = real.parent().unwrap_or(&real);
    let lock = fs::create_dir_all(directory).and_then(|()| File::open(directory)).map_err(failed)?;
    lock.lock().map_err(failed)?;
    let bytes = match fs::read(&real) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.map_err(failed)?,
    };
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        return Err(bad(format!("{} is not Unicode text; save it as UTF-8", path.display())));
    }
    let mode = fs::metadata(&real).map_or(durable::PRIVATE, |old| old.mode());
    durable::replace(&real, change(&text)?.as_bytes(), mode).map_err(failed)
}

fn cannot_save(path: &Path) -> impl Fn(io::Error) -> Error + Copy {
    move |error| ErrorKind::Storage.error(format!("cannot save {}: {error}", path.display()))
}
