//! The runtime: the server, with every built-in plugin.

use std::{process::ExitCode, sync::Arc};

fn main() -> ExitCode {
    dshd_typescript::serve_if_asked();
    let _cleanup = dshd_host::launcher_main();
    if let Some(code) = dshd_remote::serve_if_asked(dshd_host::plugins) {
        return code;
    }
    let families = [
        dshd_agent::plugins,
        dshd_context::plugins,
        dshd_guards::plugins,
        dshd_hooks::plugins,
        dshd_host::plugins,
        dshd_index::plugins,
        dshd_ledger::plugins,
        dshd_llm::plugins,
        dshd_log::plugins,
        dshd_mcp::plugins,
        dshd_planning::plugins,
        dshd_processes::plugins,
        dshd_remote::plugins,
        dshd_rewind::plugins,
        dshd_script::plugins,
        dshd_subagents::plugins,
        dshd_telemetry::plugins,
        dshd_tools::plugins,
        dshd_web::plugins,
    ];
    let plugins = families.iter().flat_map(|plugins| plugins()).collect();
    dshd_server::main(dshd_server::Builtins { plugins, scripts: Arc::new(dshd_script::QuickJs::default()) })
}
