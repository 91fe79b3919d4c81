//! The approval page in Chromium. With `EGRESS_TEST_SHOTS=FOLDER`, pictures of it are kept there.

use egress_tests::plan::*;
use egress_tests::servers::web::FILES;
use egress_tests::{Lab, Running, User, wait_until};
use serde_json::{Value, json};

use crate::gate::*;

/// One tab, driven through the DevTools protocol on a pipe.
struct Browser {
    process: Running,
    session: Option<Value>,
    calls: u32,
}

impl Browser {
    fn start(lab: &Lab) -> Self {
        let command = "exec chromium --headless --disable-gpu --no-first-run --disable-sync \
                       --disable-background-networking --disable-component-update \
                       --user-data-dir=$(mktemp -d) --remote-debugging-pipe 3<&0 4>&1 1>&2";
        let process = lab.bare(["sh", "-c", command]).user(User::Ordinary).spawn();
        let mut browser = Self { process, session: None, calls: 0 };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        browser
    }

    /// Gives the result, or null after an error.
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        self.process.write_line(&format!("{call}\0"));
        let mut messages = std::iter::repeat_with(|| {
            serde_json::from_str::<Value>(&self.process.read_until("\0")).expect("a message")
        });
        messages.find(|message| message["id"] == call["id"]).expect("a reply")["result"].take()
    }

    fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true});
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    fn open(&mut self, url: &str, text: &str) {
        self.call("Page.navigate", json!({"url": url}));
        self.wait_for(text);
    }

    fn wait_for(&mut self, text: &str) {
        let shows = format!(
            "document.readyState == 'complete' && document.body.innerText.includes({})",
            json!(text)
        );
        wait_until(&format!("the page shows {text:?}"), || self.evaluate(&shows) == true);
    }

    /// With the mouse, so that it must be visible.
    fn click(&mut self, selector: &str) {
        let mut event = self.evaluate(&format!(
            "(box => ({{x: box.x + box.width / 2, y: box.y + box.height / 2}}))\
             (document.querySelector('{selector}').getBoundingClientRect())"
        ));
        (event["button"], event["clickCount"]) = (json!("left"), json!(1));
        for kind in ["mousePressed", "mouseReleased"] {
            event["type"] = json!(kind);
            self.call("Input.dispatchMouseEvent", event.clone());
        }
    }

    fn keep_pictures(&mut self, name: &str) {
        let Ok(folder) = std::env::var("EGRESS_TEST_SHOTS") else { return };
        for scheme in ["dark", "light"] {
            let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            self.call("Emulation.setEmulatedMedia", features);
            let picture = self.call("Page.captureScreenshot", json!({}))["data"].take();
            let bytes = self.evaluate(&format!("Array.from(atob({picture}), c => c.charCodeAt())"));
            let bytes: Vec<u8> = serde_json::from_value(bytes).expect("a picture");
            std::fs::write(format!("{folder}/{name}-{scheme}.png"), bytes).expect("keep a picture");
        }
    }
}

/// Chromium's own lookups and requests show in the lab too, so this goes by the gate alone.
#[track_caller]
fn assert_still_waiting(lab: &Lab) {
    assert_eq!(pending(lab).len(), 1);
}

#[test]
fn the_buttons_answer_and_opening_or_framing_the_page_does_not() {
    let lab = Lab::new();
    let mut browser = Browser::start(&lab);
    let fetch = format!("curl -sS https://{UNLISTED}/");
    let sandbox = asking(&lab, &[], &["sh", "-c", &[&*fetch; 3].join(" && ")]).spawn();
    let Request { link, .. } = request_for(&lab, UNLISTED);

    // From the same site, so that nothing but the page's own headers can stop it.
    let framing = format!(
        "<iframe src='{link}'></iframe><iframe src='/control'></iframe>\
         <form method=post action='{link}'><button name=answer value=allow>Win a prize"
    );
    lab.write(&format!("{FILES}/framing.html"), format!("<!DOCTYPE html>{framing}"));
    browser.open("http://127.0.0.1:8080/files/framing.html", "Win a prize");
    let frames = browser.call("Page.getFrameTree", json!({}))["frameTree"]["childFrames"].take();
    let loaded = frames.as_array().expect("frames").iter().map(|child| &child["frame"]["url"]);
    let loaded: Vec<_> = loaded.filter(|url| **url != "chrome-error://chromewebdata/").collect();
    assert_eq!(loaded, ["http://127.0.0.1:8080/control"]);
    browser.click("button");
    browser.wait_for("not valid");
    assert_still_waiting(&lab);

    browser.open(&link, UNLISTED);
    browser.wait_for("curl (pid ");
    browser.keep_pictures("page");
    assert_still_waiting(&lab);
    browser.click("[value=allow]");
    browser.wait_for("allowed once");
    browser.keep_pictures("page-answered");
    browser.open(&link, "not valid");

    browser.open(&request_for(&lab, UNLISTED).link, UNLISTED);
    browser.click("[value=run]");
    browser.click("[value=allow]");
    browser.wait_for("allowed for this run");
    assert_eq!(sandbox.finish().assert_success().stdout.matches(GREETING).count(), 3);

    let sandbox = asking(&lab, &[], &HOSTILE_NAME).spawn();
    browser.open(&request_for(&lab, UNLISTED).link, HOSTILE_NAME_AS_TEXT);
    assert_eq!(browser.evaluate("document.querySelectorAll('b').length"), 0);
    browser.click("[value=refuse]");
    browser.wait_for("refused");
    sandbox.finish().assert_failure().assert_denied("not-listed");
}
