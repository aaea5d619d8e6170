//! Certificates, as `NAME.crt` and `NAME.key` in the lab's folder.

use super::Lab;

const NEW: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";

impl Lab {
    pub fn make_ca(&self, name: &str) {
        self.sh(&format!("{NEW} -subj /CN={name} -keyout {name}.key -out {name}.crt"));
    }

    /// `names` is as in `DNS:a,IP:127.0.0.1`.
    pub fn make_cert(&self, name: &str, ca: &str, subject: &str, names: &str) {
        let extensions =
            format!("-addext basicConstraints=CA:FALSE -addext subjectAltName={names}");
        let files = format!("-CA {ca}.crt -CAkey {ca}.key -keyout {name}.key -out {name}.crt");
        self.sh(&format!("{NEW} -subj {subject} {extensions} {files}"));
    }
}
