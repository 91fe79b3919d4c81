//! `egress presets`.

use crate::policy::{PRESETS, Preset, Problem};
use std::io::{Write, stdout};
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub struct PresetsArgs {
    /// Show only these
    #[arg(value_name = "PRESET")]
    names: Vec<String>,
}

impl PresetsArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let named = self.names.iter().map(|name| {
            Preset::named(&format!("@{}", name.trim_start_matches('@')))
                .ok_or_else(|| Problem::UnknownPreset.in_rule(name))
        });
        let mut presets = named.collect::<Result<Vec<_>, _>>()?;
        if presets.is_empty() {
            presets.extend(PRESETS);
        }
        let mut out = stdout().lock();
        for preset in presets {
            writeln!(out, "@{}: {}", preset.name, preset.summary)?;
            for (flag, rules) in [
                ("--allow", preset.allow),
                ("--listen", preset.listen),
                ("--allow-unix", preset.allow_unix),
            ] {
                for rule in rules {
                    writeln!(out, "    {flag} {rule}")?;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
