//! JavaScript in embedded QuickJS.

mod code_mode;
mod cordis;
mod expression;
mod limits;
mod plugin;
mod program;
mod timers;
mod workflow;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use dshd_guest::Reach;
use dshd_kernel::{Ctx, Fault, Plugin, loader::Origin};
use dshd_seams::{
    async_trait,
    runtime::{Scene, Scripts},
};
use plugin::{Modules, Revisions, Script};
use serde_json::Value;

pub fn plugins() -> Vec<Arc<dyn Plugin>> {
    vec![code_mode::plugin(), cordis::plugin(), workflow::engine_plugin(), workflow::tool_plugin()]
}

#[derive(Default)]
pub struct QuickJs(Revisions);

#[async_trait]
impl Scripts for QuickJs {
    fn evaluate(&self, source: &str, scene: &Scene, ctx: &Ctx, origin: &Origin) -> Result<Value, Fault> {
        expression::evaluate(source, scene, ctx, origin)
    }

    async fn import(&self, path: &Path, scene: &Scene) -> Result<Arc<dyn Plugin>, Fault> {
        let modules = Modules::of_file(path, self.0.of(path));
        Ok(Arc::new(Script::import(modules, Reach::Tree(scene.clone())).await?))
    }

    fn revision(&self, path: &Path) -> u64 {
        self.0.of(path).revision()
    }

    fn files(&self, path: &Path) -> Vec<PathBuf> {
        self.0.of(path).files()
    }
}
