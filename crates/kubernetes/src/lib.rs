//! Starts a guest in a Kubernetes pod.
