apiVersion: v2
name: belljar
description: A Belljar server that runs each sandbox in a pod
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
