//! Encrypts secrets with AES-256-GCM, under a key that is kept apart from the database.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use belljar_protocol::{Error, Result, random_id, wire};
use belljar_store::SealedSecret;

use super::{Secret, parse_hosts, variable};
use crate::Home;

const KEY_VARIABLE: &str = "BELLJAR_SECRETS_KEY";

pub struct Vault(LessSafeKey);

impl Vault {
    pub fn open(home: &Home) -> Result<Self> {
        let text = match variable(KEY_VARIABLE) {
            Some(text) => text,
            None => fs::read_to_string(key_file(home)).map_err(|error| unusable(home, &error))?,
        };
        let key = blake3::derive_key("belljar secrets", text.trim().as_bytes());
        Ok(Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).expect("it has 32 bytes"))))
    }

    /// [`Self::open`], which first makes the key if there is none.
    pub fn create(home: &Home) -> Result<Self> {
        let file = key_file(home);
        if variable(KEY_VARIABLE).is_none() && !file.exists() {
            write_key(&file).map_err(|error| unusable(home, &error))?;
        }
        Self::open(home)
    }

    pub fn seal(&self, secret: &mut SealedSecret, value: &str) -> Result<()> {
        let (mut nonce, mut sealed) = ([0; NONCE_LEN], value.as_bytes().to_vec());
        aws_lc_rs::rand::fill(&mut nonce).map_err(Error::unavailable)?;
        let unique = Nonce::assume_unique_for_key(nonce);
        let sealing = self.0.seal_in_place_append_tag(unique, context(secret), &mut sealed);
        sealing.map_err(Error::unavailable)?;
        secret.sealed = [&nonce[..], &sealed].concat();
        Ok(())
    }

    pub fn unseal(&self, secret: &SealedSecret) -> Result<Secret> {
        let value = secret.sealed.split_first_chunk().and_then(|(nonce, sealed)| {
            let (nonce, mut sealed) = (Nonce::assume_unique_for_key(*nonce), sealed.to_vec());
            let value = self.0.open_in_place(nonce, context(secret), &mut sealed).ok()?;
            String::from_utf8(value.to_vec()).ok()
        });
        let value = value.ok_or_else(|| {
            Error::unavailable(format_args!(
                "{} was altered, or stored under another key; set it again, or check {KEY_VARIABLE}",
                secret.name
            ))
        })?;
        Ok(Secret { value, hosts: parse_hosts(&secret.hosts)? })
    }
}

/// Binds the value to its hosts, so that an edit of the database cannot send it elsewhere.
fn context(secret: &SealedSecret) -> Aad<Vec<u8>> {
    Aad::from(wire::to_json(&(&secret.name, &secret.hosts)))
}

fn key_file(home: &Home) -> PathBuf {
    home.state().join("secrets.key")
}

/// Of several processes that do so at once, all end up with the first one's.
fn write_key(path: &Path) -> io::Result<()> {
    let draft = path.with_extension(random_id(8));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written = file.write_all(random_id(32).as_bytes()).and_then(|()| file.sync_all());
    let placed = written.and_then(|()| fs::hard_link(&draft, path));
    fs::remove_file(&draft)?;
    placed.or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
}

fn unusable(home: &Home, error: &io::Error) -> Error {
    Error::unavailable(format_args!(
        "the secrets' key is not in {KEY_VARIABLE}, and {} cannot be used: {error}",
        key_file(home).display()
    ))
}
