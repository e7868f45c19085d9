{{- $server := .Values.server }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  # The state is one SQLite database.
  replicas: 1
  serviceName: {{ .Release.Name | quote }}
  selector:
    matchLabels: {{ include "belljar.selector" . }}
  template:
    metadata:
      labels: {{ include "belljar.selector" . }}
      annotations:
        # New settings restart the server.
        checksum/settings: {{ include "belljar.settings" . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      enableServiceLinks: false
      # Time for the sandboxes to save their shells and /tmp.
      terminationGracePeriodSeconds: 150
      nodeSelector: {{ toJson $server.nodeSelector }}
      {{- with $server.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: {{ include "belljar.image" . | quote }}
          imagePullPolicy: {{ $server.pullPolicy }}
          # The settings' folder also holds policies and the key of stored secrets, so it must last.
          command:
            - sh
            - -ec
            - |
              mkdir -p "$BELLJAR_HOME"
              ln -sf /etc/belljar/belljar.toml "$BELLJAR_HOME"
              exec belljar serve --listen 0.0.0.0:8080
          env:
            - { name: BELLJAR_HOME, value: /state/belljar }
            - { name: HOME, value: /state/belljar }
            # The all-in-one image would mount a folder of its own in the default sandbox.
            - { name: BELLJAR_AIO, value: "false" }
            - name: BELLJAR_API_KEY
              valueFrom:
                secretKeyRef: { name: {{ include "belljar.keySecret" . | quote }}, key: api-key }
            {{- range $server.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: http, containerPort: 8080 }
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 3
          resources: {{ toJson $server.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /state }
            - { name: settings, mountPath: /etc/belljar, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: settings
          configMap: { name: {{ .Release.Name | quote }} }
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $server.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ $server.storageSize | quote }} }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "belljar.selector" . }}
  ports:
    - { name: http, port: {{ .Values.service.port }}, targetPort: http }
---
# Its egress stays open: it carries the sandboxes' connections, once the policy allows them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  podSelector:
    matchLabels: {{ include "belljar.selector" . }}
  policyTypes: [Ingress]
  {{- /* A rule with no peers would admit everyone. */}}
  {{- with $server.allowFrom }}
  ingress:
    - from: {{ toJson . }}
      ports: [{ port: http }]
  {{- end }}
