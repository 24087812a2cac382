//! Finding, reading and compiling the modules of one plugin.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use dshd_typescript::JavaScript;
use parking_lot::Mutex;
use rquickjs::{
    Ctx, Exception, Module,
    loader::{ImportAttributes, Loader, Resolver},
    module::Declared,
};

use super::revisions::Record;

const API: &str = "dshd";
const API_NAMES: [&str; 2] = [API, "@deepseek-ai/dsh-tools"];
const ENDINGS: [&str; 9] = ["", ".ts", ".mts", ".js", ".mjs", "/index.ts", "/index.mts", "/index.js", "/index.mjs"];
const MAX_BYTES: u64 = 16 << 20;

/// Each of Node's modules for which there is something else to use.
const NODE: &[(&str, &str)] = &[
    ("fs", "inject `fs` and use `ctx.fs`"),
    ("child_process", "inject `subprocess` and use `ctx.subprocess.run`"),
    ("http", "inject `http` and use `fetch`"),
    ("https", "inject `http` and use `fetch`"),
    ("path", "join paths with `/`, starting from `import.meta.dirname` or `dshHomePath()`"),
    ("url", "use `import.meta.dirname`"),
    ("os", "use `process.env`"),
    ("process", "use the global `process`"),
    ("timers", "use the global `setTimeout`"),
    ("events", "use `ctx.on` and `ctx.emit`"),
];

pub struct Modules {
    entry: String,
    /// Where the files that are read get noted. A plugin without it is one source, and reads no file.
    record: Option<Record>,
    sources: Mutex<HashMap<String, Arc<Source>>>,
    /// What each importer's specifiers led to.
    links: Mutex<HashMap<(String, String), String>>,
}

struct Source {
    text: String,
    stripped: Option<JavaScript>,
}

/// Serves an engine's imports.
pub struct Linker(pub Arc<Modules>);

impl Modules {
    pub fn of_file(path: &Path, record: Record) -> Self {
        let (sources, links) = Default::default();
        Self { entry: path.to_string_lossy().into(), record: Some(record), sources, links }
    }

    /// A TypeScript module that is in no file. This blocks.
    pub fn of_source(name: &str, text: &str) -> Result<Self, String> {
        let sources = Mutex::new(HashMap::from([(name.to_owned(), Arc::new(Source::compile(name, text.into())?))]));
        Ok(Self { entry: name.into(), record: None, sources, links: Mutex::default() })
    }

    pub fn entry(&self) -> &str {
        &self.entry
    }

    /// The innermost place of a stack trace that the author wrote, as `FILE:LINE:COLUMN`.
    pub fn locate(&self, stack: &str) -> Option<String> {
        let sources = self.sources.lock();
        stack.lines().find_map(|line| {
            sources.iter().find_map(|(name, source)| {
                let place = line.trim_end_matches(')');
                let at = [format!("({name}:"), format!(" {name}:")].iter().find_map(|start| place.find(start))?;
                let place = &place[at + 1..];
                Some(source.stripped.as_ref().map_or_else(|| place.into(), |stripped| stripped.restore(name, place)))
            })
        })
    }

    fn resolve(&self, importer: &str, specifier: &str) -> Result<String, String> {
        if API_NAMES.contains(&specifier) {
            return Ok(API.into());
        }
        let Some(record) = &self.record else {
            let is_entry = specifier == self.entry;
            return is_entry.then(|| self.entry.clone()).ok_or_else(|| format!("only `{API}` can be imported here"));
        };
        let specifier = specifier.trim_prefix("file://");
        if !specifier.starts_with(['.', '/']) {
            return Err(no_package(specifier));
        }
        let path = Path::new(importer).with_file_name("").join(specifier).components().collect::<PathBuf>();
        let path = path.to_string_lossy();
        // TypeScript has an import name the file that it would compile to.
        let typed = [(".js", ".ts"), (".mjs", ".mts")].map(|(js, ts)| Some(format!("{}{ts}", path.strip_suffix(js)?)));
        let candidates: Vec<PathBuf> = ENDINGS
            .iter()
            .map(|ending| format!("{path}{ending}"))
            .chain(typed.into_iter().flatten())
            .map(Into::into)
            .collect();
        // A file that turned up at an earlier candidate would be taken next time.
        let absent =
            candidates.iter().take_while(|candidate| !candidate.is_file()).inspect(|absent| record.note(absent, None));
        let found = candidates.get(absent.count()).ok_or_else(|| format!("there is no file {path}"))?;
        let real = found.canonicalize().map_err(|error| error.to_string())?;
        if real != *found {
            // A link may be pointed elsewhere.
            record.note(found, std::fs::read(found).ok().as_deref());
        }
        Ok(real.to_string_lossy().into())
    }

