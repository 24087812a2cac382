//! What `dsh doctor` says of the machine.

use std::sync::Arc;

use dshd_kernel::{Ctx, Fault};
use dshd_protocol::{
    VERSION,
    methods::{Check, Health},
};
use dshd_seams::{
    runtime::Diagnose,
    sandbox::{SandboxPolicy, Terms},
};

use crate::{config::Config, machine::Machine, wire::Call};

pub async fn examine(ctx: &Ctx, name: String, config: &Arc<Config>, diagnose: &Diagnose) {
    let machine = Machine::new(ctx, name, config.clone(), diagnose.env.clone(), diagnose.cwd.clone());
    let check = |health, detail| Check { name: "remote".into(), health, detail };
    let probe = async {
        if let Some(found) = machine.transport.check().await {
            return Ok(vec![check(Health::Ok, found?)]);
        }
        let policy = ctx.get::<dyn SandboxPolicy>().ok_or("no plugin provides `sandboxPolicy`")?;
        let (policy, workspace) = (policy.initial(&diagnose.env, &diagnose.cwd), config.workspace());
        let workspace = workspace.unwrap_or_else(|| diagnose.cwd.clone());
        let terms = Terms { workspace: workspace.clone(), ..policy.terms() };
        machine.find_workspace(&terms).await?;
        let found = check(Health::Ok, format!("{} has dshd {VERSION} and {}", machine.name, workspace.display()));
        Ok::<_, Fault>([vec![found], machine.call(Call::Diagnose(terms)).await?].concat())
    };
    let found = probe.await.unwrap_or_else(|fault| vec![check(Health::Failed, fault.to_string())]);
    machine.close().await;
    // No command of a session runs in this machine's sandbox.
    let mut checks = diagnose.checks.lock();
    checks.retain(|check| check.name != "sandbox");
    checks.extend(found);
}
