//! The commands that need no kernel, driven through the real binary. None sends a packet.

mod check;
mod import;
mod learn;
mod report;
mod run;

#[test]
fn the_command_line_is_consistent() {
    egress::cli::egress_command().debug_assert();
}

#[test]
fn presets_are_listed_with_their_rules() {
    let all = run::egress(&["presets"], "");
    assert!(egress::policy::PRESETS.iter().all(|preset| all.stdout.contains(preset.summary)));
    let one = run::egress(&["presets", "anthropic"], "");
    assert_eq!(one.stdout, "@anthropic: the Anthropic API\n    --allow api.anthropic.com:443\n");
    assert_eq!(run::egress(&["presets", "@nothing"], "").status, 2);
}
