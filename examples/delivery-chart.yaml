# A chart from an OCI registry, with its values from Git. A new 1.x chart or a commit to the values
# makes a plan, which waits for `perch apply delivery/checkout`. Give it both sources' credentials:
#
#   kubectl create secret docker-registry charts --docker-server=registry.example.com --docker-username=perch --docker-password="$TOKEN"
#   kubectl create secret generic values-git --from-literal=username=perch --from-literal=password="$TOKEN"
apiVersion: perch.delivery/v1alpha1
kind: Delivery
metadata:
  name: checkout
spec:
  serviceAccountName: checkout-delivery
  source:
    oci:
      url: oci://registry.example.com/charts/checkout
      semver: 1.x
      secretName: charts
  helm:
    valuesSource:
      git:
        url: https://git.example.com/platform/values.git
        branch: main
        secretName: values-git
    valuesFiles: [checkout/common.yaml, checkout/production.yaml]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: checkout-delivery
automountServiceAccountToken: false
---
# Whoever can publish the chart can do all that this allows. List the kinds that it has, and no others.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: checkout-delivery
rules:
  # Helm keeps its releases in Secrets.
  - apiGroups: [""]
    resources: [secrets, configmaps, services]
    verbs: &manage [get, list, watch, create, update, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: *manage
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    verbs: *manage
  - apiGroups: [perch.delivery]
    resources: [rolloutpolicies]
    verbs: *manage
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: checkout-delivery
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: checkout-delivery}
subjects:
  - {kind: ServiceAccount, name: checkout-delivery}
