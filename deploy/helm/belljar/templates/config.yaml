apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
data:
  belljar.toml: {{ include "belljar.settings" . | toJson }}
{{- if not .Values.server.keySecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
data:
  {{- /* An upgrade keeps the key. */}}
  {{- $earlier := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
  api-key: {{ dig "data" "api-key" (randAlphaNum 40 | b64enc) $earlier | quote }}
{{- end }}
