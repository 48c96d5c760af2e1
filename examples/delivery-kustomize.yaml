# A Kustomize overlay from Git. Each commit to main is applied, and a hand edit is repaired.
# Apply this file in the namespace that the overlay is for, and give it the repository's credentials:
#
#   kubectl create secret generic shop-git --from-literal=username=perch --from-literal=password="$TOKEN"
apiVersion: perch.delivery/v1alpha1
kind: Delivery
metadata:
  name: shop
spec:
  serviceAccountName: shop-delivery
  source:
    git:
      url: https://git.example.com/platform/shop.git
      branch: main
      secretName: shop-git
  path: deploy/overlays/production
  sync: Automatic
  selfHeal: true
  prune: true
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shop-delivery
automountServiceAccountToken: false
---
# Whoever can push to the branch can do all that this allows. List the kinds that the overlay has, and no others.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shop-delivery
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [shop-git]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps, services]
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
  name: shop-delivery
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shop-delivery}
subjects:
  - {kind: ServiceAccount, name: shop-delivery}
