server:
  # Required: an image with `sh` and `belljar` on its PATH, such as the one that the Dockerfile makes.
  image: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []
  # The name of a Secret with the API key under `api-key`. Default: the chart makes one.
  keySecret: ""
  # The database, the log and the checkpoints.
  storageSize: 20Gi
  # Default: the cluster's default class.
  storageClass: ""
  resources:
    requests: { cpu: 100m, memory: 128Mi }
  nodeSelector: {}
  # More variables, as in a container's `env`, such as a model's key.
  env: []
  # Host names by which clients reach the server, besides localhost and those of the Service.
  allowedHosts: []
  # NetworkPolicy peers that may reach the server, such as an ingress controller's namespace.
  # Default: the pods of the release's namespace.
  allowFrom:
    - podSelector: {}

service:
  type: ClusterIP
  port: 8080

sandboxes:
  # The chart makes it. Default: RELEASE-sandboxes.
  namespace: ""
  # The `hard` limits of a ResourceQuota for that namespace, such as { pods: 200 }.
  quota: {}

# belljar.toml. See docs/kubernetes.md for `runtimes.kubernetes`.
settings:
  sandbox:
    runtime: kubernetes
  runtimes:
    kubernetes:
      kind: kubernetes
      # Default: the server's image.
      image: ""
      warm_pool: 2
