//! Starts a guest in a Docker or Podman container.
