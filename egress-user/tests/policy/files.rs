use egress::policy::{MAX_FILE_BYTES, PolicyText};
use egress::{Policy, PolicyBuilder, PolicyError};
use std::fs;
use std::path::Path;

fn load(name: &str, content: impl AsRef<[u8]>) -> Result<PolicyBuilder, PolicyError> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    fs::write(&path, content).unwrap();
    match name.ends_with(".toml") {
        true => Policy::builder().policy_file(path),
        false => Policy::builder().allow_file(path),
    }
}

/// Every later release must read this sample, unchanged, to the same result.
#[test]
fn format_1_is_read() {
    let builder = Policy::builder().home(Some(Path::new("/home/ada")));
    let policy = builder.toml(include_str!("../samples/policy-1.toml")).unwrap().build();
    let expected: PolicyText = serde_json::from_value(serde_json::json!({
        "allow": [
            "api.example.com", "*.cdn.example.com", "**.docs.example.com", ".example.org",
            "git.example.com:22", "ssh.example.com:443/raw", "time.example.com:123/udp",
            "example.net:443", "10.1.0.0/16:8000-8100", "[fd00::1]:*", "localhost:5432", "@self",
        ],
        "deny": ["uploads.example.org", "10.1.9.0/24"],
        "allow_private": ["wiki.corp.example"],
        "listen": ["3000", "10.0.0.0/8:8080"],
        "allow_unix": ["/run/app.sock"],
        "write": ["/home/ada/work"],
        "hide": ["/home/ada/.ssh"],
    }))
    .unwrap();
    assert_eq!(policy.text(), &expected);
}

#[test]
fn untidy_files_mean_the_same() {
    for (name, content) in [
        ("list", "a.example\nb.example:22\n"),
        ("list", "\u{feff}# hosts\r\n\r\n  A.Example.  # the API\r\n\tb.example:22\r\na.example"),
        ("list", "a.example\rb.example:22\r"),
        ("list", "a.example,\u{a0}b.example:22,\n"),
        (
            "p.toml",
            "\u{feff}allow = [\r\n  'A.example', # the API\r\n\r\n  \"b.example:22\",\r\n]\r\n",
        ),
        ("p.toml", "version = 1\nallow = ['a.example, b.example:22']\ndeny = []"),
    ] {
        let policy = load(name, content).expect(content).build();
        assert_eq!(policy.text().allow, ["a.example", "b.example:22"], "{content:?}");
    }
}

#[test]
fn an_error_names_the_file_the_line_and_the_cause() {
    for (name, content, expected) in [
        ("list", &b"a.example\r\n\r\n*.com\r\n"[..], "list:3: `*.com`: a wildcard over a whole"),
        ("list", b"a.example#b\n", "list:1: `a.example#b`: not a host name"),
        ("list", b"a.example\nb\xfccher.example\n", "list:2: the text is not UTF-8"),
        ("list", b"\xff\xfea\0\n\0", "list:1: the text is not UTF-8"),
        ("p.toml", b"allow = [\n'a.example',\n'b.example/x',\n]", "p.toml:3: `b.example/x`: paths"),
        ("p.toml", b"allow = []\nalow = []", "p.toml:2: unknown field `alow`, expected one of"),
        (
            "p.toml",
            b"\ndeny = 'a.example'",
            "p.toml:2: invalid type: string \"a.example\", expected a list",
        ),
        ("p.toml", b"allow = []\nallow = []", "p.toml:2: duplicate key"),
        ("p.toml", b"\n\nhide = ['']", "p.toml:3: ``: the rule is empty"),
        ("p.toml", b"novelty = 1\nversion = 2", "p.toml:2: format version 2 is not"),
    ] {
        let message = load(name, content).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    let message = Policy::builder().policy_file("absent.toml").unwrap_err().to_string();
    assert!(message.starts_with("absent.toml: cannot read it: No such file"), "{message}");
    let message = Policy::builder().allow_file("/dev/zero").unwrap_err().to_string();
    assert_eq!(message, format!("/dev/zero: the file is larger than {} MiB", MAX_FILE_BYTES >> 20));
}

#[test]
fn a_warning_names_the_file_and_the_line() {
    let builder = load("list", "a.example\n*.github.io\n*.GitHub.io\n").unwrap();
    let [warning] = builder.warnings() else { panic!("{:?}", builder.warnings()) };
    assert!(warning.to_string().contains("list:2: `*.github.io`: anyone can"), "{warning}");
}

#[test]
fn secrets_are_found_by_name_and_content() {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join(".ssh")).unwrap();
    for (name, content) in [
        (".env.local", ""),
        (".netrc", ""),
        ("deploy.pem", "-----BEGIN EC PRIVATE KEY-----"),
        ("tls.key", ""),
        ("ca.pem", "-----BEGIN CERTIFICATE-----"),
        ("notes.env", ""),
    ] {
        fs::write(home.path().join(name), content).unwrap();
    }
    let builder = Policy::builder().home(Some(home.path()));
    let policy = builder.toml("hide = ['@secrets']\nwrite = ['./out/']").unwrap().build();
    let hidden = [".env.local", ".netrc", ".ssh", "deploy.pem", "tls.key"];
    assert_eq!(policy.text().hide, hidden.map(|name| home.path().join(name)));
    assert_eq!(policy.text().write, [std::env::current_dir().unwrap().join("out")]);
}
