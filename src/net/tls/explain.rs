//! Why a handshake failed, in words that an operator can act on.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription, CertificateError, Error, InvalidMessage, OtherError};
use x509_parser::time::ASN1Time;

/// Why a certificate is not accepted. Names from certificates are quoted, so they stay on one line.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the certificate expired on {0}")]
    Expired(ASN1Time),
    #[error("{0}")]
    Other(String),
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::InvalidCertificate(match refusal {
            // This kind has an alert of its own, so the peer learns the cause too.
            Refusal::Expired(end) => CertificateError::ExpiredContext {
                time: UnixTime::now(),
                not_after: UnixTime::since_unix_epoch(Duration::from_secs(end.timestamp().max(0) as u64)),
            },
            other => CertificateError::Other(OtherError(Arc::new(other))),
        })
    }
}

/// An `InvalidData` error that describes `error`.
pub fn explain(error: Error) -> io::Error {
    use AlertDescription as Alert;
    let reason = match &error {
        Error::InvalidCertificate(CertificateError::Other(refusal)) => refusal.to_string(),
        Error::InvalidCertificate(CertificateError::ExpiredContext { not_after, .. }) => {
            let end = ASN1Time::from_timestamp(not_after.as_secs() as i64);
            end.map_or_else(|_| error.to_string(), |end| format!("the peer's certificate expired on {end}"))
        }
        Error::NoCertificatesPresented => "the peer sent no certificate, and one is required".to_owned(),
        Error::AlertReceived(Alert::CertificateExpired) => {
            "the peer says our certificate has expired".to_owned()
        }
        Error::AlertReceived(Alert::CertificateRequired) => {
            "the peer requires a certificate; set a key store".to_owned()
        }
        Error::AlertReceived(
            alert @ (Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnknownCA),
        ) => {
            format!("the peer refused our certificate ({alert:?}); its log has the reason")
        }
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => "the peer does not speak TLS".to_owned(),
        other => other.to_string(),
    };
    io::Error::new(io::ErrorKind::InvalidData, format!("TLS: {reason}"))
}
