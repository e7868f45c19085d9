{{- $namespace := include "belljar.sandboxes" . }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace | quote }}
  labels:
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    # It holds the sandboxes' files.
    helm.sh/resource-policy: keep
---
# With no rules, it denies everything. A sandbox's connections travel in its stream to the server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: belljar-sandboxes
  namespace: {{ $namespace | quote }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
{{- with .Values.sandboxes.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: belljar-sandboxes
  namespace: {{ $namespace | quote }}
spec:
  hard: {{ toJson . }}
{{- end }}
