//! Pulls and unpacks OCI images.
