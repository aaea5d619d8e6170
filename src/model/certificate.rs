//! The dates and names of an X.509 certificate, for messages. Nothing is verified here.

use std::time::SystemTime;

use rustls::pki_types::CertificateDer;

const VERSION_TAG: u8 = 0xA0;
const UTC_TIME_TAG: u8 = 0x17;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub not_before: SystemTime,
    pub not_after: SystemTime,
    pub dns_names: Vec<String>,
}

impl Certificate {
    pub fn parse(der: &CertificateDer) -> Option<Self> {
        let (_, certificate) = elements(der).next()?;
        let (_, signed_part) = elements(certificate).next()?;
        // The serial number, the algorithm and the issuer come first.
        let (_, validity) = elements(signed_part).filter(|(tag, _)| *tag != VERSION_TAG).nth(3)?;
        let mut times = elements(validity).map(time);
        let parsed = webpki::EndEntityCert::try_from(der);
        let dns_names =
            parsed.iter().flat_map(|it| it.valid_dns_names()).map(str::to_owned).collect();
        Some(Self { not_before: times.next()??, not_after: times.next()??, dns_names })
    }

    /// The end of a sentence, such as "expired on 2026-01-31".
    pub fn why_out_of_date(&self, now: SystemTime) -> Option<String> {
        if now > self.not_after {
            Some(format!("expired on {}", date(self.not_after)))
        } else if now < self.not_before {
            Some(format!("is not valid until {}", date(self.not_before)))
        } else {
            None
        }
    }
}

pub fn date(moment: SystemTime) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(moment)
}

/// Each element of DER is a tag, a length and the contents.
fn elements(mut der: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let [tag, first, rest @ ..] = der else { return None };
        let (length, rest) = match *first {
            short @ ..=0x7F => (usize::from(short), rest),
            long @ 0x81..=0x83 => {
                let (bytes, rest) = rest.split_at_checked(usize::from(long & 0x7F))?;
                (bytes.iter().fold(0, |length, byte| length << 8 | usize::from(*byte)), rest)
            }
            _ => return None,
        };
        let (contents, rest) = rest.split_at_checked(length)?;
        der = rest;
        Some((*tag, contents))
    })
}

fn time((tag, contents): (u8, &[u8])) -> Option<SystemTime> {
    let text = str::from_utf8(contents).ok()?;
    let century = match tag {
        UTC_TIME_TAG if text < "50" => "20",
        UTC_TIME_TAG => "19",
        _ => "",
    };
    let text = format!("{century}{text}");
    let [year, month, day, hour, minute, second] =
        [0..4, 4..6, 6..8, 8..10, 10..12, 12..14].map(|range| text.get(range).unwrap_or_default());
    humantime::parse_rfc3339(&format!("{year}-{month}-{day}T{hour}:{minute}:{second}Z")).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn both_forms_of_time_are_read() {
        let read = |tag, text: &str| time((tag, text.as_bytes())).map(|at| date(at).to_string());
        assert_eq!(read(UTC_TIME_TAG, "491231235959Z").unwrap(), "2049-12-31T23:59:59Z");
        assert_eq!(read(UTC_TIME_TAG, "990101000000Z").unwrap(), "1999-01-01T00:00:00Z");
        assert_eq!(read(0x18, "99991231235959Z").unwrap(), "9999-12-31T23:59:59Z");
        assert_eq!(read(0x18, "2026é"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn noise_is_no_certificate(bytes in prop::collection::vec(prop_oneof![Just(0x30), 0..12_u8, any::<u8>()], 0..60)) {
            prop_assert_eq!(Certificate::parse(&bytes.into()), None);
        }
    }
}
