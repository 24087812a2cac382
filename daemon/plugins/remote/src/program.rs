//! Reaches a worker through a program of this machine. The presets only choose its arguments.

use std::sync::Arc;

use dshd_kernel::Ctx;
use dshd_protocol::{Env, VERSION, ssh};
use dshd_seams::{
    async_trait,
    subprocess::{Command, Streams, Subprocess},
};

use crate::{
    config::Config,
    machine::{Pipes, Transport},
    wire::FLAG,
};

/// Nobody is there to answer a prompt, and the user's keys and display stay here.
const SSH: [&str; 3] = ["-oBatchMode=yes", "-oForwardAgent=no", "-oForwardX11=no"];

pub struct Program {
    pub ctx: Ctx,
    pub config: Arc<Config>,
    pub env: Arc<Env>,
}

#[async_trait]
impl Transport for Program {
    async fn start(&self) -> Result<Pipes, String> {
        let subprocess = self.ctx.get::<dyn Subprocess>().ok_or("no plugin provides `subprocess`")?;
        let mut command = Command::new(&self.ctx, argv(&self.config), "/".into(), &self.env);
        command.env.extend(self.config.client_env.clone());
        let child = subprocess.spawn(None, Command { streams: Streams::Pipes, ..command }).await;
        let child = child.map_err(|error| error.to_string())?;
        let ((stdin, stdout), stderr) = child.stdin.zip(child.stdout).zip(child.stderr).ok_or("it has no pipes")?;
        Ok(Pipes { stdin, stdout, stderr, _alive: Box::new(child.process) })
    }

    fn advice(&self) -> String {
        let name = if self.config.command.is_some() {
            "have `command` run it with --worker"
        } else {
            "name it in `program` unless it is on the PATH"
        };
        format!("That machine must be reachable with no prompt and have dshd {VERSION}: install it there, and {name}")
    }
}

fn argv(config: &Config) -> Vec<String> {
    let words = |words: &[&str]| words.iter().map(|&word| word.into()).collect::<Vec<String>>();
    let (program, options) = (config.program.as_deref().unwrap_or("dshd"), config.args.clone());
    if let Some(host) = &config.ssh {
        let script = format!("{}; exec {} {FLAG}", ssh::EXTEND_PATH, ssh::quote_path(program));
        // The first value of an option counts, so the user's come before ours.
        [words(&["ssh"]), options, words(&SSH), ssh::arguments(host, &script)].concat()
    } else if let Some(container) = &config.docker {
        [words(&["docker", "exec", "-i"]), options, words(&[container, program, FLAG])].concat()
    } else if let Some(pod) = &config.kubectl {
        [words(&["kubectl", "exec", "-i"]), options, words(&[pod, "--", program, FLAG])].concat()
    } else {
        [config.command.clone().unwrap_or_default(), options].concat()
    }
}
