"""Tests that start container engines, Kubernetes or a virtual machine. See scripts/test-slow."""
