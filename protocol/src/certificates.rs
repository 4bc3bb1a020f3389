//! Makes a cluster's certificate authority and its two roles' certificates.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use berth_model::{Span, Time};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    SignatureAlgorithm,
};
use uuid::Uuid;

use crate::tls::{AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE, Role};

pub const AUTHORITY_KEY_FILE: &str = "ca.key";
const AUTHORITY_LIFETIME: Span = Span::days(20 * 365);
const ROLE_LIFETIME: Span = Span::days(5 * 365);
/// A host whose clock is behind accepts a new certificate all the same.
const BACKDATING: Span = Span::days(1);

/// The library's default is P-384, which makes a handshake over ten times as dear.
const KEY_KIND: &SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;

const PUBLIC: u32 = 0o644;
const SECRET: u32 = 0o600;

/// The TLS directory that [`issue`] makes for a role's daemons.
pub fn role_directory(directory: &Path, role: Role) -> PathBuf {
    directory.join(role.to_string())
}

/// Writes new certificates to `directory/controller` and `directory/agent`. They are signed by the authority in
/// `directory` (ca.crt and ca.key), which is made if there is none, so a second call renews them.
pub fn issue(directory: &Path) -> anyhow::Result<()> {
    let (authority_path, key_path) = (directory.join(AUTHORITY_FILE), directory.join(AUTHORITY_KEY_FILE));
    if !authority_path.exists() {
        let key = KeyPair::generate_for(KEY_KIND)?;
        let mut params = params(&format!("Berth authority {}", Uuid::new_v4()), Vec::new(), AUTHORITY_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        write(&key_path, &key.serialize_pem(), SECRET)?;
        write(&authority_path, &params.self_signed(&key)?.pem(), PUBLIC)?;
    }
    let read = |path: &Path| fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
    let authority = read(&authority_path)?;
    let issuer = Issuer::from_ca_cert_pem(&authority, KeyPair::from_pem(&read(&key_path)?)?)?;

    for role in Role::ALL {
        let key = KeyPair::generate_for(KEY_KIND)?;
        let mut params = params(role.dns_name(), vec![role.dns_name().into()], ROLE_LIFETIME)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let target = role_directory(directory, role);
        write(&target.join(AUTHORITY_FILE), &authority, PUBLIC)?;
        write(&target.join(KEY_FILE), &key.serialize_pem(), SECRET)?;
        write(&target.join(CERTIFICATE_FILE), &params.signed_by(&key, &issuer)?.pem(), PUBLIC)?;
    }
    Ok(())
}

fn params(common_name: &str, dns_names: Vec<String>, lifetime: Span) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(dns_names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = rcgen::date_time_ymd(1970, 1, 1) + (crate::now() - Time::EPOCH).duration();
    params.not_before = now - BACKDATING.duration();
    params.not_after = now + lifetime.duration();
    Ok(params)
}

/// A running daemon sees the old file or the new one, never half of one.
fn write(path: &Path, text: &str, mode: u32) -> anyhow::Result<()> {
    let draft = path.with_added_extension("new");
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&draft))
        .and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
        .and_then(|()| fs::rename(&draft, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
