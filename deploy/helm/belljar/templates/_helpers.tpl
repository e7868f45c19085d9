{{- define "belljar.image" -}}
{{ required "set server.image to an image of Belljar" .Values.server.image }}
{{- end }}

{{- define "belljar.sandboxes" -}}
{{- $namespace := .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Name) }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "sandboxes.namespace must differ from the release's: whoever makes pods there can read its Secrets" }}
{{- end }}
{{- $namespace }}
{{- end }}

{{- define "belljar.keySecret" -}}
{{ .Values.server.keySecret | default .Release.Name }}
{{- end }}

{{- define "belljar.selector" -}}
{{ dict "app.kubernetes.io/name" "belljar" "app.kubernetes.io/instance" .Release.Name | toJson }}
{{- end }}

{{- define "belljar.settings" -}}
{{- $settings := deepCopy .Values.settings }}
{{- $runtime := $settings.runtimes.kubernetes }}
{{- $_ := set $runtime "namespace" (include "belljar.sandboxes" .) }}
{{- $_ = set $runtime "image" ($runtime.image | default (include "belljar.image" .)) }}
{{- $service := printf "%s.%s" .Release.Name .Release.Namespace }}
{{- $hosts := list .Release.Name $service (print $service ".svc") (print $service ".svc.cluster.local") }}
{{- $server := dict "allowed_hosts" (concat $hosts .Values.server.allowedHosts) }}
{{- /* Helm reads every number as a float. */}}
{{- regexReplaceAll "(?m)^( *[a-z_]+ = [0-9]+)\\.0$" (merge $settings (dict "server" $server) | toToml) "${1}" }}
{{- end }}
