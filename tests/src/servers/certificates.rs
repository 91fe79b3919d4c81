//! The lab's certificate authority, which vouches for any name.

use std::sync::LazyLock;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;

static AUTHORITY: LazyLock<CertifiedIssuer<'static, KeyPair>> = LazyLock::new(|| {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params.distinguished_name.push(DnType::CommonName, "Lab CA");
    CertifiedIssuer::self_signed(params, new_key()).expect("sign the authority's certificate")
});

pub fn authority_pem() -> String {
    AUTHORITY.pem()
}

/// A certificate for these names or addresses, and its key.
pub fn issue(names: &[&str]) -> (Certificate, KeyPair) {
    let names: Vec<_> = names.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(names).expect("names fit for a certificate");
    params.use_authority_key_identifier_extension = true;
    let key = new_key();
    let certificate = params.signed_by(&key, &AUTHORITY).expect("sign");
    (certificate, key)
}

/// The default curve is many times slower, which would hide what the benchmark looks for.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("generate a key")
}

/// Named, because another crate in the same build may switch on a second provider.
#[allow(deprecated, reason = "the lab keeps no secret from a quantum computer")]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
