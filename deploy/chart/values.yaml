image:
  # Required: the name under which you loaded or pushed the archive that `make dist` writes.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # If set, the tag is not used.
  digest: ""
  pullPolicy: IfNotPresent
  # The names of image pull Secrets.
  pullSecrets: []

# The spec of the MetricSource named "default", which policies use unless they name another. Empty creates none.
#   metricSource: {address: "http://prometheus.monitoring:9090", preset: traefik}
# perch install fills in what is missing, unless this is null.
metricSource: {}

# Names this cluster in alerts.
clusterName: ""
# The address that alerts link to. It may use $cluster, $namespace, $service, $policy and $run.
linkURL: ""

# Where requests may go: host names, patterns such as "*.example.com", addresses and CIDRs.
# A list allows only what it names. An empty list, or the entry "*", allows the default:
#   - Hooks and channels outside Perch's namespace may reach public hosts and their own namespace.
#   - All else may reach anything but link-local and cloud metadata addresses.
# So ["*", changes.tools.svc] adds one Service to the default. See docs/security.md.
destinations:
  hooks: []
  alerts: []
  # The addresses and token URLs of MetricSources.
  metrics: []
  # The metric stores that JSON queries may read, such as api.datadoghq.com. By default, only those in a policy's own namespace.
  queries: []

# To split the cluster between several releases of this chart, each in a namespace of its own. See docs/scale.md.
shard:
  # The namespaces that this release serves, written as for kubectl --selector. It must include its own. Empty means all.
  namespaceSelector: ""
  # Set it in every release but the main one. Only the main one has the MetricSource, the users' roles, the dashboard and delivery.
  name: ""

# Rights that only some features need. Each is the ClusterRole perch-controller-NAME. True binds it in every namespace.
rights:
  # Keep a rolled-back candidate's last log lines, encrypted, and give logs to alerts and to the dashboard.
  logs: true
  # Run Job hooks.
  jobs: false
  # Read the Secrets that HTTP hooks, JSON queries and AlertChannels name, outside Perch's own namespace.
  secrets: false
  # Watch and copy Secrets, for policies with trackConfig: true. ConfigMaps need no more rights.
  config: false

# More kinds of gateway policy that the controller may list, each as RESOURCE.GROUP. Those of the common gateways and meshes are built in.
# If a policy is Stalled with the reason GatewayPolicyUnreadable, its message names the kind to add.
gatewayPolicies: []

roles:
  # Adds perch-viewer to Kubernetes' own role view, perch-editor to edit, and perch-approver to admin.
  aggregate: true

# One replica leads. Every replica serves the webhooks.
replicas: 2

ports:
  webhook: 9443
  health: 8081
  metrics: 8080
  dashboard: 8780
  delivery: 9080

metrics:
  # Serve Perch's own metrics, without authentication, on the metrics port.
  enabled: true
  # For the Prometheus Operator.
  podMonitor:
    enabled: false
    labels: {}

resources:
  requests: {cpu: 50m, memory: 128Mi}

# More flags for the controller.
extraArgs: []
# Environment variables for the controllers and the dashboard, such as HTTPS_PROXY.
# SSL_CERT_FILE, with a mounted bundle, replaces the public certificate authorities that are built in.
env: []
volumes: []
volumeMounts: []

# perch delivery-controller, which reconciles Deliveries. Leave it off if Flux, Argo CD or a pipeline applies your manifests.
# It may impersonate every ServiceAccount. To receive webhooks, give the Service perch-delivery a route that terminates TLS.
delivery:
  enabled: false
  # One replica leads.
  replicas: 1
  # Patterns for the URLs that a Delivery may name, such as "https://git.example.com/platform/*".
  # Empty allows public hosts and the Delivery's own namespace.
  # To allow a server in the cluster or on a private network, list it. Then list all other sources too.
  allowedSources: []
  # The maximum size of one source, such as 50Mi. Empty uses the program's default.
  maxSourceSize: ""
  # The processor time and the memory that one render may take, such as 5m and 2Gi. Empty uses the program's defaults.
  renderTime: ""
  renderMemory: ""
  extraArgs: []
  # Sources are kept in memory.
  resources:
    requests: {cpu: 50m, memory: 256Mi}

# perch agent, which makes this cluster a member of a hub once `perch cluster enrol` has run. It needs delivery.enabled, and opens no port.
agent:
  enabled: false
  replicas: 1
  resources:
    requests: {cpu: 10m, memory: 64Mi}

# perch dashboard, behind the Service perch-dashboard. Give it a route that terminates TLS at the url.
dashboard:
  enabled: false
  # The https address that browsers use. The provider's redirect URI is this plus /auth/callback.
  url: ""
  oidc:
    issuer: ""
    clientID: ""
    # A Secret in Perch's namespace with the key client-secret. A public client has none.
    clientSecretName: ""
    scopes: [email, profile]
    usernameClaim: email
    usernamePrefix: "oidc:"
    groupsClaim: groups
    groupsPrefix: "oidc:"
    # The groups that are taken from a user's token, without the prefix. Empty means all.
    allowedGroups: []
    # The users who may sign in, without the prefix. Empty means all. Each sees and does only what their own roles allow.
    allowedUsers: []
  sessionLifetime: 8h
  resources:
    requests: {cpu: 10m, memory: 64Mi}

# The rest applies to every pod of the chart.
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# The image runs as user 65532. No user is set here, so that a platform may assign its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
