//! Certificates, as `NAME.crt` and `NAME.key` in the lab's folder.

use std::ops::Range;

use super::Lab;

const NEW: &str = "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// Only `openssl ca` can choose a certificate's first day, and it needs a config.
const SIGNER: &str = "[ca]
default_ca = lab
[lab]
database = issued/index
new_certs_dir = issued
rand_serial = yes
default_md = sha256
copy_extensions = copy
policy = subject
[subject]
commonName = supplied
";

impl Lab {
    pub fn make_ca(&self, name: &str) {
        self.sh(&format!(
            "{NEW} -x509 -days 365 -subj /CN={name} -keyout {name}.key -out {name}.crt"
        ));
    }

    /// `names` is as in `DNS:a,IP:127.0.0.1`.
    pub fn make_cert(&self, name: &str, ca: &str, subject: &str, names: &str) {
        let extensions =
            format!("-addext basicConstraints=CA:FALSE -addext subjectAltName={names}");
        let files = format!("-CA {ca}.crt -CAkey {ca}.key -keyout {name}.key -out {name}.crt");
        self.sh(&format!("{NEW} -x509 -days 90 -subj {subject} {extensions} {files}"));
    }

    /// A certificate as `nomad tls cert create` makes it, for a `role` such as `client.global`.
    /// `days` counts from today.
    pub fn make_nomad_cert(&self, name: &str, ca: &str, role: &str, days: Range<i32>) {
        self.write("issued/config", SIGNER);
        self.write("issued/index", "");
        let date = |day: i32| format!("$(date -u -d '{day} days' +%Y%m%d%H%M%SZ)");
        let (start, end) = (date(days.start), date(days.end));
        self.sh(&format!(
            "{NEW} -subj /CN={role}.nomad -keyout issued/key -out issued/request \
                -addext subjectAltName=DNS:{role}.nomad,DNS:localhost,IP:127.0.0.1 \
                -addext extendedKeyUsage=serverAuth,clientAuth
            openssl ca -batch -notext -config issued/config -cert {ca}.crt -keyfile {ca}.key \
                -startdate {start} -enddate {end} -in issued/request -out issued/certificate
            mv issued/key {name}.key
            mv issued/certificate {name}.crt"
        ));
    }
}
