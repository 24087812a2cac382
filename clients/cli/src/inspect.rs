//! `--dump-config` and `dsh doctor`.

use std::process::ExitCode;

use anyhow::Result;
use dshd_client::printable;
use dshd_protocol::methods::{ConfigDump, ConfigSchema, Doctor, Health};

use crate::{launcher::Launcher, say, say_json, warn};

#[derive(clap::Args)]
#[command(next_help_heading = "Session options")]
pub struct Dump {
    /// Print each row of the plugin tree with the layers that set it, and exit
    #[arg(long, global = true)]
    dump_config: bool,
    /// The same without your own layers
    #[arg(long, global = true)]
    dump_default_config: bool,
    /// Print the JSON Schema of a patch file, and exit
    #[arg(long, global = true)]
    dump_config_schema: bool,
}

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

impl Dump {
    pub fn is_asked(&self) -> bool {
        self.dump_config || self.dump_default_config || self.dump_config_schema
    }
}

pub async fn dump(launcher: &Launcher, dump: &Dump) -> Result<ExitCode> {
    if dump.dump_config_schema {
        let schema = launcher.call(ConfigSchema {}).await?;
        say(format_args!("{schema:#}"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let params = ConfigDump { bundles_only: dump.dump_default_config, ..Default::default() };
    let dumped = launcher.call(params).await?;
    warn(&dumped.warnings);
    say(printable(dumped.yaml.trim_end()))?;
    Ok(ExitCode::SUCCESS)
}

pub async fn doctor(launcher: &Launcher, args: DoctorArgs) -> Result<ExitCode> {
    let diagnosis = launcher.call(Doctor::default()).await?;
    if args.json {
        say_json(&diagnosis)?;
    }
    for check in diagnosis.checks.iter().filter(|_| !args.json) {
        say(format_args!("{:8}{:10}{}", check.health.to_string(), printable(&check.name), printable(&check.detail)))?;
    }
    Ok(u8::from(diagnosis.checks.iter().any(|check| check.health == Health::Failed)).into())
}
