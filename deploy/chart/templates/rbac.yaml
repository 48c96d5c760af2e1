{{- $name := include "perch.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: perch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "perch.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-controller
  labels: {{- include "perch.labels" . | nindent 4 }}
rules:
  # It deletes only the temporary policy of a rehearsal.
  - apiGroups: [perch.delivery]
    resources: [rolloutpolicies]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [perch.delivery]
    resources: [rolloutruns]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [perch.delivery]
    resources: [metricsources, alertchannels, sharedpolicies, freezes, clusterfreezes]
    verbs: [get, list, watch]
  # Shared policies and shards select namespaces by their labels.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # To alert on their problems.
  - apiGroups: [perch.delivery]
    resources: [deliveries, pipelines]
    verbs: [list, watch]
  - apiGroups: [perch.delivery]
    resources: [rolloutpolicies/status, rolloutruns/status, metricsources/status, alertchannels/status]
    verbs: [update, patch]

  # To hold workloads, run the candidate, pin the user's Services and create candidate Services.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get, list, watch, patch]
  - apiGroups: [apps]
    resources: [deployments/status, statefulsets/status, daemonsets/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  # Clusters that enforce OwnerReferencesPermissionEnforcement require this in order to set an owner reference.
  - apiGroups: [apps]
    resources: [deployments/finalizers, statefulsets/finalizers, daemonsets/finalizers]
    verbs: [update]
  - apiGroups: [perch.delivery]
    resources: [rolloutpolicies/finalizers, rolloutruns/finalizers]
    verbs: [update]

  # Programs on hosts. Each host's own namespace has a role for its Secrets.
  - apiGroups: [perch.delivery]
    resources: [hosts]
    verbs: [get, list, watch]
  - apiGroups: [perch.delivery]
    resources: [programs]
    verbs: [get, list, watch, patch]
  - apiGroups: [perch.delivery]
    resources: [hostprocesses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [perch.delivery]
    resources: [hosts/status, programs/status]
    verbs: [update, patch]
  - apiGroups: [perch.delivery]
    resources: [programs/finalizers]
    verbs: [update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [watch, create, patch, delete]

  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes, tcproutes, tlsroutes]
    verbs: [get, list, watch, patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, gatewayclasses, referencegrants]
    verbs: [list, watch]

  # Gateway policies, which the candidate's requests must not skip. The CRDs say which kinds there are.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [backendtlspolicies, backendlbpolicies]
    verbs: [list]
  - apiGroups: [configuration.konghq.com]
    resources: [kongupstreampolicies]
    verbs: [list]
  - apiGroups:
      - agentgateway.dev
      - alb.networking.azure.io
      - application-networking.k8s.aws
      - extensions.istio.io
      - extensions.kuadrant.io
      - gateway.envoyproxy.io
      - gateway.kgateway.dev
      - gateway.networking.x-k8s.io
      - gateway.nginx.org
      - kuadrant.io
      - linkerd.io
      - networking.gke.io
      - networking.istio.io
      - policy.linkerd.io
      - security.istio.io
    resources: ["*"]
    verbs: [list]
  {{- range .Values.gatewayPolicies }}
  {{- $parts := splitn "." 2 . }}
  - apiGroups: [{{ quote $parts._1 }}]
    resources: [{{ quote $parts._0 }}]
    verbs: [list]
  {{- end }}

  # Read during a run, and never cached.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]

  # An autoscaler's inputs, so that Perch can keep it from mistaking the candidate's pods for load.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]

  # Stable's copies of the ConfigMaps that its pods read, and a rolled-back candidate's encrypted logs.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  # To tell a StatefulSet's or DaemonSet's versions apart, keep stable's for while Perch is down, and find the nodes that each is meant for.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, create, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # To relabel their pods at a promotion, and replace one that is not ready. An admission policy that reads pods needs get.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch, delete]
  # To replace their ready pods, and a stable pod that has read a rejected ConfigMap.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]

  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # To repeat a warning on the Flux object that applied a workload.
  - apiGroups: [kustomize.toolkit.fluxcd.io]
    resources: [kustomizations]
    verbs: [get]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # The controller registers them by server-side apply, so resourceNames limits create too.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations, validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [{{ $name }}, {{ $name }}.statefulsets, {{ $name }}.daemonsets, {{ $name }}.pods]
    verbs: [get, create, patch]
  {{- if (.Values.shard).namespaceSelector }}

  # To check that no other shard serves this one's namespaces.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-controller-logs
  labels: {{- include "perch.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-controller-jobs
  labels: {{- include "perch.labels" . | nindent 4 }}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-controller-secrets
  labels: {{- include "perch.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-controller-config
  labels: {{- include "perch.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
{{- $roles := list (print $name "-controller") }}
{{- range $right, $granted := .Values.rights }}
{{- if $granted }}{{ $roles = append $roles (print $name "-controller-" $right) }}{{ end }}
{{- end }}
{{- range $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ . }}
  labels: {{- include "perch.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . }}}
subjects:
  - {kind: ServiceAccount, name: perch, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: perch-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "perch.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [perch]
    verbs: [get, update]
  # Leader election records its events through the older, core API.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # The Secrets of MetricSources and shared AlertChannels, and the webhooks' certificate.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [perch-webhook]
    verbs: [update]
  # The key for kept logs.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [perch-logs]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: perch-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "perch.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: perch-controller}
subjects:
  - {kind: ServiceAccount, name: perch, namespace: {{ .Release.Namespace | quote }}}