    fn source(&self, name: &str) -> Result<Arc<Source>, String> {
        if let Some(source) = self.sources.lock().get(name) {
            return Ok(source.clone());
        }
        if std::fs::metadata(name).is_ok_and(|file| file.len() > MAX_BYTES) {
            return Err(format!("{name} is larger than 16 MB"));
        }
        let bytes = std::fs::read(name);
        self.record.iter().for_each(|record| record.note(name.as_ref(), bytes.as_deref().ok()));
        let bytes = bytes.map_err(|error| format!("cannot read {name}: {error}"))?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(format!("{name} is not UTF-8; save it in that encoding"));
        }
        let source = Arc::new(Source::compile(name, text.into())?);
        self.sources.lock().insert(name.into(), source.clone());
        Ok(source)
    }

    /// `FILE:LINE` of an import. QuickJS does not say where one stands.
    fn place_of(&self, importer: &str, specifier: &str) -> Option<String> {
        let source = self.sources.lock().get(importer)?.clone();
        let quoted = ['\'', '"'].map(|quote| format!("{quote}{specifier}{quote}"));
        let line = source.text.lines().position(|line| quoted.iter().any(|quoted| line.contains(quoted)));
        Some(line.map_or_else(|| importer.into(), |line| format!("{importer}:{}", line + 1)))
    }
}

fn no_package(specifier: &str) -> String {
    let module = specifier.trim_start_matches("node:").split('/').next().unwrap_or_default();
    let client = "write a client plugin, which runs in a process of its own";
    match NODE.iter().find(|(name, _)| *name == module) {
        Some((_, instead)) => format!("plugins run in QuickJS, which has none of Node's modules; {instead}"),
        None if specifier.starts_with("node:") => {
            format!("plugins run in QuickJS, which has none of Node's modules; {client}")
        }
        None => format!(
            "plugins run in QuickJS, with neither Node's modules nor packages; bundle a package into the plugin \
             (`esbuild --bundle --format=esm --external:dshd`), or {client}"
        ),
    }
}

impl Source {
    fn compile(name: &str, text: String) -> Result<Self, String> {
        if name.ends_with(".json") {
            let json: serde_json::Value = serde_json::from_str(&text).map_err(|error| format!("{name}: {error}"))?;
            let literal = serde_json::Value::from(json.to_string());
            return Ok(Self { text: format!("export default JSON.parse({literal})"), stripped: None });
        }
        let stripped = (name.ends_with(".ts") || name.ends_with(".mts")).then(|| dshd_typescript::module(&text));
        Ok(Self { stripped: stripped.transpose().map_err(|error| format!("{name}:{error}"))?, text })
    }
}

impl Resolver for Linker {
    fn resolve<'js>(
        &mut self,
        js: &Ctx<'js>,
        importer: &str,
        specifier: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<String> {
        let link = (importer.to_owned(), specifier.to_owned());
        let known = self.0.links.lock().get(&link).cloned();
        let name = known.map_or_else(|| self.0.resolve(importer, specifier), Ok).map_err(|why| {
            let place = self.0.place_of(importer, specifier);
            let message = place.map_or(why.clone(), |place| format!("{place}: cannot import `{specifier}`: {why}"));
            Exception::throw_message(js, &message)
        })?;
        self.0.links.lock().insert(link, name.clone());
        Ok(name)
    }
}

impl Loader for Linker {
    fn load<'js>(
        &mut self,
        js: &Ctx<'js>,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<Module<'js, Declared>> {
        if name == API {
            return Module::declare(js.clone(), name, include_str!("api.js"));
        }
        let source = self.0.source(name).map_err(|why| Exception::throw_message(js, &why))?;
        let code = source.stripped.as_ref().map_or(&source.text, |stripped| &stripped.code);
        let module = Module::declare(js.clone(), name, code.as_str())?;
        let meta = module.meta()?;
        meta.set("url", format!("file://{name}"))?;
        meta.set("filename", name)?;
        meta.set("dirname", Path::new(name).parent().and_then(Path::to_str))?;
        Ok(module)
    }
}
