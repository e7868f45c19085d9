//! AIO's RS256 bearer tokens.

use base64::prelude::{BASE64_STANDARD, Engine};
use belljar_protocol::{Error, Result};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};

pub struct Jwt {
    key: DecodingKey,
    validation: Validation,
}

impl Jwt {
    /// Takes an RSA public key in PEM form, or the base64 of that, as AIO does.
    pub fn new(public_key: &str) -> Result<Self> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::invalid(
                "JWT_PUBLIC_KEY or server.jwt_public_key",
                format_args!("expected an RSA public key as PEM, or the base64 of that ({cause})"),
            )
        };
        let pem = if public_key.contains("-----BEGIN") {
            public_key.into()
        } else {
            let joined: String = public_key.split_whitespace().collect();
            BASE64_STANDARD.decode(joined).map_err(|error| invalid(&error))?
        };
        // The library would take a private key here, and then refuse every token.
        if String::from_utf8_lossy(&pem).contains("PRIVATE KEY") {
            return Err(invalid(&"this is a private key"));
        }
        let key = DecodingKey::from_rsa_pem(&pem).map_err(|error| invalid(&error))?;
        let mut validation = Validation::new(Algorithm::RS256);
        validation.validate_nbf = true;
        validation.leeway = 0;
        Ok(Self { key, validation })
    }

    /// Returns the token's subject, which is empty if it has none.
    pub(super) fn verify(&self, token: &str) -> jsonwebtoken::errors::Result<String> {
        let token = jsonwebtoken::decode::<serde_json::Value>(token, &self.key, &self.validation)?;
        Ok(token.claims["sub"].as_str().unwrap_or_default().into())
    }
}
