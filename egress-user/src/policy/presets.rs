//! Named sets of rules for well-known services.

use super::Problem;
use super::rule::{Effect, Host, Rule};

/// A set of rules that `@name` stands for.
#[derive(Debug)]
pub struct Preset {
    pub name: &'static str,
    pub summary: &'static str,
    pub allow: &'static [&'static str],
    pub listen: &'static [&'static str],
    pub allow_unix: &'static [&'static str],
}

const NOTHING: Preset = Preset { name: "", summary: "", allow: &[], listen: &[], allow_unix: &[] };

/// Every preset. Each holds what the service cannot work without, so no telemetry and no updates,
/// and none holds a wildcard.
pub const PRESETS: &[Preset] = &[
    Preset {
        name: "github",
        summary: "GitHub over HTTPS: git, the API, archives, raw files, releases and large files",
        allow: &[
            "github.com:443",
            "api.github.com:443",
            "codeload.github.com:443",
            "raw.githubusercontent.com:443",
            "objects.githubusercontent.com:443",
            "release-assets.githubusercontent.com:443",
            "github-cloud.githubusercontent.com:443",
            "github-cloud.s3.amazonaws.com:443",
        ],
        ..NOTHING
    },
    Preset {
        name: "github-ssh",
        summary: "git over ssh to GitHub, also on its port 443",
        allow: &["github.com:22", "ssh.github.com:443/raw"],
        ..NOTHING
    },
    Preset {
        name: "anthropic",
        summary: "the Anthropic API",
        allow: &["api.anthropic.com:443"],
        ..NOTHING
    },
    Preset { name: "openai", summary: "the OpenAI API", allow: &["api.openai.com:443"], ..NOTHING },
    Preset {
        name: "gemini",
        summary: "the Gemini API",
        allow: &["generativelanguage.googleapis.com:443"],
        ..NOTHING
    },
    Preset {
        name: "claude-code",
        summary: "Claude Code, its login and the servers that it starts",
        allow: &["api.anthropic.com:443", "claude.ai:443", "platform.claude.com:443", "@self"],
        listen: &["localhost:*"],
        ..NOTHING
    },
    Preset {
        name: "codex",
        summary: "the Codex CLI, its login and the servers that it starts",
        allow: &["api.openai.com:443", "auth.openai.com:443", "chatgpt.com:443", "@self"],
        listen: &["localhost:1455", "localhost:1457"],
        ..NOTHING
    },
    Preset {
        name: "ssh-agent",
        summary: "the caller's ssh-agent, which signs with every key that it holds",
        allow_unix: &["$SSH_AUTH_SOCK"],
        ..NOTHING
    },
];

impl Preset {
    /// The preset that `entry` names, such as `@github`.
    pub fn named(entry: &str) -> Option<&'static Self> {
        let name = entry.strip_prefix('@')?;
        PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name))
    }

    fn rules(&self, effect: Effect) -> Result<Vec<Rule>, Problem> {
        let allow = self.allow.iter().map(|text| Rule::parse(Effect::Allow, text));
        let listen = self.listen.iter().map(|text| Rule::parse(Effect::Listen, text));
        let mut rules = allow.chain(listen).collect::<Result<Vec<_>, _>>()?;
        match effect {
            Effect::Allow => Ok(rules),
            // Denying a service means its hosts, on every port.
            Effect::Deny => {
                rules.retain(|rule| matches!(rule.host, Host::Names(..)));
                if rules.is_empty() {
                    return Err(Problem::NotDeniable);
                }
                rules.into_iter().map(|rule| Rule::new(effect, rule.host, None)).collect()
            }
            Effect::AllowPrivate => Err(Problem::NotAName),
            Effect::Listen => Err(Problem::BadListen),
        }
    }
}

/// The rules that one entry stands for: itself, or those of its preset.
pub(super) fn expand(effect: Effect, entry: &str) -> Result<Vec<Rule>, Problem> {
    match Preset::named(entry) {
        Some(preset) => preset.rules(effect),
        None if entry.split(':').next().and_then(Preset::named).is_some() => {
            Err(Problem::PresetPorts)
        }
        None => Ok(vec![Rule::parse(effect, entry)?]),
    }
}
