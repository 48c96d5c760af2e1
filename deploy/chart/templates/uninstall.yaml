{{- /* These exist only while `helm uninstall` runs. This template's second argument is the hook's weight. */}}
{{- define "perch.uninstallMetadata" -}}
name: {{ include "perch.name" (index . 0) }}-uninstall
labels: {{- include "perch.labels" (index . 0) | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ index . 1 | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-output-log-policy: hook-failed
{{- end }}
{{- $name := include "perch.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "perch.uninstallMetadata" (list . 0) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "perch.uninstallMetadata" (list . 0) | nindent 2 }}
rules:
  - apiGroups: [perch.delivery]
    resources: [rolloutpolicies, rolloutruns, programs]
    verbs: [get, list, patch]
  - apiGroups: [perch.delivery]
    resources: [rolloutpolicies/status, rolloutruns/status]
    verbs: [update]
  - apiGroups: [perch.delivery]
    resources: [programs/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [list, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, patch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, delete]
  - apiGroups: [apps]
    resources: [statefulsets/status, daemonsets/status]
    verbs: [patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes, tcproutes, tlsroutes]
    verbs: [list, patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [referencegrants]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  {{- if .Values.rights.config }}
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, delete]
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations, validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [{{ $name }}{{ if not (.Values.shard).name }}, perch-delivery{{ end }}]
    verbs: [delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [{{ $name }}.statefulsets, {{ $name }}.daemonsets, {{ $name }}.pods]
    verbs: [{{ if (.Values.shard).name }}delete{{ else }}patch{{ end }}]
  {{- if (.Values.shard).namespaceSelector }}
  # To leave the other shards' namespaces alone.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "perch.uninstallMetadata" (list . 0) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
rules:
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [perch, perch-delivery]
    verbs: [get, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [perch, perch-delivery]
    verbs: [get, delete]
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  {{- include "perch.uninstallMetadata" (list $ 1) | nindent 2 }}
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}-uninstall}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-uninstall, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "perch.uninstallMetadata" (list . 2) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  backoffLimit: 0
  template:
    metadata: {{- include "perch.podMetadata" (list . "uninstall") | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}-uninstall
      restartPolicy: Never
      {{- include "perch.pod" . | nindent 6 }}
      containers:
        - name: uninstall
          {{- include "perch.container" . | nindent 10 }}
          args: [uninstall, "--controller-namespace={{ .Release.Namespace }}"]
          resources: {{ toJson .Values.resources }}
