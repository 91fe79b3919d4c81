//! nginx in the world, for a lab made by [`Lab::with_dns_only`].

use super::certificates;
use super::web::FILES;
use crate::Lab;
use crate::plan::{LISTED, NEIGHBOUR, UNLISTED};

const FOLDER: &str = "/srv/nginx";

/// Serves the lab's sites on ports 80 and 443, the latter with HTTP/2. `/files/` is [`FILES`].
pub fn start(lab: &Lab) {
    let server = r#"access_log access.log sites;
        listen [::]:80 ipv6only=off;
        listen [::]:443 ipv6only=off ssl http2;
        ssl_protocols TLSv1.2 TLSv1.3;
        location / { return 200 "hello from $host over $server_protocol\n"; }"#;
    start_with(lab, server);
}

/// `server` is the settings of its one server, apart from the certificate and `/files/`.
pub fn start_with(lab: &Lab, server: &str) {
    let (certificate, key) = certificates::issue(&[LISTED, NEIGHBOUR, UNLISTED]);
    lab.write(&format!("{FOLDER}/site.pem"), certificate.pem() + &key.serialize_pem());
    let temporary_folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let configuration = format!(
        "pid nginx.pid;
        events {{}}
        http {{
            {temporary_folders}
            log_format sites '$host';
            access_log off;
            server {{
                ssl_certificate site.pem;
                ssl_certificate_key site.pem;
                location /files/ {{ alias {FILES}/; }}
                {server}
            }}
        }}"
    );
    lab.write(&format!("{FOLDER}/nginx.conf"), configuration);
    // It goes into the background once it listens, and stays in the lab's cgroup.
    let nginx = ["nginx", "-p", FOLDER, "-c", "nginx.conf", "-e", "error.log"];
    lab.in_world(nginx).run().assert_success();
}

/// The site of each request that nginx has logged, which it does just after it answers.
pub fn hosts_served(lab: &Lab) -> Vec<String> {
    let log = lab.read(&format!("{FOLDER}/access.log"));
    log.lines().map(str::to_owned).collect()
}
